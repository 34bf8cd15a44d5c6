//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/nearside/nearside/internal/redistest"
)

func compareMemory(s *scope) {
	s.within(func(s *scope) {
		const keys = 1_000_000
		backend := redistest.Start(s, "tracking-table-max-keys 0")
		proxy := s.nearside(backend.Addr, "maxmemory: 0")
		table("Resident bytes per key", "Nearside", "Redis", "Redis's tracking table")
		redisEmpty, _ := backend.Memory()
		s.store(backend.Addr, keys, "EX", "9000")
		redisFull, _ := backend.Memory()
		empty, _ := proxy.Memory()
		s.readAll(proxy.addr, keys)
		full, _ := proxy.Memory()
		redisTracking, _ := backend.Memory()
		fmt.Printf("| %.0f | %d | %d |\n", float64(full-empty)/s.counter(proxy, "cached_keys"),
			(redisFull-redisEmpty)/keys, (redisTracking-redisFull)/keys)
	})

	// The mix of sizes shifts, so that memory freed in one size has to serve another.
	const keys, limit = 60_000, 128 << 20
	backend := redistest.Start(s)
	proxy := s.nearside(backend.Addr, fmt.Sprint("maxmemory: ", limit))
	rng, filler := rand.New(rand.NewPCG(1, 1)), strings.Repeat("v", 1<<17)
	for _, largest := range []int{13, 17, 8, 16, 11} {
		s.each(backend.Addr, keys, func(i int) []string { return []string{"SET", key(i), filler[:1<<(4+rng.IntN(largest-3))-rng.IntN(8)]} })
		s.each(proxy.addr, 3*keys, func(int) []string { return []string{"GET", key(rng.IntN(keys))} })
	}
	_, peak := proxy.Memory()
	table("Under churn, with values of 16 B to 128 KB", "maxmemory (MB)", "peak resident (MB)", "1.25 × maxmemory + 40", "evictions")
	fmt.Printf("| %.0f | %.0f | %.0f | %.0f |\n", limit/1e6, float64(peak)/1e6, 1.25*limit/1e6+40, s.counter(proxy, "evicted_keys"))
}
