//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nearside/nearside/internal/redistest"
)

// The sections of the group "peers" print the rows of one table.
var peerTable = sync.OnceFunc(func() {
	columns := []string{"measure", "Nearside"}
	if *baseline != "" {
		columns = append(columns, "the baseline")
	}
	table("Against the peers", append(columns, "the floor", "from")...)
})

// peerRow prints a figure for each proxy, the floor's if there is one, and what they come from.
func peerRow(measure string, figure func(proxy int) string, floor, from string) {
	peerTable()
	cells := []string{measure, figure(0)}
	if *baseline != "" {
		cells = append(cells, figure(1))
	}
	fmt.Printf("| %s | %s | %s |\n", strings.Join(cells, " | "), floor, from)
}

// isWanted reports whether the flag -only lets a row be measured.
func isWanted(measure string) bool { return strings.Contains(measure, *only) }

// pipelining describes a load's depth.
func pipelining(depth int) string {
	if depth == 1 {
		return "no pipelining"
	}
	return fmt.Sprint("pipelines of ", depth)
}

func ratio(r float64) string { return fmt.Sprintf("%.2f", r) }

// listed gives each contender's figure, in a format such as "%.2f µs".
func listed(contenders []contender, format string, figure func(i int) float64) string {
	var figures []string
	for i, c := range contenders {
		figures = append(figures, c.name+" "+fmt.Sprintf(format, figure(i)))
	}
	return strings.Join(figures, ", ")
}

func listedCPU(contenders []contender, r []result) string {
	return listed(contenders, "%.2f µs", func(i int) float64 { return r[i].cpu })
}

// cheaper returns the result with the less CPU, of the first two.
func cheaper(r []result) result {
	if r[1].over(r[0]) < 1 {
		return r[1]
	}
	return r[0]
}

// compareHitting is compare for a load on which the proxies must never miss.
func (s *scope) compareHitting(l load, proxies []contender, others ...contender) (r []result) {
	run := func() { r = s.compare(l, slices.Concat(proxies, others)...) }
	for _, proxy := range proxies {
		inner := run
		run = func() { s.allHits(proxy, inner) }
	}
	run()
	return r
}

// warmProxies are proxies that hold all the standard keys.
func (s *scope) warmProxies(upstream string) []contender {
	proxies := s.proxies(upstream, lasting)
	s.store(proxies[0].addr, standardKeys)
	for _, proxy := range proxies {
		s.readAll(proxy.addr, standardKeys)
	}
	return proxies
}

func compareHits(s *scope) {
	backend := redistest.Start(s)
	proxies := s.warmProxies(backend.Addr)
	others := append(s.replicas(backend), s.floor())
	all := slices.Concat(proxies, others)
	crowd := standardLoad("GET", 1)
	crowd.clients = 500
	crowd.requests *= 2 // so that connecting counts for little
	for _, row := range []struct {
		name string
		load load
	}{
		{"no pipelining", standardLoad("GET", 1)},
		{"500 clients", crowd},
		{"pipelines of 16", standardLoad("GET", 16)},
	} {
		measure := "CPU of a hit ÷ the replica's GET, " + row.name
		if !isWanted(measure) {
			continue
		}
		r := s.compareHitting(row.load, proxies, others...)
		replica := cheaper(r[len(proxies):])
		floor := r[len(r)-1]
		peerRow(measure, func(i int) string { return ratio(r[i].over(replica)) },
			ratio(floor.over(replica)), listedCPU(all, r))
		peerRow("its p99 latency ÷ the replica's", func(i int) string { return ratio(r[i].p99 / replica.p99) },
			ratio(floor.p99/replica.p99), listed(all, "%.0f µs", func(i int) float64 { return r[i].p99 }))
	}
}

func compareUnix(s *scope) {
	proxies := s.warmProxies(redistest.Start(s).Addr)
	var local []contender
	for _, proxy := range proxies {
		proxy.name += " on a Unix socket"
		proxy.addr = proxy.socket
		local = append(local, proxy)
	}
	r := s.compareHitting(standardLoad("GET", 1), proxies, local...)
	peerRow("CPU of a hit over a Unix socket ÷ over TCP",
		func(i int) string { return ratio(r[len(proxies)+i].over(r[i])) },
		"", listedCPU(slices.Concat(proxies, local), r))
}

func compareCluster(s *scope) {
	single := s.warmProxies(redistest.Start(s).Addr)
	clustered := s.warmProxies(redistest.StartCluster(s, false).Primaries[0].Addr)
	for i := range clustered {
		clustered[i].name += " on a Cluster"
	}
	all := slices.Concat(single, clustered)
	r := s.compareHitting(standardLoad("GET", 16), all)
	peerRow("CPU of a hit on a Cluster ÷ on a single server, pipelines of 16",
		func(i int) string { return ratio(r[len(single)+i].over(r[i])) }, "", listedCPU(all, r))
}

func compareForwards(s *scope) {
	backend := redistest.Start(s)
	all := append(s.proxies(backend.Addr), s.twemproxy(backend.Addr))
	for _, depth := range []int{1, 16} {
		measure := "CPU of a forwarded SET ÷ twemproxy's, " + pipelining(depth)
		if !isWanted(measure) {
			continue
		}
		r := s.compare(standardLoad("SET", depth), all...)
		peerRow(measure, func(i int) string { return ratio(r[i].over(r[len(r)-1])) }, "", listedCPU(all, r))
	}
}
