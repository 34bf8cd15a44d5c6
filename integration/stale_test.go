package integration

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
	"github.com/nearside/nearside/internal/status"
)

const (
	staleForLong = "stale-if-error: 1m"
	unreachable  = "-ERR nearside: cannot reach Redis…"
)

// stale checks a read's reply, and that it was counted as a stale hit and as nothing else.
func (p *nearside) stale(c *conn, command, want string) {
	p.t.Helper()
	before := p.Status()
	c.Want(command, want)
	after := p.Status()
	equal(p.t, "the stale hits, hits and misses of "+command,
		[3]uint64{after.StaleHits - before.StaleHits, after.Hits - before.Hits, after.Misses - before.Misses}, [3]uint64{1, 0, 0})
}

// holding returns a client that has had each key cached, with the value "v".
func (p *nearside) holding(keys string, login ...string) *conn {
	p.t.Helper()
	c := p.dial(login...)
	for key := range strings.FieldsSeq(keys) {
		c.Run("SET " + key + " v")
	}
	for key := range strings.FieldsSeq(keys) {
		p.warm(c, "GET "+key, "v")
	}
	return c
}

func (p *nearside) finds(state status.State) {
	p.t.Helper()
	eventually(p.t, "the proxy finds Redis "+state.String(), func() bool { return p.Status().Nodes[0].State == state })
}

func TestEntriesAreServedWhileRedisIsDeadAndGoWhenItIsBack(t *testing.T) {
	server, p := setUp(t, staleForLong, "rules: [{match: lock, consistency: strict}]")
	c := p.holding("k other lock written queued")
	server.Kill()
	eventually(t, "the shared connection closes", func() bool { return p.sharedConns() == 0 })
	p.stale(c, "GET k", "v")
	p.stale(c, "MGET k other", "[v v]")
	c.Send("GET k", "GET unknown", "GET lock", "SET written new", "GET written", "MGET k written", "GET other")
	c.Expect("v", unreachable, unreachable, unreachable, unreachable, unreachable, "v")
	writer := p.dial()
	writer.Send("MULTI", "DEL queued", "EXEC")
	writer.Expect(unreachable)
	c.Want("GET queued", unreachable)
	equal(t, "stale_hits", c.Do("NEARSIDE", "INFO").Info("stale_hits"), "4")
	equal(t, "readiness", p.Status().Ready, false)

	server.Restart()
	p.finds(status.StateServing)
	equal(t, "the cached keys", p.Status().CachedKeys, 0)
	p.miss(c, "GET k", "nil")
}

func TestACutWithRedisStillThereServesNothingStale(t *testing.T) {
	server, network, p := setUpRelayed(t, staleForLong)
	c := p.holding("k")
	sharedConnOf(t, network).Hold()
	server.Do("SET", "k", "new")
	network.Cut()
	eventually(t, "the entries go", func() bool { return p.Status().CachedKeys == 0 })
	p.warm(c, "GET k", "new")
	equal(t, "the stale hits", p.Status().StaleHits, 0)

	network.Close()
	p.finds(status.StateUnreachable)
	p.stale(c, "GET k", "new")
}

// partition returns once the lease has lapsed, and the client's key "k" is served stale.
func partition(p *nearside, network *relay.Relay, c *conn) {
	p.t.Helper()
	network.Partition(true)
	eventually(p.t, "a read is a stale hit", func() bool { return p.counts(c, "GET k", "v") == 0 && p.Status().StaleHits > 0 })
}

func TestEntriesAreServedThroughASilentPartition(t *testing.T) {
	server, network, p := setUpRelayed(t, staleForLong, "max-staleness: 1s")
	stepwise := p.dial("MULTI", "SET queued new")
	writer := p.dial("SET written old") // a login has to be confirmed before its first write
	c := p.holding("k other written queued")
	partition(p, network, c)
	server.Do("SET", "k", "new")
	p.stale(p.dial(), "GET k", "v")

	shared, readers := sharedConnOf(t, network), []*conn{p.dial(), p.dial()}
	writer.Send("SET written new")
	awaitHeld(t, shared.Requests, "written")
	stepwise.Send("EXEC")
	eventually(t, "EXEC is on its way", func() bool {
		return slices.ContainsFunc(network.Links(), func(l *relay.Link) bool { return bytes.Contains(l.Requests.Held(), []byte("EXEC")) })
	})
	for i, key := range []string{"written", "queued"} {
		readers[i].Send("GET " + key)
		readers[i].ExpectSilence()
	}

	network.Partition(false)
	writer.Expect("OK")
	readers[0].Expect("new")
	p.miss(c, "GET k", "new")
	p.miss(c, "GET other", "v")
}

func TestAStaleEntryEndsWithItsTTLOrItsRule(t *testing.T) {
	const brief = 1500 * time.Millisecond
	server, p := setUp(t, "max-staleness: 1s", "rules: [{match: brief, stale-if-error: 1500ms}, {match: 'page:*', stale-if-error: 1m}]")
	c := p.holding("plain brief page:kept")
	c.Run("SET page:expiring v PX 1500")
	p.warm(c, "GET page:expiring", "v")
	server.Kill()
	lost := time.Now()
	p.finds(status.StateUnreachable)
	p.stale(c, "GET brief", "v")
	p.stale(c, "GET page:expiring", "v")
	c.Send("GET plain", "MGET plain page:kept")
	c.Expect(unreachable, unreachable)
	time.Sleep(time.Until(lost.Add(brief)))
	c.Send("GET brief", "GET page:expiring")
	c.Expect(unreachable, unreachable)
	p.stale(c, "GET page:kept", "v")
}

func TestMaxAgeDoesNotCutStaleHitsShort(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"max-age: 1s", "consistency: timed"} {
		t.Run(setting, func(t *testing.T) {
			server, p := setUp(t, staleForLong, "max-staleness: 1s", setting)
			c := p.holding("old")
			eventually(t, "the first entry has aged out", func() bool {
				return c.Do("NEARSIDE", "KEY", "old").Info("cached") == "no" && p.Status().CachedKeys == 0
			})
			c.Run("SET k v EX 100", "HSET h f v")
			p.warm(c, "HGET h f", "v")
			p.warm(c, "GET k", "v")
			server.Kill()
			time.Sleep(time.Second)
			p.stale(c, "GET k", "v")
			p.stale(c, "HGET h f", "v")
			if left := c.Do("PTTL", "k").Int(); left > 99_000 {
				t.Fatalf("PTTL has stopped at %d", left)
			}
			c.Want("GET old", unreachable)
		})
	}
}

func TestNothingIsServedStaleAfterAScriptOrAFlushWasAttempted(t *testing.T) {
	t.Parallel()
	for _, attempt := range []string{"EVAL return 0", "FCALL f 0", "FLUSHDB", "FLUSHALL", "SWAPDB 0 1"} {
		t.Run(attempt, func(t *testing.T) {
			server, p := setUp(t, staleForLong)
			c := p.holding("k")
			server.Kill()
			p.finds(status.StateUnreachable)
			p.stale(c, "GET k", "v")
			p.dial().Want(attempt, unreachable)
			c.Want("GET k", unreachable)
		})
	}
}

func TestASharedConnectionThatWasBehindServesNothingStale(t *testing.T) {
	_, network, p := setUpRelayed(t, staleForLong)
	behind := p.holding("k")
	shared := sharedConnOf(t, network)
	ahead := p.holding("k", "SELECT 1")
	shared.Hold()
	ahead.Run("SET news 1")
	network.Close()
	p.finds(status.StateUnreachable)
	p.stale(ahead, "GET k", "v")
	behind.Want("GET k", unreachable)
}

func TestStaleHitsAreForLoginsThatRedisHadAccepted(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"answer-locally: [handshakes]", "answer-locally: []"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "requirepass secret", "user app on >own ~* +@all", "user idle on >own ~* +@all")
			p := startProxy(t, upstreamAt(server.Addr, "password: secret"), cacheWith(staleForLong, "max-staleness: 500ms", setting))
			p.holding("k", "AUTH secret")
			old := p.holding("k", "HELLO 3 AUTH app own", "CLIENT SETNAME old", "SELECT 1")
			p.dial("AUTH idle own", "SELECT 1")
			p.warm(p.dial("AUTH secret"), "GET k", "v") // so that its shared connection has caught up
			p.warm(old, "GET k", "v")
			stranger := p.dial()
			stranger.Want("GET k", "-NOAUTH…")
			server.Kill()
			p.finds(status.StateUnreachable)
			time.Sleep(500 * time.Millisecond) // for which Redis's word is taken in any case
			equal(t, "whether a stranger's flush fails", stranger.Do("FLUSHALL").IsError(), true)
			p.stale(old, "GET k", "v")
			p.stale(p.dial("AUTH app own", "SELECT 1"), "GET k", "v")
			p.stale(p.dial("HELLO 3 AUTH app own", "CLIENT SETNAME new", "SELECT 1"), "GET k", "v")
			p.dial("AUTH app own").Want("GET k", unreachable)
			p.dial("AUTH idle own", "SELECT 1").Want("GET k", unreachable)
			stranger.Send("AUTH wrong", "GET k")
			stranger.ExpectClosed()
			p.stale(p.dial("AUTH secret"), "GET k", "v")
		})
	}
}

func TestARedisThatRefusesTheLoginCountsAsReachable(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass secret")
	network := startRelay(t, server.Addr)
	p := startProxy(t, upstreamAt(network.Addr, "password: secret"), cacheWith(staleForLong))
	c, changed := p.holding("k", "AUTH secret"), redistest.Start(t, "requirepass changed")
	server.Kill()
	p.finds(status.StateUnreachable)
	p.stale(c, "GET k", "v")
	network.Point(changed.Addr)
	eventually(t, "the entries go", func() bool { return p.Status().CachedKeys == 0 })
	c.Send("GET k")
	c.ExpectClosed()
	p.dial().Want("AUTH secret", "-WRONGPASS…")
}

func TestAClusterNodesEntriesAreServedWhileItIsDead(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith(staleForLong))
	lost, kept := cluster.Tag(1), cluster.Tag(2)
	c := p.holding(lost + " " + kept)
	cluster.Primaries[1].Kill()
	eventually(t, "a read is a stale hit", func() bool { return p.counts(c, "GET "+lost, "v") == 0 })
	eventually(t, "the Cluster has given the node up", func() bool {
		p.stale(c, "GET "+lost, "v")
		return cluster.Primaries[0].Do("CLUSTER", "INFO").Info("cluster_slots_fail") != "0"
	})
	c.Want("MGET "+lost+" "+kept, "[v v]")
}

func TestAnApplicationConfiguredForSentinelCanStartDuringAnOutage(t *testing.T) {
	t.Parallel()
	w := startWatched(t, redistest.Start(t), "data", "watch")
	p := startProxy(t, cacheWith(staleForLong), "upstream: {password: data, sentinel: {name: main, password: watch, addresses: '"+w.sentinel.Addr+"'}}")
	read := func() string {
		client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{p.addr}, SentinelPassword: "watch", Password: "data"})
		defer func() { _ = client.Close() }()
		return client.Get(t.Context(), "k").String()
	}
	p.holding("k", "AUTH data")
	equal(t, "the read", read(), "get k: v")
	w.primary.Kill()
	sentinel := redistest.Dial(t, w.sentinel.Addr)
	sentinel.Run("AUTH watch")
	eventually(t, "the sentinel finds it down", func() bool { return strings.Contains(sentinel.Do("SENTINEL", "MASTER", "main").String(), "o_down") })
	equal(t, "the read", read(), "get k: v")
	equal(t, "the stale hits", p.Status().StaleHits, 1)
}
