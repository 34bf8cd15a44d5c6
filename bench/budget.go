//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/nearside/nearside/internal/redistest"
)

// measureBudget compares the hits under the default tracking-share with those under none.
// The reads are skewed, and one key in ten does not exist.
func measureBudget(s *scope) {
	const keys, reads = 100_000, 2_000_000
	table("What the tracking budget costs in hits",
		"Redis's maxmemory", "proxies", "tracking-share", "reads that hit",
		"keys that Redis tracks", "keys that it evicted")
	for _, proxies := range []int{1, 10} {
		for _, memory := range []string{"32mb", "256mb", "1gb"} {
			for _, share := range []string{"1", "0.05"} {
				s.within(func(s *scope) {
					backend := redistest.Start(s, "maxmemory "+memory, "maxmemory-policy allkeys-lru")
					s.each(backend.Addr, keys, func(i int) []string {
						if i%10 == 9 {
							return []string{"PING"}
						}
						return []string{"SET", key(i), value}
					})
					hits := s.skewedHits(backend, proxies, keys, reads, "tracking-share: "+share)
					tracked := s.number(backend.Addr, "tracking_total_keys", "INFO")
					evicted := s.number(backend.Addr, "evicted_keys", "INFO")
					fmt.Printf("| %s | %d | %s | %.1f%% | %.0f | %.0f |\n",
						memory, proxies, share, 100*hits/reads, tracked, evicted)
				})
			}
		}
	}
}

// skewedHits spreads reads over new proxies, which take turns, and returns how many hit.
func (s *scope) skewedHits(backend *redistest.Server, count, keys, reads int, setting string) (hits float64) {
	const perTurn = 5000
	var proxies []contender
	for range count {
		proxies = append(proxies, s.nearside(backend.Addr, setting))
	}
	skewed := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, uint64(keys-1))
	for i := range reads / perTurn {
		s.each(proxies[i%count].addr, perTurn, func(int) []string {
			return []string{"GET", key(int(skewed.Uint64()))}
		})
	}
	for _, proxy := range proxies {
		hits += s.counter(proxy, "hits")
	}
	return hits
}
