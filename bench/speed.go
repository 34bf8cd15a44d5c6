//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// lasting keeps entries for longer than any measurement.
const lasting = "max-age: 1h"

func compareCPU(s *scope) {
	backend, direct := redistest.Start(s), s.redis()
	proxy := s.nearside(backend.Addr, lasting)
	contenders := []contender{proxy, direct, s.twemproxy(backend.Addr), s.haproxy(backend.Addr)}
	s.store(backend.Addr, standardKeys)
	s.store(direct.addr, standardKeys)
	s.readAll(proxy.addr, standardKeys)
	table("CPU per request", "load", "server", "CPU (µs)", "Nearside ÷ it", "requests/s", "p50 (µs)", "p99 (µs)")
	var panels []panel
	for _, command := range []string{"GET", "SET"} {
		for _, depth := range []int{1, 16} {
			p := panel{title: command + ", no pipelining"}
			if depth > 1 {
				p.title = fmt.Sprintf("%s, pipelines of %d", command, depth)
			}
			var results []result
			s.allHits(proxy, func() { results = s.compare(standardLoad(command, depth), contenders...) })
			for i, r := range results {
				fmt.Printf("| %s | %s | %.2f | %.2f | %.0f | %.0f | %.0f |\n",
					p.title, contenders[i].name, r.cpu, results[0].cpu/r.cpu, r.perSecond, r.p50, r.p99)
				p.bars = append(p.bars, bar{contenders[i].name, r.cpu})
			}
			panels = append(panels, p)
		}
	}
	if *chart != "" {
		s.check(drawChart(*chart, panels))
	}
}

func compareFeatures(s *scope) {
	backend, cluster := redistest.Start(s), redistest.StartCluster(s, false)
	contenders := []contender{
		s.nearside(backend.Addr, lasting), s.nearside(backend.Addr, lasting, "advice: false"),
		s.nearside(cluster.Primaries[0].Addr, lasting),
	}
	s.store(backend.Addr, standardKeys)
	s.store(contenders[2].addr, standardKeys)
	for _, c := range contenders {
		s.readAll(c.addr, standardKeys)
	}
	table("CPU per hit, by set-up", "pipeline", "defaults (µs)", "÷ with advice off", "on a Cluster ÷ defaults")
	for _, depth := range []int{1, 16} {
		s.allHits(contenders[2], func() {
			r := s.compare(standardLoad("GET", depth), contenders...)
			fmt.Printf("| %d | %.2f | %.2f | %.2f |\n", depth, r[0].cpu, r[0].cpu/r[1].cpu, r[2].cpu/r[0].cpu)
		})
	}
}

func compareLatency(s *scope) {
	const keys = 500
	backend := redistest.Start(s)
	distant := s.away(backend.Addr, time.Millisecond)
	s.store(backend.Addr, keys)
	names := []string{"Redis", "Nearside, a hit", "Nearside, a strict hit"}
	var runs []func() result
	for _, addr := range []string{distant, s.nearside(distant).addr, s.nearside(distant, "consistency: strict").addr} {
		s.readAll(addr, keys)
		c := redistest.Dial(s, addr)
		runs = append(runs, func() result {
			times := make([]float64, keys)
			for i := range times {
				times[i] = timed(c, "GET", key(i))
			}
			return result{p50: median(times), p99: quantile(times, 0.99)}
		})
	}
	table("One client's GET with Redis 1 ms away", "answered by", "p50 (µs)", "p99 (µs)", "Redis ÷ it")
	results := alternate(runs...)
	for i, r := range results {
		fmt.Printf("| %s | %.0f | %.0f | %.1f |\n", names[i], r.p50, r.p99, results[0].p50/r.p50)
	}
}
