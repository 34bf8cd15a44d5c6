//go:build linux

package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

const standardKeys = 100_000

var value = strings.Repeat("v", 100)

// key is redis-benchmark's name for a key: 16 bytes.
func key(i int) string { return fmt.Sprintf("key:%012d", i) }

// each sends n commands in deep pipelines.
func (s *scope) each(addr string, n int, command func(i int) []string) {
	const depth = 500
	c := redistest.Dial(s, addr)
	defer c.Close()
	var batch []byte
	for first := 0; first < n; first += depth {
		batch = batch[:0]
		count := min(depth, n-first)
		for i := range count {
			batch = resp.AppendCommand(batch, command(first+i)...)
		}
		c.SendBytes(batch)
		for range count {
			if reply := c.Next(); reply.IsError() {
				s.Fatalf("%v", reply)
			}
		}
	}
}

func (s *scope) store(addr string, keys int, options ...string) {
	s.each(addr, keys, func(i int) []string { return append([]string{"SET", key(i), value}, options...) })
}

func (s *scope) readAll(addr string, keys int) {
	s.each(addr, keys, func(i int) []string { return []string{"GET", key(i)} })
}

// load is one run of redis-benchmark.
type load struct {
	command                        string // in which __rand_int__ stands for a key's number
	depth, clients, keys, requests int
	core                           string // if it is not the usual one
}

func standardLoad(command string, depth int) load {
	l := load{
		command:  command + " key:__rand_int__",
		depth:    depth,
		clients:  50,
		keys:     standardKeys,
		requests: *requests,
	}
	if command == "SET" {
		l.command = "SET put:__rand_int__ " + value // keys that nobody reads, so none is refilled
	}
	if depth > 1 {
		l.requests *= 8
	}
	return l
}

// result is a run, or the medians of several. Times are in microseconds.
type result struct {
	cpu, perSecond, p50, p99 float64
	cpuByRound               []float64
}

// over returns the median of the rounds' CPU ratios. The machine's speed drifts, so
// that is steadier than the ratio of the medians.
func (r result) over(other result) float64 {
	ratios := make([]float64, len(r.cpuByRound))
	for i := range ratios {
		ratios[i] = r.cpuByRound[i] / other.cpuByRound[i]
	}
	return median(ratios)
}

// benchmark runs a load once. The CPU is that of the contender, for each request.
func (s *scope) benchmark(c contender, l load) (r result) {
	server := "-s " + c.addr
	if host, port, err := net.SplitHostPort(c.addr); err == nil {
		server = "-h " + host + " -p " + port
	}
	args := fmt.Sprintf("-c %s redis-benchmark %s -P %d -c %d -r %d -n %d --csv %s",
		cmp.Or(l.core, otherCore), server, l.depth, l.clients, l.keys, l.requests, l.command)
	before := cpu(c.Process)
	out, err := exec.Command("taskset", strings.Fields(args)...).Output()
	s.check(err)
	r.cpu = (cpu(c.Process) - before) / float64(l.requests)
	header := max(0, bytes.Index(out, []byte(`"test"`))) // a warning may come before it
	rows, err := csv.NewReader(bytes.NewReader(out[header:])).ReadAll()
	s.check(err)
	column := func(i int) float64 { // test, rps, avg, min, p50, p95, p99, max
		n, err := strconv.ParseFloat(rows[1][i], 64)
		s.check(err)
		return n
	}
	r.perSecond = column(1)
	r.p50 = 1e3 * column(4)
	r.p99 = 1e3 * column(6)
	return r
}

// alternate takes turns among the runs, and returns the medians of each.
func alternate(runs ...func() result) []result {
	results := make([][]result, len(runs))
	for range *rounds {
		for i, run := range runs {
			results[i] = append(results[i], run())
		}
	}
	medians := make([]result, len(runs))
	for i := range runs {
		medians[i] = medianOf(results[i])
	}
	return medians
}

func medianOf(rounds []result) result {
	var cpu, perSecond, p50, p99 []float64
	for _, r := range rounds {
		cpu = append(cpu, r.cpu)
		perSecond = append(perSecond, r.perSecond)
		p50 = append(p50, r.p50)
		p99 = append(p99, r.p99)
	}
	return result{cpu: median(cpu), perSecond: median(perSecond), p50: median(p50), p99: median(p99), cpuByRound: cpu}
}

// compare runs one load on each contender in turns.
func (s *scope) compare(l load, contenders ...contender) []result {
	var runs []func() result
	for _, c := range contenders {
		runs = append(runs, func() result { return s.benchmark(c, l) })
	}
	return alternate(runs...)
}

// timed returns how long a command takes, in microseconds.
func timed(c *redistest.Conn, args ...string) float64 {
	start := time.Now()
	c.Do(args...)
	return float64(time.Since(start)) / 1e3
}

// inBackground runs a function in a goroutine, and returns a flag that is set when it has ended.
func inBackground(run func()) (ended *atomic.Bool) {
	ended = new(atomic.Bool)
	go func() {
		run()
		ended.Store(true)
	}()
	return ended
}

// readsDuring returns the hits and misses that a proxy counts while a function runs.
func (s *scope) readsDuring(proxy contender, run func()) (hits, misses float64) {
	hitsBefore := s.counter(proxy, "hits")
	missesBefore := s.counter(proxy, "misses")
	run()
	return s.counter(proxy, "hits") - hitsBefore, s.counter(proxy, "misses") - missesBefore
}

// allHits fails unless the proxy answers every read of the function from its cache, but for
// each client's first: redis-benchmark begins with CONFIG GET, after which an idle shared
// connection has to catch up.
func (s *scope) allHits(c contender, run func()) {
	hits, misses := s.readsDuring(c, run)
	if misses > hits/20 {
		s.Fatalf("%.0f misses among %.0f hits", misses, hits)
	}
}
