//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// lasting keeps entries for longer than any measurement.
const lasting = "max-age: 1h"

// compareCPU reports the CPU for each request, beside Redis and two proxies that only forward.
func compareCPU(s *scope) {
	backend := redistest.Start(s)
	local := s.redis()
	proxy := s.nearside(backend.Addr, lasting)
	contenders := []contender{proxy, local, s.twemproxy(backend.Addr), s.haproxy(backend.Addr)}
	s.store(backend.Addr, standardKeys)
	s.store(local.addr, standardKeys)
	s.readAll(proxy.addr, standardKeys)
	table("CPU per request", "load", "server", "CPU (µs)", "Nearside ÷ it", "requests/s", "p50 (µs)", "p99 (µs)")
	var panels []panel
	for _, command := range []string{"GET", "SET"} {
		for _, depth := range []int{1, 16} {
			p := panel{title: command + ", " + pipelining(depth)}
			var results []result
			s.allHits(proxy, func() { results = s.compare(standardLoad(command, depth), contenders...) })
			for i, r := range results {
				fmt.Printf("| %s | %s | %.2f | %.2f | %.0f | %.0f | %.0f |\n",
					p.title, contenders[i].name, r.cpu, results[0].over(r), r.perSecond, r.p50, r.p99)
				p.bars = append(p.bars, bar{contenders[i].name, r.cpu})
			}
			panels = append(panels, p)
		}
	}
	if *chart != "" {
		s.check(drawChart(*chart, panels))
	}
}

// compareAdvice reports what gathering advice adds to a hit.
func compareAdvice(s *scope) {
	backend := redistest.Start(s)
	proxies := []contender{s.nearside(backend.Addr, lasting), s.nearside(backend.Addr, lasting, "advice: false")}
	s.store(backend.Addr, standardKeys)
	for _, proxy := range proxies {
		s.readAll(proxy.addr, standardKeys)
	}
	table("The cost of advice", "pipeline", "a hit (µs)", "÷ with advice off")
	for _, depth := range []int{1, 16} {
		r := s.compareHitting(standardLoad("GET", depth), proxies)
		fmt.Printf("| %d | %.2f | %.2f |\n", depth, r[0].cpu, r[0].over(r[1]))
	}
}

// compareLatency runs the client on each core in turn, because waking an idle core
// can cost more than all the rest of a hit.
func compareLatency(s *scope) {
	const keys = 200
	backend := redistest.Start(s)
	local := s.redis()
	distant := s.away(backend.Addr, time.Millisecond)
	s.store(backend.Addr, keys)
	s.store(local.addr, keys)
	names := []string{"Redis", "Nearside, a hit", "Nearside, a strict hit", "a Redis in Nearside's place"}
	addrs := []string{distant, s.nearside(distant).addr, s.nearside(distant, "consistency: strict").addr, local.addr}
	table("One client's GET with Redis 1 ms away", "client on", "answered by", "p50 (µs)", "p99 (µs)", "Redis ÷ it")
	for _, core := range []string{otherCore, testedCore} {
		var runs []func() result
		for _, addr := range addrs {
			s.readAll(addr, keys)
			l := load{command: "GET key:__rand_int__", depth: 1, clients: 1, keys: keys, requests: 2 * keys, core: core}
			runs = append(runs, func() result { return s.benchmark(contender{Process: local.Process, addr: addr}, l) })
		}
		results := alternate(runs...)
		where := map[string]string{otherCore: "the other core", testedCore: "the same core"}[core]
		for i, r := range results {
			fmt.Printf("| %s | %s | %.0f | %.0f | %.1f |\n", where, names[i], r.p50, r.p99, results[0].p50/r.p50)
		}
	}
}
