package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
)

func setUpCluster(t *testing.T, withReplicas bool) (*redistest.Cluster, *nearside) {
	t.Helper()
	t.Parallel()
	cluster := redistest.StartCluster(t, withReplicas)
	return cluster, startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
}

func texts(r reply) (texts []string) {
	for _, element := range r.Elements() {
		texts = append(texts, element.Text())
	}
	slices.Sort(texts)
	return texts
}

func TestARESP2SubscriberIsRefusedOtherCommandsWhicheverNodeHasTheirKeys(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	c := p.dial("SUBSCRIBE news")
	for primary := range cluster.Primaries {
		key := cluster.Key(primary, "k")
		c.Want("GET "+key, "-ERR Can't execute 'get': only (P…")
		c.Want("SET "+key+" v", "-ERR Can't execute 'set': only (P…")
	}
	c.Want("UNSUBSCRIBE", "[unsubscribe news 0]")
	c.Want("GET "+cluster.Key(1, "k"), "nil")
}

func TestAClusterLooksLikeOneRedis(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	x, y, z := cluster.Tag(0), cluster.Tag(1), cluster.Tag(2)
	all := x + " " + y + " " + z
	for _, protocol := range []string{"2", "3"} {
		c := p.dial("HELLO "+protocol, "FLUSHALL", fmt.Sprintf("MSET %s 1 %s 2 %s 3", x, y, z))
		for i, node := range cluster.Primaries {
			equal(t, "a node's value", node.Do("GET", cluster.Tag(i)).Int(), i+1)
		}
		p.warm(c, "GET "+y, "2")
		p.warm(c, "MGET "+z+" "+all, "[3 1 2 3]")
		c.Want("MGET "+z+" none "+all, "[3 nil 1 2 3]")
		c.Want("EXISTS none "+all, "3")
		c.Want("TOUCH "+all, "3")
		c.Want("DBSIZE", "3")
		c.Want("RENAME "+x+" "+y, "-CROSSSLOT…")
		c.Want("SELECT 1", "-ERR…")
		c.Want("MSET "+x+" 1 "+x, "-ERR wrong number…")
		keys := slices.Sorted(slices.Values([]string{x, y, z}))
		equal(t, "KEYS", fmt.Sprint(texts(c.Do("KEYS", "*"))), fmt.Sprint(keys))
		var scanned []string
		for cursor := "0"; ; {
			page := c.Do("SCAN", cursor, "COUNT", "1").Elements()
			if cursor, scanned = page[0].Text(), append(scanned, texts(page[1])...); cursor == "0" {
				break
			}
		}
		slices.Sort(scanned)
		equal(t, "SCAN", fmt.Sprint(scanned), fmt.Sprint(keys))

		sha := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").Text()
		c.Send("EVALSHA "+sha+" 1 "+x, "EVALSHA "+sha+" 1 "+z, "GET "+z, "SCRIPT EXISTS "+sha)
		c.Expect("2", "4", "4", "[1]")
		c.Send("WATCH "+y, "GET "+y, "MULTI", "INCR "+y, "SET "+y+"b v", "EXEC", "GET "+y)
		c.Expect("OK", "2", "OK", "QUEUED", "QUEUED", "[3 OK]", "3")
		c.Send("WATCH " + y)
		c.Expect("OK")
		p.dial("INCR " + y)
		c.Send("MULTI", "INCR "+y, "EXEC", "MULTI", "INCR "+x, "INCR "+y, "EXEC", "MULTI", "GET", "EXEC")
		c.Expect("OK", "QUEUED", "nil", "OK", "QUEUED", "QUEUED", "-CROSSSLOT…", "OK", "-ERR wrong number…", "-EXECABORT…")
		c.Send("MULTI", "FLUSHALL", "EXEC")
		c.Expect("OK", "-ERR nearside: on a Cluster…", "-EXECABORT…")
		c.Want("WAIT 0 0", "0")
		c.Want("DEL "+x+" "+y, "2")
		c.Want("UNLINK "+all, "1")
		c.Want("MGET "+all, "[nil nil nil]")
	}
	shared := p.sharedConns()
	equal(t, "the number of shared connections", shared, 3)

	c, other := p.dial(), p.dial()
	c.Send("BLPOP "+z+" 0", "GET "+x)
	awaitBlocked(t, cluster.Primaries[2], "1")
	other.Run("SET "+x+" v", "RPUSH "+z+" job")
	c.Expect("["+z+" job]", "v")
	c.Send("BLPOP " + z + " 0")
	awaitBlocked(t, cluster.Primaries[2], "1")
	c.Close()
	awaitBlocked(t, cluster.Primaries[2], "0")

	c = p.dial("SUBSCRIBE news")
	other.Run("PUBLISH news hello")
	c.Expect("[message news hello]")
	if redistest.AtLeast(7) {
		c.Want("SSUBSCRIBE "+y, "[ssubscribe "+y+" 1]")
		c.Want("SSUBSCRIBE "+z, "[ssubscribe "+z+" 2]")
		other.Want("SPUBLISH "+z+" hello", "1")
		c.Expect("[smessage " + z + " hello]")
		other.Do("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function(keys) return keys[1] end)")
		other.Send("FCALL f 1 "+x, "FCALL f 1 "+y, "FCALL f 1 "+z)
		other.Expect(x, y, z)
	}
	// The table lacks this command.
	other.Run("PFADD "+z+"h a", "PFDEBUG ENCODING "+z+"h")
}

func TestClusterAwareClientsSeeOnlyTheProxy(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	c, port := p.dial(), strings.TrimPrefix(p.addr, "127.0.0.1:")
	c.Want("CLUSTER SLOTS", "[[0 16383 [127.0.0.1 "+port+" …")
	contains(t, c.Do("CLUSTER", "NODES").Text(), p.addr, "myself,master", "0-16383")
	if redistest.AtLeast(7) {
		shards := c.Do("CLUSTER", "SHARDS").Elements()
		equal(t, "the number of shards", len(shards), 1)
		contains(t, shards[0].String(), "slots [0 16383]", "port "+port, "role master")
	}

	goRedis := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{p.addr}})
	defer func() { _ = goRedis.Close() }()
	rue, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.addr}})
	if err != nil {
		t.Fatal(err)
	}
	defer rue.Close()
	for i := range cluster.Primaries {
		key, ctx := cluster.Tag(i), t.Context()
		equal(t, "SET's error", goRedis.Set(ctx, key, "v", 0).Err(), nil)
		p.warm(c, "GET "+key, "v")
		before := p.Status().Hits
		equal(t, "go-redis's value", goRedis.Get(ctx, key).Val(), "v")
		equal(t, "the hits", p.Status().Hits, before+1)
		clientSideCacheFollows(t, rue, c, key)
	}
}

func TestCommandsFollowAMovingSlotInOrder(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag, from, to := cluster.Tag(0), cluster.Primaries[0], cluster.Primaries[1]
	a, b, absent := tag+"a", tag+"b", tag+"absent"
	c := p.dial("MSET " + a + " 1 " + b + " 1")
	p.warm(c, "GET "+a, "1")
	c.Want("GET "+absent, "nil")
	migration := redistest.BeginMigration(hashslot.Of([]byte(tag)), from, to)
	migration.MoveKey()
	c.Send("INCR "+a, "GET "+a, "INCR "+b, "GET "+b, "MULTI", "SET "+tag+"new v", "EXEC")
	c.Expect("2", "2", "2", "2", "OK", "QUEUED", "[OK]")
	c.Send("MSET "+a+" 5 "+b+" 5", "INCR "+a, "INCR "+b) // the first is told to try again
	c.ExpectSilence()
	migration.Finish()
	c.Expect("OK", "6", "6")
	p.warm(c, "MGET "+a+" "+b, "[6 6]")

	// Moved back behind the proxy's back, with an absence that has been read.
	c.Want("GET "+absent, "nil")
	redistest.BeginMigration(hashslot.Of([]byte(tag)), to, from).Finish()
	equal(t, "SET's reply", from.Do("SET", absent, "v").String(), "OK")
	c.Want("GET "+absent, "v")
}

func TestNoCommandOvertakesARedirectedOneInItsSlot(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag, from, to := cluster.Tag(0), cluster.Primaries[0], cluster.Primaries[1]
	stays, moved := tag+"stays", tag+"moved"
	writer, reader := p.dial("SET "+stays+" old"), p.dial("GET "+stays)
	redistest.BeginMigration(hashslot.Of([]byte(tag)), from, to)
	to.Do("CLIENT", "PAUSE", "10000", "WRITE")
	writer.Send("SET "+moved+" 1", "DEL "+stays)
	reader.Send("SET "+moved+" 2", "GET "+stays)
	awaitBlocked(t, to, "1")
	reader.ExpectSilence()
	equal(t, "the key that the later write deletes", from.Do("GETSET", stays, "new").String(), "old")
	to.Do("CLIENT", "UNPAUSE")
	reader.Expect("OK")
	if got := reader.Next().String(); got == "old" {
		t.Fatal("the read overtook the write")
	}
}

func clusterRound(t *testing.T, cluster *redistest.Cluster, a *nearside) *round {
	t.Helper()
	// Its first address is dead, so it finds the Cluster through the seed.
	b := startProxy(t, upstreamAt(redistest.Loopback(redistest.FreePort()), "seeds: ['"+cluster.Primaries[1].Addr+"']"), cacheWith())
	t.Cleanup(func() {
		if s := a.Status(); s.Hits == 0 || s.Topology != "cluster" {
			t.Errorf("%d hits on a topology that is %s", s.Hits, s.Topology)
		}
	})
	return &round{t: t, a: a.addr, b: b.addr, tags: []string{cluster.Tag(0)}, cluster: true}
}

func TestTheContractHoldsThroughAResharding(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	r := clusterRound(t, cluster, p)
	r.run(func() {
		for i := range 3 {
			r.advance(20)
			migration := redistest.BeginMigration(hashslot.Of([]byte(r.tags[0])), cluster.Primaries[i], cluster.Primaries[(i+1)%3])
			for migration.MoveKey() {
				p.dial("PING").Close() // which gives the load a moment
			}
			migration.Finish()
		}
		r.advance(20)
	})
}

func TestTheContractHoldsThroughAForcedFailover(t *testing.T) {
	cluster, p := setUpCluster(t, true)
	r := clusterRound(t, cluster, p)
	r.run(func() {
		r.advance(20)
		cluster.Replicas[0].Do("CLUSTER", "FAILOVER")
		eventually(t, "the replica has taken over", func() bool { return cluster.Primaries[0].Do("INFO").Info("role") == "slave" })
		r.advance(20)
	})
}

func TestAKilledPrimaryAffectsItsSlotsAlone(t *testing.T) {
	cluster, p := setUpCluster(t, true)
	lost, kept := cluster.Tag(0), cluster.Tag(2)
	c := p.dial("MSET "+lost+" a "+kept+" b", "WAIT 1 0")
	p.warm(c, "GET "+lost, "a")
	p.warm(c, "GET "+kept, "b")
	unsure := p.dial("SET " + lost + "unsure v")
	r := clusterRound(t, cluster, p)
	r.run(func() {
		r.advance(20)
		r.losing(false, func() {
			cluster.Primaries[0].Kill()
			eventually(t, "the proxy misses it", func() bool { return p.logs.FilterMessage("Redis is unreachable").Len() > 0 })
			p.hit(c, "GET "+kept, "b")
			c.Send("PING", "INCR "+kept+"n")
			c.Expect("PONG", "1")
			becomes(t, c, "GET "+lost, "a")
		})
		r.advance(20)
	})
	p.warm(c, "GET "+lost, "a")
	unsure.Want("WAIT 0 0", "-ERR nearside: a node that took…")
	c.Run("WAIT 0 0")
}
