package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// WAIT confirms no write that it has not covered.

const orphaned = "-ERR nearside: a node that took…"

func TestWaitFailsOnceForWritesBeforeASentinelsFailover(t *testing.T) {
	t.Parallel()
	old := redistest.Start(t)
	next := redistest.StartReplica(t, old)
	sentinel := redistest.StartSentinel(t, old)
	p := startProxy(t, fmt.Sprintf("upstream: {sentinel: {name: main, addresses: '%s'}}", sentinel.Addr), cacheWith())
	eventually(t, "the primary is known", func() bool { return p.Status().Ready })
	unsure, wroteAgain, sure := p.dial("SET k v"), p.dial("SET k v"), p.dial("SET k v", "WAIT 0 0")
	unconfirmed := p.dial("SET k v", "WAIT 2 1")
	eventually(t, "the failover begins", func() bool { return !sentinel.Do("SENTINEL", "FAILOVER", "main").IsError() })
	eventually(t, "the proxy follows", func() bool {
		nodes := p.Status().Nodes
		return len(nodes) == 1 && nodes[0].Address == next.Addr
	})
	wroteAgain.Run("SET k v")
	for _, c := range []*conn{unsure, wroteAgain, unconfirmed} {
		c.Send("WAIT 0 0", "WAIT 0 0")
		c.Expect(orphaned, "0")
	}
	sure.Want("WAIT 0 0", "0")
}

func TestWaitFailsOnceForWritesBeforeAnAddressMoved(t *testing.T) {
	_, network, p := setUpRelayed(t)
	next := redistest.Start(t)
	next.Do("SET", "server", "next")
	unsure, sure := p.dial("SET k v"), p.dial("SET k v", "WAIT 0 0")
	network.Point(next.Addr)
	network.Cut()
	eventually(t, "the proxy follows", func() bool { return p.tryCommands("GET server").Text() == "next" })
	unsure.Send("SET k v", "WAIT 0 0", "WAIT 0 0")
	unsure.Expect("OK", orphaned, "0")
	sure.Want("WAIT 0 0", "0")
}

func TestWaitCoversAClustersWritesFromBeforeAnUpgrade(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	d := startUpgradable(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	c := d.dial("SET " + cluster.Tag(2) + " v")
	d.upgrade()
	c.Want("WAIT 0 0", "0")
	equal(t, "the WAITs on the node that took the write", cluster.Primaries[2].Calls("wait"), 1)
}

func TestWaitFailsOnceForWritesThatAFailoverLostAroundAnUpgrade(t *testing.T) {
	for _, order := range []string{"upgrade, failover", "failover, upgrade", "upgrade, upgrade, failover"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			next := redistest.Start(t)
			redistest.StartReplica(t, next)
			next.Do("SET", "server", "next")
			network := startRelay(t, redistest.Start(t).Addr)
			d := startUpgradable(t, upstreamAt(network.Addr), cacheWith())
			unsure, sure := d.dial("SET k v"), d.dial("SET k v", "WAIT 0 0")
			for event := range strings.SplitSeq(order, ", ") {
				if event == "upgrade" {
					d.upgrade()
					continue
				}
				network.Point(next.Addr)
				network.Cut()
				becomes(t, d.dial(), "GET server", "next")
			}
			unsure.Send("WAIT 1 0", "WAIT 1 0")
			unsure.Expect(orphaned, "1")
			sure.Want("WAIT 1 0", "1")
		})
	}
}

// startLagging returns a primary, and the network between it and its replica.
func startLagging(t *testing.T) (*redistest.Server, *relay.Relay) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t)
	network := startRelay(t, server.Addr)
	redistest.Start(t, "replicaof "+strings.Replace(network.Addr, ":", " ", 1))
	direct := redistest.Dial(t, server.Addr)
	eventually(t, "the replica follows", func() bool {
		direct.Run("SET k 0")
		return direct.Do("WAIT", "1", "50").Int() == 1
	})
	return server, network
}

func TestWaitInsideATransactionCountsNoReplicaThatLacksAWrite(t *testing.T) {
	server, network := startLagging(t)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	network.Partition(true)
	c := p.dial("SET k 1")
	first := "[1 0]"
	if redistest.AtLeast(7, 2) {
		first = "[1 -ERR nearside: inside a transaction…"
	}
	for _, want := range []string{first, "[1 0]"} {
		c.Send("MULTI", "GET k", "WAIT 1 0", "EXEC")
		c.Expect("OK", "QUEUED", "QUEUED", want)
	}
	network.Partition(false)
	c.Want("WAIT 1 0", "1")
	eventually(t, "the transaction counts the replica", func() bool {
		c.Run("MULTI", "WAIT 1 0")
		return c.Do("EXEC").String() == "[1]"
	})
}

func TestWaitGivesRedisAnswerToAUserWithFewKeys(t *testing.T) {
	server, network := startLagging(t)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	for i, pattern := range []string{"app:*", "*:app"} {
		user := numbered("user", i)
		server.Do("ACL", "SETUSER", user, "on", ">pw", "resetchannels", "~"+pattern, "+@all")
		write := "SET " + strings.Replace(pattern, "*", "k", 1) + " v"
		network.Partition(true)
		c := p.dial("AUTH "+user+" pw", write)
		c.Want("SET forbidden v", "-NOPERM…")
		c.Want("WAIT 1 50", "0")
		network.Partition(false)
		c.Want("WAIT 1 0", "1")
		p.dial("AUTH "+user+" pw", write).Want("WAIT 1 0", "1")
	}

	// No marker fits this user. Asking again must not confirm the write.
	server.Do("ACL", "SETUSER", "narrow", "on", ">pw", "resetchannels", "~k", "+@all")
	network.Partition(true)
	c, uncovered := p.dial("AUTH narrow pw", "SET k 1"), "0"
	if redistest.AtLeast(7, 2) {
		uncovered = "-ERR nearside: the earlier writes cannot…"
	}
	c.Want("WAIT 1 50", uncovered)
	c.Want("WAIT 1 50", uncovered)
	c.Run("SET k 2")
	c.Want("WAIT 1 50", "0")
	network.Partition(false)
	c.Want("WAIT 1 0", "1")
}

func TestWaitIsRefusedAfterASubscriptionInItsPipeline(t *testing.T) {
	server, p := setUp(t)
	for _, c := range []*conn{redistest.Dial(t, server.Addr), p.dial()} {
		c.Run("SET k v")
		c.Send("SUBSCRIBE news", "WAIT 0 1", "UNSUBSCRIBE news")
		c.Expect("[subscribe news 1]", "-ERR Can't execute 'wait'…", "[unsubscribe news 0]")
	}
}
