package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

var (
	soakFor  = flag.Duration("soak", 5*time.Second, "how long TestSoak runs")
	soakSeed = flag.Uint64("seed", 1, "the seed of TestSoak's faults")
)

// footprint is what a leak would grow.
type footprint struct{ goroutines, descriptors, heapKiB int }

func measureFootprint() footprint {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/dev/fd")
	return footprint{runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc >> 10)}
}

// TestSoak is not parallel, so that the process's footprint is its own.
func TestSoak(t *testing.T) {
	// Redis evicts only keys with a TTL, so the checkers' keys stay.
	server := redistest.Start(t, "maxmemory 32mb", "maxmemory-policy volatile-lru")
	network := startRelay(t, server.Addr)
	settings := cacheWith(strictRule, "max-staleness: 250ms", "maxmemory: 256kb", "self-check: 0.05")
	a, b := startProxy(t, upstreamAt(network.Addr), settings), startProxy(t, upstreamAt(network.Addr), settings)
	rng := rand.New(rand.NewPCG(*soakSeed, 0))
	pause := func(most int) { time.Sleep(time.Duration(1+rng.IntN(most)) * time.Millisecond) }
	// caughtUp waits until both proxies have heard from Redis since now.
	caughtUp := func() {
		for _, p := range []*nearside{a, b} {
			eventually(t, "a proxy reaches Redis", func() bool {
				c := &client{round: new(round)}
				c.conn, _ = redistest.TryDial(t, p.addr)
				defer c.hangUp()
				return c.do("DEL probe") != nil
			})
		}
	}
	faults := map[string]func(*round){
		"cut":       func(*round) { network.Cut() },
		"cut one":   func(*round) { pick(rng, network.Links()).Cut() },
		"delay":     func(*round) { network.Delay(5*time.Millisecond, 20*time.Millisecond); pause(200) },
		"partition": func(*round) { network.Partition(true); pause(400); network.Partition(false) },
		"restart":   func(r *round) { r.losing(true, func() { server.Restart(); caughtUp() }) },
		"flush":     func(r *round) { r.losing(true, func() { server.Do("FLUSHALL"); caughtUp() }) },
		"evictions": func(*round) {
			c, _ := redistest.TryDial(t, a.addr)
			defer c.Close()
			for i := range 40 {
				server.Do("EVAL", "redis.call('SET', KEYS[1], string.rep('x', 1e6), 'EX', 100)", "1", numbered("ballast", i))
				_, _ = c.TryDo("GETRANGE", numbered("ballast", i), "0", "20000") // which evicts from the near-cache too
			}
		},
	}
	names, injected := slices.Sorted(maps.Keys(faults)), map[string]int{}
	var first footprint
	var operations int64
	for n, start := 0, time.Now(); n < len(names) || time.Since(start) < *soakFor; n++ {
		if n%len(names) == 0 {
			rng.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		}
		name := names[n%len(names)]
		network.Delay(0, time.Duration(rng.IntN(3))*time.Millisecond)
		r := &round{t: t, seed: rng.Uint64(), a: a.addr, b: b.addr, outside: server.Addr, tags: []string{""}}
		r.run(func() {
			r.advance(10)
			pause(100)
			faults[name](r)
			network.Delay(0, time.Millisecond)
			r.advance(10)
		})
		injected[name]++
		operations += r.operations.Load()
		server.Do("FLUSHALL")
		for _, p := range []*nearside{a, b} {
			equal(t, "the number of panics", p.logs.FilterMessageSnippet("panic").Len(), 0)
			equal(t, "the mismatches after "+name, p.Status().Mismatches, 0)
			eventually(t, "the clients have gone", func() bool { return p.Status().Clients == 0 })
			p.logs.TakeAll()
		}
		if n == 0 {
			first = measureFootprint()
		}
	}
	var last footprint
	eventually(t, fmt.Sprintf("the footprint is back near %+v", first), func() bool {
		last = measureFootprint()
		return last.goroutines <= first.goroutines+10 && last.descriptors <= first.descriptors+10 && last.heapKiB <= first.heapKiB+40<<10
	})
	s, other := a.Status(), b.Status()
	hits, misses := s.Hits+other.Hits, s.Misses+other.Misses
	if hits == 0 || s.EvictedKeys == 0 || s.ExpiredKeys == 0 {
		t.Errorf("%d hits, %d evictions, %d expiries", hits, s.EvictedKeys, s.ExpiredKeys)
	}
	t.Logf("%d operations, hit ratio %.1f%%, no violations; faults: %s; footprint from %+v to %+v",
		operations, 100*float64(hits)/float64(hits+misses), strings.TrimPrefix(fmt.Sprint(injected), "map"), first, last)
}
