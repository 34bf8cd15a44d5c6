package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/policy"
)

// kinds are the kinds of key among which a policy has to choose.
var kinds = []struct {
	name, ttl string
	hot       bool
}{
	{"cold", "", false}, {"hot", "", true}, {"cold-soon", " EX 1000", false}, {"hot-soon", " EX 1000", true},
	{"cold-late", " EX 9000", false}, {"hot-late", " EX 9000", true},
}

const keysOfAKind = 150

// load writes and reads every key, and a while later reads the hot ones again.
func load(c *conn, prefix string) {
	value := strings.Repeat("v", 1000)
	for i := range keysOfAKind {
		for _, kind := range kinds {
			key := fmt.Sprint(prefix, kind.name, i)
			c.Send("SET "+key+" "+value+kind.ttl, "GET "+key)
			c.Expect("OK", value)
		}
	}
}

func heat(c *conn) {
	for i := range keysOfAKind {
		for _, kind := range kinds {
			for n := 0; kind.hot && n < 4; n++ {
				c.Run(fmt.Sprint("GET ", kind.name, i))
			}
		}
	}
}

// fates says of each kind whether it was kept or thinned out.
func fates(present func(key string) bool) (fate []string) {
	for _, kind := range kinds {
		kept := 0
		for i := range keysOfAKind {
			if present(numbered(kind.name, i)) {
				kept++
			}
		}
		if kept < keysOfAKind*95/100 {
			fate = append(fate, kind.name)
		}
	}
	return fate
}

// newerFates are the kinds that are thinned out by the policies that a server may lack.
var newerFates = map[policy.Name]string{
	policy.AllKeysLRM:  "[cold hot cold-soon hot-soon cold-late hot-late]",
	policy.VolatileLRM: "[cold-soon hot-soon cold-late hot-late]",
}

func TestEachPolicyEvictsTheSameKindsOfKeyAsRedis(t *testing.T) {
	t.Parallel()
	for _, name := range slices.DeleteFunc(policy.Names(), func(n policy.Name) bool { return n == policy.AllKeysAdaptive }) {
		t.Run(name.String(), func(t *testing.T) {
			_, p := setUp(t, "maxmemory-policy: "+name.String(), "lfu-log-factor: 0", "lfu-decay-time: 0", "maxmemory-samples: 10")
			twin := redistest.Start(t, "lfu-log-factor 0", "lfu-decay-time 0", "maxmemory-samples 10")
			proxied, direct := p.dial(), redistest.Dial(t, twin.Addr)
			direct.Do("CONFIG", "SET", "maxmemory-policy", name.String()) // which a server refuses if it lacks the policy
			load(proxied, "")
			load(direct, "")
			time.Sleep(1200 * time.Millisecond) // Redis's LRU clock ticks in seconds
			heat(proxied)
			heat(direct)

			// Both are full now, and get a fifth more keys, as far as they take them.
			proxied.Run(fmt.Sprint("NEARSIDE CONFIG SET maxmemory ", p.Status().UsedMemory))
			direct.Run("CONFIG SET maxmemory " + direct.Do("INFO", "memory").Info("used_memory"))
			value := strings.Repeat("v", 1000)
			for i := range keysOfAKind * len(kinds) / 5 {
				key := numbered("new", i)
				direct.Do("SET", key, value)
				direct.Do("GET", key)
				proxied.Send("SET "+key+" "+value, "GET "+key, "GET "+key)
				proxied.Expect("OK", value, value) // a full near-cache fails no command
				if s := p.Status(); s.UsedMemory > s.MaxMemory {
					t.Fatalf("%d bytes are used of %d", s.UsedMemory, s.MaxMemory)
				}
			}
			direct.Run("CONFIG SET maxmemory 0")
			here := fates(func(key string) bool { return proxied.Do("NEARSIDE", "KEY", key).Info("cached") == "yes" })
			there := fates(func(key string) bool { return direct.Do("EXISTS", key).Int() == 1 })
			if want, ok := newerFates[name]; ok {
				equal(t, "the kinds that were evicted", fmt.Sprint(here), want)
			}
			if _, ok := newerFates[name]; !ok || direct.Do("INFO", "memory").Info("maxmemory_policy") == name.String() {
				equal(t, "the kinds that were evicted, here and in Redis", fmt.Sprint(here), fmt.Sprint(there))
			}
			s := p.Status()
			equal(t, "whether it evicted", s.EvictedKeys > 0, name != policy.NoEviction)
			equal(t, "whether it refused", s.RefusedKeys > 0, name == policy.NoEviction)
		})
	}
}

func TestAdaptiveGetsHitsFromALoopThatDefeatsLRU(t *testing.T) {
	const keys, rounds = 600, 8
	_, p := setUp(t, "maxmemory: 300kb", "read-ahead: false") // half of the loop, which any policy would read ahead
	c, value := p.dial(), strings.Repeat("v", 900)
	for i := range keys {
		c.Run("SET " + numbered("k", i) + " " + value)
	}
	hitRatio := func(name policy.Name) float64 {
		c.Run("NEARSIDE CONFIG SET maxmemory-policy " + name.String())
		before := p.Status().Hits
		for i := range keys * rounds {
			c.Want("GET "+numbered("k", i%keys), value)
		}
		return float64(p.Status().Hits-before) / (keys * rounds)
	}
	if lru, adaptive := hitRatio(policy.AllKeysLRU), hitRatio(policy.AllKeysAdaptive); adaptive < lru+0.1 {
		t.Errorf("%.2f hits, against %.2f under LRU", adaptive, lru)
	}
}

func TestALoweredLimitIsReached(t *testing.T) {
	_, p := setUp(t, "maxmemory-policy: no-eviction")
	c := p.dial()
	load(c, "k")
	c.Run("NEARSIDE CONFIG SET maxmemory 100kb")
	eventually(t, "the cache has shrunk", func() bool { return p.Status().UsedMemory <= 100<<10 })
	if p.Status().CachedKeys < 50 {
		t.Fatalf("only %d keys are left", p.Status().CachedKeys)
	}
}
