package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// What the proxy reads from Redis beyond what its clients ask for.

// A key is read again only once it has had two hits. Each case brings keys with none and with
// one to a moment at which a key with two would be.
func TestKeysThatAreNotReusedAreNotReadAgain(t *testing.T) {
	t.Parallel()
	const keys = 100
	// fill reads an absent key once, and checks that the reply has been kept.
	fill := func(p *nearside, c *conn, key string) {
		p.t.Helper()
		before := p.Status().CachedKeys
		p.miss(c, "GET "+key, "nil")
		eventually(p.t, key+" is cached", func() bool { return p.Status().CachedKeys > before })
	}
	afterAChange := func(t *testing.T, writerOf func(*redistest.Server, *conn) *conn) {
		server, p := setUp(t, "self-check: 0")
		c := p.dial()
		writer := writerOf(server, c)
		for i := range keys {
			key := numbered("k", i)
			fill(p, c, key)
			if i%2 == 1 {
				p.hit(c, "GET "+key, "nil")
			}
			writer.Run("SET "+key+" v", numbered("SET neverread", i)+" v")
			eventually(t, key+" is invalidated", func() bool { return p.Status().Invalidations > uint64(i) })
		}
		c.Run("PING") // it follows any refill on the shared connection
		equal(t, "the number of GETs", server.Calls("get"), keys)
		equal(t, "the number of refills", p.Status().Refills, 0)
	}
	t.Run("after a write through the proxy", func(t *testing.T) {
		afterAChange(t, func(_ *redistest.Server, c *conn) *conn { return c })
	})
	t.Run("after a write elsewhere", func(t *testing.T) {
		afterAChange(t, func(server *redistest.Server, _ *conn) *conn { return redistest.Dial(t, server.Addr) })
	})

	// Only a hit in the last eighth of max-age can renew an entry. A busy machine may sleep
	// through that, and then tries again with new keys.
	t.Run("near max-age", func(t *testing.T) {
		const maxAge = 1200 * time.Millisecond
		server, p := setUp(t, "max-age: "+maxAge.String(), "self-check: 0")
		c := p.dial()
		tries := 0
		eventually(t, "a key has its first hit near max-age", func() bool {
			tries++
			c.Run(numbered("GET unread", tries), numbered("GET late", tries))
			time.Sleep(maxAge - maxAge/8)
			return p.counts(c, numbered("GET late", tries), "nil") > 0
		})
		eventually(t, "every entry has passed max-age", func() bool { return p.Status().CachedKeys == 0 })
		c.Run("PING")
		equal(t, "the number of GETs", server.Calls("get"), 3*tries-1)
		equal(t, "the number of refills", p.Status().Refills, 0)
	})
}

func TestAKeyWhoseRefillsNeverHitIsLeftAlone(t *testing.T) {
	server, p := setUp(t, "self-check: 0")
	c := p.dial()
	rounds := func() int {
		before := server.Calls("pttl")
		for range 20 { // a read between two writes goes to Redis with them
			c.Send("SET k v", "GET k", "SET other v")
			c.Expect("OK", "v", "OK")
		}
		return server.Calls("pttl") - before
	}
	rounds()
	equal(t, "the number of later fills", rounds(), 0)
}

func TestAHotKeyIsReadAgainBeforeMaxAge(t *testing.T) {
	server, p := setUp(t, "max-age: 600ms", "self-check: 0")
	c := p.dial("SET k v")
	eventually(t, "the key is read ahead of need", func() bool {
		c.Want("GET k", "v")
		return p.Status().Refills > 0
	})
	c.Run("PING")
	s := p.Status()
	equal(t, "the number of GETs", uint64(server.Calls("get")), s.Misses+s.Refills)
}

func TestRefreshesStayWithinTheirBudget(t *testing.T) {
	const keys, burst, perSecond = 5000, 256, 2000
	server, p := setUp(t, "self-check: 0")
	c, reads := p.dial(), strings.Split(repeated(keys, "GET k#", ";"), ";")
	writer := redistest.Dial(t, server.Addr)
	makeHot := func() {
		for range 2 {
			eventually(t, "each key has had a hit", func() bool { return p.hitsAmong(c, reads) == keys })
		}
	}
	invalidateAll := func() {
		writer.Send("MULTI", "MSET "+repeated(keys, "k# v", " "), "DEL "+repeated(keys, "k#", " "), "EXEC")
		writer.Expect("OK", "QUEUED", "QUEUED", "[OK 5000]")
		c.Run("PING")
	}
	makeHot()
	for range 2 { // which proves that so many are read again
		invalidateAll()
		makeHot()
	}
	time.Sleep(burst * time.Second / perSecond) // for the budget to fill
	before := p.Status().Refills
	start := time.Now()
	invalidateAll()
	refills := int(p.Status().Refills - before)
	atMost(t, "the number of refills", refills, burst+1+int(perSecond*time.Since(start).Seconds()))
	atMost(t, "the burst", burst, refills)
}

func TestAdaptiveStopsFillingAPrefixUntilItIsReused(t *testing.T) {
	const keys = 30_000
	reads := strings.Split(repeated(keys, "GET once:#", ";"), ";")
	t.Parallel()
	t.Run("allkeys-lru", func(t *testing.T) {
		server, p := setUp(t, "self-check: 0")
		p.hitsAmong(p.dial(), reads)
		atMost(t, "the number of keys", keys, server.Calls("pttl"))
	})
	t.Run("allkeys-adaptive", func(t *testing.T) {
		server, p := setUp(t, "self-check: 0", "maxmemory-policy: allkeys-adaptive")
		c := p.dial()
		p.hitsAmong(c, reads)
		atMost(t, "the number of fills", server.Calls("pttl"), keys/3)
		c.Run("GET other:1")
		p.hit(c, "GET other:1", "nil")
		eventually(t, "the prefix is cached once it is reused", func() bool { return p.hitsAmong(c, reads) == keys })
	})
}

// hitsAmong sends reads of absent keys in pipelines, and returns how many were hits.
func (p *nearside) hitsAmong(c *conn, reads []string) uint64 {
	before := p.Status().Hits
	for pipeline := range slices.Chunk(reads, 500) {
		c.Send(pipeline...)
		for range pipeline {
			equal(p.t, "the reply", c.Next().String(), "nil")
		}
	}
	return p.Status().Hits - before
}
