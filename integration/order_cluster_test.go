package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// Order holds across a Cluster's nodes, with no hash tag and no rule. A Cluster takes
// seconds to form, so the cases of a test share one, each with a proxy and keys of its own.

// The primaries that hold a test's data, and what tells of it: a lock, a queue or a flag.
// Subscriptions go to the first, so it holds neither.
const (
	dataNode   = 2
	signalNode = 1
)

// relayedProxy starts a proxy that reaches each primary through a relay of its own.
func relayedProxy(t *testing.T, cluster *redistest.Cluster, settings ...string) (*nearside, []*relay.Relay) {
	t.Helper()
	var networks []*relay.Relay
	var entries []string
	for _, node := range cluster.Primaries {
		network := startRelay(t, node.Addr)
		networks = append(networks, network)
		entries = append(entries, fmt.Sprintf("%q: %q", node.Addr, network.Addr))
	}
	addressMap := "address-map: {" + strings.Join(entries, ", ") + "}"
	return startProxy(t, upstreamAt(cluster.Primaries[signalNode].Addr, addressMap), cacheWith(settings...)), networks
}

// crossing is a cached key on one node, and a client that uses a key on another.
type crossing struct {
	*overtaken
	cluster *redistest.Cluster
	client  *conn
	signal  string // the client's key, which starts with "signal:"
}

func newCrossing(t *testing.T, cluster *redistest.Cluster, settings ...string) *crossing {
	t.Helper()
	for _, node := range cluster.Primaries {
		node.Do("FLUSHALL")
	}
	p, networks := relayedProxy(t, cluster, append(settings, noSelfCheck)...)
	x := &crossing{cluster: cluster, signal: cluster.Key(signalNode, "signal:")}
	x.overtaken = p.cacheOld(networks[dataNode], cluster.Key(dataNode, "data:"))
	x.client = p.dial()
	// The first write and the first script on a node may bring probes with them.
	x.run("DEL @; EVAL return(1) 1 @")
	return x
}

// run sends commands as sendAll does, with the client's key in place of "@".
func (x *crossing) run(commands string) {
	x.p.t.Helper()
	x.client.Run(strings.Split(strings.ReplaceAll(commands, "@", x.signal), "; ")...)
}

func (x *crossing) replaceData() {
	x.p.t.Helper()
	x.replace(x.cluster.Primaries[dataNode])
}

// wantOrdered checks that no hit is served from behind the commands' replies.
func (x *crossing) wantOrdered(commands string) {
	x.p.t.Helper()
	x.replaceData()
	x.run(commands)
	x.wantNew()
}

// wantImmediate checks that a hit follows the commands while the data's node is not heard.
func (x *crossing) wantImmediate(commands string) {
	x.p.t.Helper()
	x.replaceData()
	x.run(commands)
	x.p.hit(x.reader, "GET "+x.key, "old")
}

func TestADecidingReplyOrdersEveryNodeAndNoOtherDoes(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	for _, commands := range []string{
		"SET @ me NX", "SET @ me NX PX 9000", "SET @ me XX", "SET @ me GET", "SETNX @ me", "INCR @", "DEL @", "LPOP @", "SADD @ me",
		"BLPOP @ 0.01", "WATCH @", "MULTI; INCR @; EXEC", "EVAL return(1) 1 @",
	} {
		t.Run("after "+commands, func(t *testing.T) { newCrossing(t, cluster).wantOrdered(commands) })
	}
	for _, commands := range []string{
		"GET @", "HGETALL @", "SET @ v", "SET @ v EX 9", "SETEX @ 9 v", "MSET @ v", "LTRIM @ 0 9", "EXPIRE @ 9", "PUBLISH @ hello",
	} {
		t.Run("beside "+commands, func(t *testing.T) { newCrossing(t, cluster).wantImmediate(commands) })
	}
	t.Run("after a job", func(t *testing.T) {
		x := newCrossing(t, cluster)
		queue := cluster.Primaries[signalNode]
		x.client.Send("BLPOP " + x.signal + " 0")
		awaitBlocked(t, queue, "1")
		x.replaceData()
		queue.Do("RPUSH", x.signal, "job")
		x.client.Expect("[" + x.signal + " job]")
		x.wantNew()
	})
	t.Run("after a message", func(t *testing.T) {
		x := newCrossing(t, cluster)
		x.run("SUBSCRIBE @")
		x.replaceData()
		cluster.Primaries[signalNode].Do("PUBLISH", x.signal, "changed")
		x.client.Expect("[message " + x.signal + " changed]")
		x.wantNew()
	})
}

func TestOrderNodeGivesUpOrderAcrossNodesAlone(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	const lock = "SET @ me NX; INCR {@}:n"
	t.Run("for all keys", func(t *testing.T) {
		newCrossing(t, cluster, "order: node").wantImmediate(lock)
	})
	t.Run("in the rule of the key that is answered", func(t *testing.T) {
		newCrossing(t, cluster, `rules: [{match: "*signal:*", order: node}]`).wantImmediate(lock)
	})
	t.Run("in the rule of other keys", func(t *testing.T) {
		newCrossing(t, cluster, `rules: [{match: "rate:*", order: node}]`).wantOrdered(lock)
	})
	t.Run("within a node", func(t *testing.T) {
		x := newCrossing(t, cluster, "order: node")
		x.wantOrdered("WATCH " + x.key)
	})
}

// jitteryClusterProxy is jitteryProxy for a Cluster whose data lies further away than its signals.
func jitteryClusterProxy(t *testing.T, cluster *redistest.Cluster) *nearside {
	t.Helper()
	p, networks := relayedProxy(t, cluster)
	networks[dataNode].Delay(0, 3*time.Millisecond)
	return p
}

func TestWorkThatSpansNodesLosesNothingUnderContention(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	t.Run("a lock and its data", func(t *testing.T) {
		lock, counter := cluster.Key(signalNode, "lock:"), cluster.Key(dataNode, "counter:")
		proxies := []*nearside{jitteryClusterProxy(t, cluster), jitteryClusterProxy(t, cluster)}
		contend(t, proxies, counter, 200, func(w *worker) bool {
			if w.do(w.first, "SET "+lock+" me NX").String() != "OK" {
				return false
			}
			value := w.do(w.second, "GET "+counter).Int()
			w.do(w.second, numbered("SET "+counter+" ", value+1))
			w.do(w.first, "DEL "+lock)
			return true
		})
	})
	signal := cluster.Key(signalNode, "signal:")
	// announce has an outsider write rising numbers and tell of each, which a client then reads.
	announce := func(t *testing.T, p *nearside, command string, hear func()) {
		t.Helper()
		data := cluster.Key(dataNode, command+":")
		writer := redistest.Dial(t, cluster.Primaries[dataNode].Addr)
		announcer := redistest.Dial(t, cluster.Primaries[signalNode].Addr)
		reader := p.dial("SET " + data + " 0")
		for i := range 50 {
			p.warm(reader, "GET "+data, numbered("", i))
			writer.Run("INCR " + data)
			announcer.Run(command + " " + signal + " changed")
			hear()
			reader.Want("GET "+data, numbered("", i+1))
		}
	}
	t.Run("a job and its data", func(t *testing.T) {
		p := jitteryClusterProxy(t, cluster)
		c := p.dial()
		announce(t, p, "RPUSH", func() { c.Want("BLPOP "+signal+" 0", "["+signal+" changed]") })
	})
	t.Run("a message and its data", func(t *testing.T) {
		p := jitteryClusterProxy(t, cluster)
		c := p.dial("SUBSCRIBE " + signal)
		announce(t, p, "PUBLISH", func() { c.Expect("[message " + signal + " changed]") })
	})
}

// Once a slot has begun to move, an absent key is created on the new node, and the old one
// sends no invalidation.
func TestAbsenceIsNotCachedOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	from, to := cluster.Primaries[0], cluster.Primaries[1]
	for i, row := range []struct{ read, absent, write, present string }{
		{"GET @", "nil", "SET @ v", "v"},
		{"MGET @", "[nil]", "SET @ v", "[v]"},
		{"EXISTS @", "0", "SET @ v", "1"},
		{"TYPE @", "none", "SET @ v", "string"},
		{"TTL @", "-2", "SET @ v", "-1"},
		{"HGET @ f", "nil", "HSET @ f v", "v"},
		{"HGETALL @", "[]", "HSET @ f v", "[f v]"},
		{"LLEN @", "0", "RPUSH @ v", "1"},
		{"SUNION {@}:present @", "[a]", "SADD @ a", "[a]"},
	} {
		t.Run(row.read, func(t *testing.T) {
			key := cluster.Key(0, numbered("absent", i)+":")
			read := strings.ReplaceAll(row.read, "@", key)
			p := startProxy(t, upstreamAt(from.Addr), cacheWith(noSelfCheck))
			c := p.dial("SADD {"+key+"}:present a", "SET "+key+" v")
			p.warm(c, "GET "+key, "v")
			c.Run("DEL " + key) // a refill may follow, and find it absent
			for range 5 {
				p.miss(c, read, row.absent)
			}
			migration := redistest.BeginMigration(slotOf(key), from, to)
			migration.MoveKey()
			redistest.Dial(t, to.Addr).Run("ASKING", strings.ReplaceAll(row.write, "@", key))
			c.Want(read, row.present)
			migration.Finish()
		})
	}
	for _, setting := range []string{
		"order: none", "consistency: timed", `rules: [{match: "gone:*", order: none}]`, `rules: [{match: "gone:*", consistency: timed}]`,
	} {
		t.Run(setting, func(t *testing.T) {
			p := startProxy(t, upstreamAt(from.Addr), cacheWith(setting))
			p.warm(p.dial(), "GET "+cluster.Key(2, "gone:"), "nil")
		})
	}
	t.Run("a field that a present key lacks", func(t *testing.T) {
		p := startProxy(t, upstreamAt(from.Addr), cacheWith())
		key := cluster.Key(2, "hash:")
		p.warm(p.dial("HSET "+key+" f v"), "HGET "+key+" other", "nil")
	})
}

func TestHitsEndWhenANodeAnswersCLUSTERDOWN(t *testing.T) {
	t.Parallel()
	// One slot has no owner. The node serves the others until it is told to require full
	// coverage, and no slot changes hands at that moment.
	node := redistest.Start(t, "cluster-enabled yes", "cluster-require-full-coverage no")
	operator := redistest.Dial(t, node.Addr)
	takeAllSlots(t, operator)
	operator.Run("CLUSTER DELSLOTS 0")
	requireCoverage := func(t *testing.T, setting, state string) {
		t.Helper()
		operator.Run("CONFIG SET cluster-require-full-coverage " + setting)
		operator.Run("CLUSTER SETSLOT 1 STABLE") // which has the node judge its state anew
		eventually(t, "the node's state is "+state, func() bool { return operator.Do("CLUSTER", "INFO").Info("cluster_state") == state })
	}
	const key = "data"
	cacheThenFail := func(t *testing.T) *conn {
		t.Helper()
		requireCoverage(t, "no", "ok")
		p := startProxy(t, upstreamAt(node.Addr), cacheWith(noSelfCheck))
		c := p.dial("SET " + key + " v")
		p.warm(c, "GET "+key, "v")
		requireCoverage(t, "yes", "fail")
		return c
	}
	for _, command := range []string{"GET", "INCR", "WATCH"} {
		t.Run("to a client's "+command, func(t *testing.T) {
			c := cacheThenFail(t)
			c.Want(command+" other", "-CLUSTERDOWN…")
			c.Want("GET "+key, "-CLUSTERDOWN…")
		})
	}
	t.Run("to the proxy's own TOUCH", func(t *testing.T) {
		c := cacheThenFail(t)
		soon(t, 2, "the hits end", func() bool { return strings.HasPrefix(c.Do("GET", key).String(), "-CLUSTERDOWN") })
	})
}

func TestAKeyspaceSubscriberIsClosedWhenANewPrimaryAppears(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	const channel = "__keyevent@0__:set"
	key := cluster.Tag(0)
	keyspace, plain := p.dial("SUBSCRIBE "+channel), p.dial("SUBSCRIBE news")
	added := cluster.AddPrimary(t, slotOf(key))
	added.Do("CONFIG", "SET", "notify-keyspace-events", "KEA")
	keyspace.ExpectClosed()

	keyspace = p.dial("SUBSCRIBE " + channel)
	eventually(t, "the new primary serves, and has the subscriber", func() bool {
		subscribers := added.Do("PUBSUB", "NUMSUB", channel).Elements()[1].Int()
		return subscribers == 1 && added.Do("CLUSTER", "INFO").Info("cluster_state") == "ok"
	})
	p.dial("SET "+key+" v", "PUBLISH news hello")
	keyspace.Expect("[message " + channel + " " + key + "]")
	plain.Expect("[message news hello]")
}
