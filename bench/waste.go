//go:build linux

package main

import (
	"fmt"

	"github.com/nearside/nearside/internal/redistest"
)

const wastedReads = 200_000

// uncacheable is traffic in which no read can hit.
type uncacheable int

const (
	readOnce  uncacheable = iota // no key is read twice
	rewritten                    // each key is written before it is read
)

func (u uncacheable) String() string {
	return [...]string{readOnce: "no key is read twice", rewritten: "a SET before each GET"}[u]
}

// send makes wastedReads reads, in deep pipelines.
func (u uncacheable) send(s *scope, addr string) {
	if u == readOnce {
		s.readAll(addr, wastedReads)
		return
	}
	const hotKeys = 1000
	s.each(addr, 2*wastedReads, func(i int) []string {
		name := key(i / 2 % hotKeys)
		if i%2 == 0 {
			return []string{"SET", name, value}
		}
		return []string{"GET", name}
	})
}

// latency returns the median time of a read without pipelining, in microseconds.
func (u uncacheable) latency(s *scope, addr string) float64 {
	c := redistest.Dial(s, addr)
	times := make([]float64, 1000)
	for i := range times {
		name := key(wastedReads + i) // which send has not read
		if u == rewritten {
			name = key(i % 10)
			c.Do("SET", name, value)
		}
		times[i] = timed(c, "GET", name)
	}
	return median(times)
}

// measureWaste compares caching with bypass mode where no read can hit.
func measureWaste(s *scope) {
	table("Where caching cannot pay",
		"traffic", "path", "GET p50 (µs)", "Redis's CPU per GET (µs)", "keys that Redis tracks", "their memory (MB)")
	paths := []wastePath{
		{name: "direct"},
		{name: "bypass", setting: "mode: bypass"},
		{name: "allkeys-lru", setting: "maxmemory-policy: allkeys-lru"},
		{name: "allkeys-adaptive", setting: "maxmemory-policy: allkeys-adaptive"},
	}
	for _, traffic := range []uncacheable{readOnce, rewritten} {
		for _, path := range paths {
			s.within(func(s *scope) { s.wasteRow(traffic, path) })
		}
	}
}

// wastePath is a way to Redis: through a proxy with a setting, or without one directly.
type wastePath struct{ name, setting string }

func (s *scope) wasteRow(traffic uncacheable, path wastePath) {
	backend := redistest.Start(s)
	s.store(backend.Addr, 2*wastedReads)
	near := backend.Addr
	far := s.away(backend.Addr, halfAMillisecond)
	if path.setting != "" {
		near = s.nearside(near, path.setting).addr
		far = s.nearside(far, path.setting).addr
	}

	memoryBefore := s.number(backend.Addr, "used_memory", "INFO")
	cpuBefore := cpu(backend.Process)
	traffic.send(s, near)
	cpuPerRead := (cpu(backend.Process) - cpuBefore) / wastedReads
	memory := s.number(backend.Addr, "used_memory", "INFO") - memoryBefore
	tracked := s.number(backend.Addr, "tracking_total_keys", "INFO")
	latency := traffic.latency(s, far)
	fmt.Printf("| %s | %s | %.0f | %.2f | %.0f | %.0f |\n",
		traffic, path.name, latency, cpuPerRead, tracked, max(0, memory/1e6))
}
