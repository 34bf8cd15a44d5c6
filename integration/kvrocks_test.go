//go:build kvrocks

package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/preflight"
	"github.com/nearside/nearside/internal/redistest"
)

// eachKvrocks runs a test through a proxy on one Kvrocks, and on a Cluster. It gets a key for
// each server, with that server.
func eachKvrocks(t *testing.T, settings string, test func(*testing.T, *nearside, map[string]*redistest.Server)) {
	t.Helper()
	t.Parallel()
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		server := redistest.StartKvrocks(t)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith(settings))
		test(t, p, map[string]*redistest.Server{"page:1": server})
		equal(t, "the topology", p.Status().Topology, "standalone")
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartKvrocksCluster(t)
		p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith(settings))
		owners := map[string]*redistest.Server{}
		for i, node := range cluster.Primaries {
			owners[cluster.Key(i, "page:")] = node
		}
		test(t, p, owners)
		equal(t, "the topology", p.Status().Topology, "cluster")
	})
}

// kvrocksCommands start and end without the key, which stands for "@".
var kvrocksCommands = []string{
	"GET @", "SET @ 1", "GET @", "GET @", "INCR @", "GET @", "MGET @ {@}:none", "SET @ 9 NX", "TTL @", "TYPE @", "LPUSH @ a", "DEL @",
	"HSET @ f v", "HGETALL @", "HGETALL @", "HGET @ f", "HGET @ none", "GET @", "DEL @",
	"ZADD @ 1.5 a", "ZSCORE @ a", "ZRANGE @ 0 -1 WITHSCORES", "ZRANGE @ 0 -1 WITHSCORES", "DEL @",
	"SADD @ a", "SMEMBERS @", "SMEMBERS @", "SISMEMBER @ a", "DEL @",
	"RPUSH @ a b", "LRANGE @ 0 -1", "BLPOP @ 1", "LRANGE @ 0 -1", "LPOP @", "LPOP @", "EXISTS @",
	"WATCH @", "GET @", "MULTI", "INCR @", "GET @", "EXEC", "GET @",
	"EVAL return(redis.call('INCR',KEYS[1])) 1 @", "GET @", "DEL @", "GET", "PING", "ECHO a",
}

// repliesAsKvrocks checks that the proxy gives the bytes that each key's server does.
func repliesAsKvrocks(t *testing.T, p *nearside, owners map[string]*redistest.Server) {
	t.Helper()
	for key, server := range owners {
		for _, hello := range []string{"HELLO 2", "HELLO 3"} {
			run := func(c *conn) (replies []reply) {
				c.Run(hello)
				for _, command := range kvrocksCommands {
					replies = append(replies, c.Do(strings.Fields(strings.ReplaceAll(command, "@", key))...))
				}
				return replies
			}
			want := run(redistest.Dial(t, server.Addr))
			for i, got := range run(p.dial()) {
				if got != want[i] {
					t.Errorf("after %s, %s gives %q, want %q", hello, kvrocksCommands[i], string(got), string(want[i]))
				}
			}
		}
	}
}

func TestKvrocksIsRecognisedAndOnlyForwardedTo(t *testing.T) {
	eachKvrocks(t, "", func(t *testing.T, p *nearside, owners map[string]*redistest.Server) {
		repliesAsKvrocks(t, p, owners)
		c := p.dial()
		for key, server := range owners {
			for _, value := range []string{"old", "new"} {
				server.Do("SET", key, value)
				p.onlyForwards(c, "GET "+key, value)
			}
		}
		equal(t, "the number of hits", p.Status().Hits, 0)
		contains(t, p.Status().Degraded, "kvrocks", "consistency: timed")
	})
}

func TestKvrocksGetsHitsAndSeesItsOwnWritesUnderTimedCaching(t *testing.T) {
	eachKvrocks(t, "consistency: timed", func(t *testing.T, p *nearside, owners map[string]*redistest.Server) {
		repliesAsKvrocks(t, p, owners)
		for key := range owners {
			p.seesItsOwnWrites(key)
		}
	})
}

func TestKvrocksShowsAnOutsideWriteOnceATimedEntryEnds(t *testing.T) {
	eachKvrocks(t, "consistency: timed, max-staleness: 500ms", func(t *testing.T, p *nearside, owners map[string]*redistest.Server) {
		c := p.dial()
		for key, server := range owners {
			c.Run("SET " + key + " old")
			p.warm(c, "GET "+key, "old")
			server.Do("SET", key, "new")
			soon(t, 1, "the write shows", func() bool { return c.Do("GET", key).String() == "new" })
		}
	})
}

func TestKvrocksIsNamedByTheCheck(t *testing.T) {
	t.Parallel()
	for topology, server := range map[string]*redistest.Server{
		"one server": redistest.StartKvrocks(t),
		"a Cluster":  redistest.StartKvrocksCluster(t).Primaries[0],
	} {
		cfg := config.Default()
		cfg.Upstream.Address.Addr = server.Addr
		contains(t, fmt.Sprint(preflight.Check(cfg)), `FAIL  server: the server ("kvrocks")`, "consistency: timed", "topology: "+topology)
		cfg.Cache.Consistency = config.Timed
		for _, finding := range preflight.Check(cfg) {
			if finding.Grade == preflight.Fail {
				t.Errorf("under timed caching on %s: %v", topology, finding)
			}
		}
	}
}

const kvrocksKeys = 100

// setUpKvrocks returns a Cluster behind a proxy, and the keys that it holds, sorted.
func setUpKvrocks(t *testing.T, settings ...string) (*redistest.Cluster, *nearside, []string) {
	t.Helper()
	t.Parallel()
	cluster := redistest.StartKvrocksCluster(t, settings...)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	c := p.dial()
	var keys []string
	for i := range kvrocksKeys {
		key := fmt.Sprintf("key:%03d", i)
		c.Run("SET " + key + " v")
		keys = append(keys, key)
	}
	return cluster, p, keys
}

func TestKvrocksScanFindsEveryKeyFromAnyConnection(t *testing.T) {
	cluster, p, keys := setUpKvrocks(t, "redis-cursor-compatible yes")
	own := cluster.Primaries[0].Do("SCAN", "0", "COUNT", "1").Elements()[0].Text()
	width, _ := strconv.ParseUint(own, 10, 64)
	if width < 1<<54 {
		t.Fatalf("Kvrocks's cursor %q is too small to test anything", own)
	}

	var found []string
	var cursor uint64
	for range kvrocksKeys {
		client := redis.NewClient(&redis.Options{Addr: p.addr})
		page, next, err := client.Scan(t.Context(), cursor, "", 10).Result()
		_ = client.Close()
		if err != nil {
			t.Fatal(err)
		}
		found = append(found, page...)
		cursor = next
		if cursor == 0 {
			break
		}
	}
	slices.Sort(found)
	equal(t, "the keys found", fmt.Sprint(slices.Compact(found)), fmt.Sprint(keys))
	equal(t, "the last cursor", cursor, 0)
}

func TestKvrocksCursorsOfAnotherProxyAreRefused(t *testing.T) {
	cluster, p, _ := setUpKvrocks(t, "redis-cursor-compatible yes")
	other := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	cursor := p.dial().Do("SCAN", "0", "COUNT", "1").Elements()[0].Text()
	other.dial("SCAN 0 COUNT 1").Want("SCAN "+cursor, "-ERR nearside: invalid cursor…")
}

func TestKvrocksCursorsThatAreTextGiveAnErrorRatherThanFewerKeys(t *testing.T) {
	_, p, _ := setUpKvrocks(t, "redis-cursor-compatible no")
	p.dial().Want("SCAN 0 COUNT 1", "-ERR nearside: a node's SCAN cursor is not a number…")
}

func TestKvrocksNamespacesStayApart(t *testing.T) {
	t.Parallel()
	server := redistest.StartKvrocks(t, "requirepass admin")
	redistest.Dial(t, server.Addr).Run("AUTH admin", "NAMESPACE ADD one token1", "NAMESPACE ADD two token2")
	for _, settings := range []string{"", "consistency: timed"} {
		p := startProxy(t, upstreamAt(server.Addr, "password: admin"), cacheWith(settings))
		one, two := p.dial("AUTH token1", "SET k one"), p.dial("AUTH token2", "SET k two")
		for range 3 {
			one.Want("GET k", "one")
			two.Want("GET k", "two")
			p.dial("AUTH token1", "WATCH k").Want("GET k", "one")
			p.dial("AUTH token2", "WATCH k").Want("GET k", "two")
		}
		two.Want("NEARSIDE HOTKEYS", "-NOPERM…")
		p.dial("AUTH admin", "NEARSIDE HOTKEYS").Want("GET k", "nil")
	}
}
