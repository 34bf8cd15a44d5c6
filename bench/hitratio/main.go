// Hitratio replays access traces through the local cache under each policy, and
// prints the hit ratios as a Markdown table beside that of exact LRU. With
// -advice it prints how far the advisor's estimates are from full replays. If no
// trace is named, it uses synthetic loads.
//
//	go run ./bench/hitratio [-advice] [-entries N] [-policies A,B] [-rate N] [-samples N] [-seed N] [TRACE.gz...]
//
// A trace is gzipped text with one key a line. It holds no times, sizes or
// TTLs, so those are synthetic.
package main

import (
	"bufio"
	"compress/gzip"
	"container/list"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/advice/replay"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/policy"
)

// A trace is a sequence of keys, each known by a number.
type trace []uint64

type setup struct {
	entries int // that the cache has room for
	rate    int // requests a second, on the replay's own clock
	samples int
	advice  bool
}

func (s setup) policy(name policy.Name) policy.Config {
	return policy.Config{Name: name, Samples: s.samples, LFULogFactor: 10, LFUDecayTime: 1}
}

func main() {
	var s setup
	flag.IntVar(&s.entries, "entries", 1200, "entries that the cache has room for")
	flag.IntVar(&s.rate, "rate", 100_000, "requests a second")
	flag.IntVar(&s.samples, "samples", 5, "maxmemory-samples")
	flag.BoolVar(&s.advice, "advice", false, "print the error of the advisor's estimates")
	seed := flag.Uint64("seed", 1, "of the keys' hashes")
	only := flag.String("policies", "", "the policies to replay, with commas between; all if empty")
	flag.Parse()
	localcache.FixHash(*seed)
	if err := run(s, *only, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "hitratio:", err)
		os.Exit(1)
	}
}

func parsePolicies(list string) (names []policy.Name, err error) {
	if list == "" {
		return policy.Names(), nil
	}
	for spelling := range strings.SplitSeq(list, ",") {
		name, err := policy.Parse(spelling)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

func run(s setup, only string, paths []string) error {
	policies, err := parsePolicies(only)
	if err != nil {
		return err
	}
	if min(s.entries, s.rate, s.samples) < 1 {
		return errors.New("-entries, -rate and -samples must be at least 1")
	}
	traces := make([]trace, len(paths))
	names := make([]string, len(paths))
	for i, path := range paths {
		traces[i], err = readTrace(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		names[i] = strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), ".gz"), ".txt")
	}
	if s.advice {
		s.printAdviceError(names, traces)
		return nil
	}
	if len(traces) == 0 {
		names, traces = s.synthetic()
	}
	fmt.Printf("| policy | %s |\n|%s\n", strings.Join(names, " | "), strings.Repeat(" --- |", 1+len(traces)))
	row := func(name string, hits func(trace) int) {
		fmt.Printf("| %s |", name)
		for _, t := range traces {
			fmt.Printf(" %.1f%% |", 100*float64(hits(t))/float64(len(t)))
		}
		fmt.Println()
	}
	row("exact LRU", s.exactLRU)
	for _, name := range policies {
		row(name.String(), func(t trace) int { return s.replay(t, name) })
	}
	fmt.Printf("\nRoom for %d equal entries, %d samples, %d requests a second.\n", s.entries, s.samples, s.rate)
	fmt.Println("TTLs are synthetic: each fill gets a random one of one to two hours from the end of the replay.")
	return nil
}

// synthetic returns the synthetic loads that consist of reads alone.
func (s setup) synthetic() (names []string, traces []trace) {
	for _, load := range replay.Synthetic(s.entries, syntheticSteps, s.rate) {
		if !slices.ContainsFunc(load.Steps, func(step replay.Step) bool { return step.Write }) {
			names = append(names, load.Name)
			traces = append(traces, keysOf(load))
		}
	}
	return names, traces
}

func keysOf(load replay.Load) trace {
	t := make(trace, len(load.Steps))
	for i, step := range load.Steps {
		t[i] = step.Key
	}
	return t
}

func readTrace(path string) (trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	var t trace
	numbers := make(map[string]uint64)
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		n, seen := numbers[lines.Text()]
		if !seen {
			n = uint64(len(numbers))
			numbers[lines.Text()] = n
		}
		t = append(t, n)
	}
	if lines.Err() == nil && len(t) == 0 {
		return nil, errors.New("the trace is empty")
	}
	return t, lines.Err()
}

func (s setup) replay(t trace, name policy.Name) (hits int) {
	cfg := localcache.Config{Policy: s.policy(name)}
	cache := localcache.New(cfg)
	defer cache.Close()
	part := cache.NewPart()
	rng := rand.New(rand.NewPCG(1, 1))
	gap := time.Second / time.Duration(s.rate)
	end := gap * time.Duration(len(t))
	variant := []byte{1}
	buf := []byte("key:")
	for i, n := range t {
		now := gap * time.Duration(i)
		buf = binary.BigEndian.AppendUint64(buf[:len("key:")], n)
		key := localcache.NewKey(buf)
		if _, _, ok := part.Get(nil, key, variant, now); ok {
			hits++
			continue
		}
		if !cache.Admits(key, now) {
			continue
		}
		expiry := end + time.Hour + time.Duration(rng.Int64N(int64(time.Hour)))
		part.Put(key, variant, nil, localcache.Life{Deadline: expiry, Expiry: expiry}, now)
		if i == 0 { // the first entry shows what each one costs
			cfg.MaxMemory = cache.Stats().UsedMemory * int64(s.entries)
			cache.Configure(cfg)
		}
	}
	return hits
}

func (s setup) exactLRU(t trace) (hits int) {
	order := list.New() // the most recently read first
	places := make(map[uint64]*list.Element)
	for _, n := range t {
		if place := places[n]; place != nil {
			hits++
			order.MoveToFront(place)
			continue
		}
		if order.Len() == s.entries {
			delete(places, order.Remove(order.Back()).(uint64))
		}
		places[n] = order.PushFront(n)
	}
	return hits
}
