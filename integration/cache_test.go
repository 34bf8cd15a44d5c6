package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

func TestEachTypeIsCachedAndFollowsItsWrites(t *testing.T) {
	server, p := setUp(t, "self-check: 0") // a checked hit counts twice, which pays for a refresh
	reader, writer, outsider := p.dial(), p.dial("HELLO 3"), redistest.Dial(t, server.Addr)
	for _, c := range []struct{ read, absent, write, written, rewrite, rewritten string }{
		{"GET s", "nil", "SET s a", "a", "APPEND s b", "ab"},
		{"STRLEN s2", "0", "SET s2 a", "1", "APPEND s2 b", "2"},
		{"EXISTS e1 e2", "0", "SET e2 a", "1", "SET e1 a", "2"},
		{"TYPE y", "none", "SADD y a", "set", "SET y a", "string"},
		{"BITCOUNT b", "0", "SETBIT b 1 1", "1", "SETBIT b 2 1", "2"},
		{"HGET h f", "nil", "HSET h f a", "a", "HSET h f b", "b"},
		{"HGETALL h2", "[]", "HSET h2 f a", "[f a]", "HDEL h2 f", "[]"},
		{"LRANGE l 0 -1", "[]", "RPUSH l a", "[a]", "RPUSH l b", "[a b]"},
		{"SINTER t t2", "[]", "SADD t 1", "[]", "SADD t2 1", "[1]"},
		{"ZRANGE z 0 -1 WITHSCORES", "[]", "ZADD z 1 a", "[a 1]", "ZINCRBY z 1.5 a", "[a 2.5]"},
		{"GEOHASH g a", "[nil]", "GEOADD g 0 0 a", "[s0000000000]", "ZREM g a", "[nil]"},
		{"XRANGE x - +", "[]", "XADD x 1-1 f a", "[[1-1 [f a]]]", "XDEL x 1-1", "[]"},
	} {
		p.miss(reader, c.read, c.absent)
		p.hit(reader, c.read, c.absent)
		writer.Run(c.write)
		p.miss(reader, c.read, c.written)
		p.hit(reader, c.read, c.written)
		outsider.Run(c.rewrite)
		becomes(t, reader, c.read, c.rewritten)
		p.hit(reader, c.read, c.rewritten)
	}
}

func TestAHitDoesNotReachRedis(t *testing.T) {
	server, p := setUp(t, "self-check: 0")
	c := p.dial("SET k v")
	for range 100 {
		c.Want("GET k", "v")
	}
	equal(t, "the number of GETs that Redis ran", server.Calls("get"), 1)
}

func TestMGETSharesEntriesWithGET(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("MSET a 1 b 2", "RPUSH list x")
	p.miss(c, "MGET a none list", "[1 nil nil]")
	p.hit(c, "GET a", "1")
	p.hit(c, "GET none", "nil")
	p.miss(c, "GET list", "-WRONGTYPE…")
	p.miss(c, "GET list", "-WRONGTYPE…")
	p.miss(c, "GET b", "2")
	p.hit(c, "MGET b a b", "[2 1 2]")
}

func TestDatabasesAreCachedApart(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("SET k zero", "SELECT 1", "SET k one")
	p.warm(c, "GET k", "one")
	c.Send("SELECT 99", "GET k", "SELECT 0", "GET k")
	c.Expect("-ERR DB index…", "one", "OK", "zero")
	p.hit(c, "GET k", "zero")
}

func TestPipelinedReadsHitBehindOutstandingCommands(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("MSET a 1 b 2")
	p.warm(c, "GET a", "1")
	p.warm(c, "GET b", "2")
	before := p.Status().Hits
	c.Send("GET a", "SET other x", "GET a", "GET cold", "GET b")
	c.Expect("1", "OK", "1", "nil", "2")
	equal(t, "the number of hits", p.Status().Hits-before, 3)
	c.Send("SET a 5", "GET a", "GET b", "INCR b", "GET b", "GET a")
	c.Expect("OK", "5", "2", "3", "3", "5")
}

func TestARenewedTTLKeepsAKeyCached(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("SET login v EX 100", "GET login")
	for range 20 {
		p.hit(c, "GET login", "v")
		c.Want("EXPIRE login 100", "1")
	}
}

func TestAKeyThatAlwaysChangesStopsBeingFilled(t *testing.T) {
	server, p := setUp(t, "read-ahead: false") // which would read it back after each INCR
	c := p.dial()
	for i := range 50 {
		c.Run("INCR k")
		p.miss(c, "GET k", numbered("", i+1))
	}
	if fills := server.Calls("pttl"); fills > 12 {
		t.Fatalf("%d fills", fills)
	}
	p.warm(c, "GET k", "50")
}

func TestLargeRepliesAreNotCached(t *testing.T) {
	_, p := setUp(t, "max-reply-size: 1kb")
	large := strings.Repeat("x", 2000)
	c := p.dial("SET k " + large)
	p.miss(c, "GET k", large)
	p.miss(c, "GET k", large)
	equal(t, "the count of large replies", p.Status().Uncached[status.ReasonTooLarge], 2)
	p.warm(c, "STRLEN k", "2000")
}

func TestTheFirstMatchingRuleWins(t *testing.T) {
	_, p := setUp(t, `rules: [{match: "lock:ok"}, {match: "lock:*", cache: false}, {match: "brief", max-age: 200ms}]`)
	c := p.dial()
	p.warm(c, "GET lock:ok", "nil")
	for range 2 {
		p.miss(c, "GET lock:1", "nil")
		p.miss(c, "MGET lock:ok lock:1", "[nil nil]")
	}
	contains(t, c.Do("NEARSIDE", "KEY", "lock:1").Info("reason"), `"lock:*"`)
	p.warm(c, "GET brief", "nil")
	eventually(t, "max-age ends the entry", func() bool { return p.counts(c, "GET brief", "nil") == 0 })
}

func TestNearsideCommands(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("SET k v EX 1000")
	equal(t, "cached", c.Do("NEARSIDE", "KEY", "k").Info("cached"), "no")
	p.warm(c, "GET k", "v")
	contains(t, c.Do("nearside", "key", "k").Text(), "cached:yes", "size:", "ttl_ms:99", "idle_ms:", "frequency:")
	contains(t, c.Do("NEARSIDE", "INFO").Text(), "\nhits:1\r", "\nmisses:1\r", "cached_keys:1\r", "used_memory:", "maxmemory:268435456",
		"evicted_keys:0", "expired_keys:0", "invalidations:0", "shadow_hits:0", "mismatches:0")
	c.Want("NEARSIDE FLUSH", "OK")
	p.miss(c, "GET k", "v")

	c.Want("NEARSIDE CONFIG SET MAXMEMORY-POLICY Volatile-TTL", "OK")
	c.Want("NEARSIDE CONFIG SET maxmemory 1mb", "OK")
	c.Want("NEARSIDE CONFIG SET maxmemory lots", `-ERR nearside: maxmemory: "lots" is not allowed…`)
	c.Want("NEARSIDE CONFIG SET listen x", `-ERR nearside: unknown key "listen"…`)
	c.Want("NEARSIDE CONFIG GET maxmemory*", "[maxmemory 1048576 maxmemory-policy volatile-ttl maxmemory-samples 5]")
	c.Want("NEARSIDE KEY", "-ERR nearside: usage: NEARSIDE KEY <key>")
	c.Want("NEARSIDE", "-ERR nearside: unknown subcommand…")
	contains(t, c.Do("NEARSIDE", "HELP").String(), "HOTKEYS", "ADVISE")
	contains(t, strings.ToLower(c.Do("NEARSIDE", "ADVISE").Text()), "too little traffic")

	eventually(t, "the key is the hottest", func() bool {
		p.dial().Run(strings.Split(strings.Repeat("GET k,", 500)+"GET other", ",")...)
		return strings.HasPrefix(c.Do("NEARSIDE", "HOTKEYS", "1").String(), "[k ")
	})
}

func TestBypassIsAKillSwitch(t *testing.T) {
	server, p := setUp(t, `rules: [{match: k, mode: cache}]`)
	c := p.dial("SET k v")
	p.warm(c, "GET k", "v")
	c.Want("NEARSIDE CONFIG SET mode bypass", "OK")
	p.miss(c, "GET k", "v")
	p.miss(c, "GET k", "v")
	eventually(t, "Redis tracks no more", func() bool { return server.Do("INFO").Info("tracking_clients") == "0" })
	server.Do("SET", "k", "new")
	c.Want("NEARSIDE CONFIG SET mode cache", "OK")
	p.warm(c, "GET k", "new")
}

func TestKeysThatAreHotHereStayHotUpstream(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory-policy allkeys-lfu", "lfu-log-factor 0")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith("self-check: 0"))
	c := p.dial("SET hot v")
	p.warm(c, "GET hot", "v")
	before := server.Do("OBJECT", "FREQ", "hot").Int()
	eventually(t, "Redis counts the hits", func() bool {
		p.hit(c, "GET hot", "v")
		return server.Do("OBJECT", "FREQ", "hot").Int() >= before+2
	})
}

func TestAnOverlongKeyNameIsForwardedAndIsNoSignOfAFullCache(t *testing.T) {
	_, p := setUp(t)
	longest := strings.Repeat("k", 16000)
	c := p.dial("MSET " + longest + " v " + longest + "k w")
	p.warm(c, "GET "+longest, "v")
	p.miss(c, "GET "+longest+"k", "w")
	p.miss(c, "GET "+longest+"k", "w")
	equal(t, "the refused keys", p.Status().RefusedKeys, 0)
	contains(t, c.Do("NEARSIDE", "KEY", longest+"k").Text(), "over 16000 bytes")
}
