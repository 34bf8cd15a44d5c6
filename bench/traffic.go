//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/nearside/nearside/internal/redistest"
)

const halfAMillisecond = 500 * time.Microsecond

// measureTraffic reports how many reads hit when writes and misses are mixed in with them.
func measureTraffic(s *scope) {
	const keys, clients, spell = 10_000, 8, 3 * time.Second
	backend := redistest.Start(s)
	s.store(backend.Addr, keys, "EX", "9000")
	proxy := s.nearside(s.away(backend.Addr, halfAMillisecond))
	table("Hits with Redis 0.5 ms away", "traffic", "reads that hit")
	measure := func(name string, step func(client int, rng *rand.Rand)) {
		s.readAll(proxy.addr, keys)
		hits, misses := s.readsDuring(proxy, func() {
			var running sync.WaitGroup
			for i := range clients {
				running.Go(func() {
					rng := rand.New(rand.NewPCG(uint64(i), 1))
					for start := time.Now(); time.Since(start) < spell; {
						step(i, rng)
					}
				})
			}
			running.Wait()
		})
		fmt.Printf("| %s | %.1f%% |\n", name, 100*hits/(hits+misses))
	}
	conns := make([]*redistest.Conn, clients)
	for i := range conns {
		conns[i] = redistest.Dial(s, proxy.addr)
	}
	pipelines := func(depth, percent int, other func(*rand.Rand) string) func(int, *rand.Rand) {
		return func(client int, rng *rand.Rand) {
			batch := make([]string, depth)
			for i := range batch {
				batch[i] = "GET " + key(rng.IntN(keys))
				if rng.IntN(100) < percent {
					batch[i] = other(rng)
				}
			}
			conns[client].Send(batch...)
			for range batch {
				conns[client].Next()
			}
		}
	}
	write := func(rng *rand.Rand) string { return "SET " + key(rng.IntN(keys)) + " " + value }
	miss := func(rng *rand.Rand) string { return fmt.Sprint("GET new:", rng.Int()) }
	measure("pipelines of 16 with 5% writes", pipelines(16, 5, write))
	measure("pipelines of 200 with 5% writes", pipelines(200, 5, write))
	measure("pipelines of 200 with 10% misses", pipelines(200, 10, miss))
	measure("GET, then EXPIRE on the same key", func(client int, rng *rand.Rand) {
		k := key(rng.IntN(keys))
		conns[client].Run("GET "+k, "EXPIRE "+k+" 9000")
	})
	shared, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress:       []string{proxy.addr},
		DisableCache:      true,
		PipelineMultiplex: -1, // one connection
	})
	s.check(err)
	defer shared.Close()
	measure("rueidis, 8 goroutines on one connection, 5% writes", func(_ int, rng *rand.Rand) {
		k := key(rng.IntN(keys))
		if rng.IntN(100) < 5 {
			s.check(shared.Do(context.Background(), shared.B().Set().Key(k).Value(value).Build()).Error())
		} else {
			s.check(shared.Do(context.Background(), shared.B().Get().Key(k).Build()).Error())
		}
	})
}
