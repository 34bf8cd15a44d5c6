//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// compareMemory reports the memory for each key, and how well maxmemory bounds the process.
func compareMemory(s *scope) {
	s.within(func(s *scope) {
		keys := *heldKeys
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
			(redisFull-redisEmpty)/int64(keys), (redisTracking-redisFull)/int64(keys))
	})

	// The mix of sizes shifts, so that memory freed in one size has to serve another.
	const keys, limit = 60_000, 128 << 20
	backend := redistest.Start(s)
	proxy := s.nearside(backend.Addr, fmt.Sprint("maxmemory: ", limit))
	rng := rand.New(rand.NewPCG(1, 1))
	filler := strings.Repeat("v", 1<<17)
	for _, largestPower := range []int{13, 17, 8, 16, 11} {
		s.each(backend.Addr, keys, func(i int) []string {
			power := 4 + rng.IntN(largestPower-3)
			size := 1<<power - rng.IntN(8)
			return []string{"SET", key(i), filler[:size]}
		})
		s.each(proxy.addr, 3*keys, func(int) []string { return []string{"GET", key(rng.IntN(keys))} })
	}
	_, peak := proxy.Memory()
	table("Under churn, with values of 16 B to 128 KB",
		"maxmemory (MB)", "peak resident (MB)", "1.25 × maxmemory + 40", "evictions")
	fmt.Printf("| %.0f | %.0f | %.0f | %.0f |\n",
		limit/1e6, float64(peak)/1e6, 1.25*limit/1e6+40, s.counter(proxy, "evicted_keys"))
}

// compareFootprint starts new servers for each row, so that none has free memory left from an earlier one.
func compareFootprint(s *scope) {
	row := func(measure, floor string, all []contender, count int, grow func(s *scope, i int)) {
		each := make([]float64, len(all))
		for i, c := range all {
			s.within(func(s *scope) {
				before, _ := c.Memory()
				grow(s, i)
				after, _ := c.Memory()
				each[i] = float64(after-before) / float64(count)
			})
		}
		peerRow(measure, func(i int) string { return fmt.Sprintf("%.0f", each[i]) },
			floor, listed(all, "%.0f", func(i int) float64 { return each[i] }))
	}
	s.within(func(s *scope) {
		backend := redistest.Start(s, "tracking-table-max-keys 0")
		s.store(backend.Addr, *heldKeys, "EX", "9000")
		proxies := s.proxies(backend.Addr, "maxmemory: 0")
		all := slices.Concat(proxies, s.peers())
		data := fmt.Sprint(len(key(0))+len(value), " of data")
		row("resident bytes for each key", data, all, *heldKeys, func(s *scope, i int) {
			if i >= len(proxies) {
				s.store(all[i].addr, *heldKeys, "EX", "9000")
				return
			}
			s.readAll(all[i].addr, *heldKeys)
			if held := s.counter(all[i], "cached_keys"); held < 0.99*float64(*heldKeys) {
				s.Fatalf("%s holds only %.0f keys", all[i].name, held)
			}
		})
	})

	all := append(s.proxies(redistest.Start(s).Addr), s.peers()...)
	for _, c := range all {
		// The memory that any traffic costs must not count as the idle clients'.
		s.benchmark(c, load{command: "GET " + key(0), depth: 1, clients: 10, keys: 1, requests: *requests})
	}
	const idleFor = 3 * time.Second // Redis trims the buffers of a client that has been idle for two
	idle := make([]float64, len(all))
	row("resident bytes for each idle client", "", all, *idleClients, func(s *scope, i int) {
		for range *idleClients {
			redistest.Dial(s, all[i].addr).Run("GET " + key(0))
		}
		before := cpu(all[i].Process)
		time.Sleep(idleFor)
		idle[i] = 100 * (cpu(all[i].Process) - before) / float64(idleFor.Microseconds())
	})
	peerRow("share of a core while they idle", func(i int) string { return fmt.Sprintf("%.1f%%", idle[i]) }, "",
		listed(all, "%.1f%%", func(i int) float64 { return idle[i] }))
}
