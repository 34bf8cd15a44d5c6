package integration

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestShadowModeAsksRedisAndSwitchesWithoutDroppingClients(t *testing.T) {
	server, p := setUp(t, "mode: shadow", "rules: [{match: trusted, mode: cache}]")
	c := p.dial("SET k v")
	for range 5 {
		p.miss(c, "GET k", "v")
	}
	equal(t, "the number of GETs that Redis ran", server.Calls("get"), 5)
	equal(t, "the shadow hits", p.Status().ShadowHits, 4)
	p.warm(c, "GET trusted", "nil")
	c.Run("NEARSIDE CONFIG SET mode cache")
	p.hit(c, "GET k", "v")
	c.Run("NEARSIDE CONFIG SET mode shadow")
	p.miss(c, "GET k", "v")
}

func TestShadowModePredictsTheHitRatio(t *testing.T) {
	t.Parallel()
	for _, depth := range []int{1, 16} {
		var ratios []float64
		for _, mode := range []string{"shadow", "cache"} {
			p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith("maxmemory: 20kb", "mode: "+mode))
			c, rng := p.dial(), rand.New(rand.NewPCG(1, 1))
			keys := rand.NewZipf(rng, 1.1, 10, 2000)
			for range 4000 / depth {
				var batch []string
				for range depth {
					if key := fmt.Sprint("k", keys.Uint64()); rng.IntN(20) == 0 {
						batch = append(batch, "INCR "+key)
					} else {
						batch = append(batch, "GET "+key)
					}
				}
				c.Send(batch...)
				for range depth {
					c.Next()
				}
			}
			s := p.Status()
			equal(t, "the mismatches", s.Mismatches, 0)
			ratios = append(ratios, 100*float64(s.Hits+s.ShadowHits)/float64(s.Hits+s.ShadowHits+s.Misses))
		}
		if ratios[1] < 30 || math.Abs(ratios[0]-ratios[1]) > 3 {
			t.Errorf("in pipelines of %d, shadow mode predicts %.1f%% and cache mode gets %.1f%%", depth, ratios[0], ratios[1])
		}
	}
}

func TestASilentChangeIsCaught(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"self-check: 1", "mode: shadow"} {
		// Without INFO, nothing tells the proxy of a SWAPDB.
		server := redistest.Start(t, `rename-command INFO ""`)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith(settings))
		c := p.dial("SET k private-value", "GET k", "GET k", "PING")
		equal(t, "the mismatches so far", p.Status().Mismatches, 0)
		server.Do("SWAPDB", "0", "1")
		becomes(t, c, "GET k", "nil")
		equal(t, "the mismatches", p.Status().Mismatches, 1)
		logged := p.logs.FilterMessageSnippet("differed").All()
		if text := fmt.Sprint(logged[0].ContextMap()); !strings.Contains(text, "key:k") || strings.Contains(text, "private-value") {
			t.Errorf("the log has %s", text)
		}
	}
}

func TestOrdinaryChangesRaiseNoFalseAlarm(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a := startProxy(t, upstreamAt(server.Addr), cacheWith("self-check: 1", strictRule))
	b := startProxy(t, upstreamAt(server.Addr), cacheWith("mode: shadow"))
	r := &round{t: t, a: a.addr, b: b.addr, outside: server.Addr, tags: []string{""}}
	r.run(func() { r.advance(150) })
	checked, shadowed := a.Status(), b.Status()
	if checked.SelfChecks == 0 || shadowed.ShadowHits == 0 || checked.Mismatches+shadowed.Mismatches > 0 {
		t.Errorf("%d of %d self-checks and %d of %d shadow hits differed",
			checked.Mismatches, checked.SelfChecks, shadowed.Mismatches, shadowed.ShadowHits)
	}
}

func TestAnUnorderedReplyIsComparedAsASet(t *testing.T) {
	server, p := setUp(t, "mode: shadow")
	c := p.dial("SADD s a b c d e f g h i j k l m")
	first := c.Do("SMEMBERS", "s")
	// The same members in another order take its place, unannounced.
	outsider := redistest.Dial(t, server.Addr)
	outsider.Run("SELECT 1", "SADD s m l k j i h g f e d c b a 1 2 3 4 5 6 7 8 9", "SREM s 1 2 3 4 5 6 7 8 9")
	equal(t, "the members", fmt.Sprint(texts(c.Do("SMEMBERS", "s"))), fmt.Sprint(texts(first)))
	c.Run("SMEMBERS s")
	outsider.Run("SWAPDB 0 1")
	if c.Do("SMEMBERS", "s") == first {
		t.Fatal("the order is the same")
	}
	equal(t, "the mismatches", p.Status().Mismatches, 0)
}
