package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
	"github.com/nearside/nearside/internal/resp"
)

// On a Cluster, the proxy sends a pipeline's commands for one slot inside a transaction of its own.

func setUpRelayedCluster(t *testing.T) (*redistest.Cluster, *relay.Relay, *nearside) {
	t.Helper()
	t.Parallel()
	var network *relay.Relay
	cluster := redistest.StartClusterBehind(t, func(addr string) string {
		if network == nil {
			network = startRelay(t, addr)
			return network.Addr
		}
		front, err := network.Also(addr)
		if err != nil {
			t.Fatal(err)
		}
		return front
	})
	return cluster, network, startProxy(t, upstreamAt(network.Addr), cacheWith())
}

// underTags returns so many rounds of some commands, in which # is the round's number. In each round
// they are repeated for each tag, which takes the place of @.
func underTags(rounds int, commands string, tags ...string) (pipeline []string) {
	for round := range rounds {
		for _, tag := range tags {
			text := strings.NewReplacer("#", numbered("", round), "@", tag).Replace(commands)
			pipeline = append(pipeline, strings.Split(text, "; ")...)
		}
	}
	return pipeline
}

// wantSameReplies sends a pipeline through the proxy, and to a single server for the replies to expect.
func wantSameReplies(t *testing.T, c, single *conn, pipeline []string) {
	t.Helper()
	c.Send(pipeline...)
	single.Send(pipeline...)
	for _, command := range pipeline {
		equal(t, "the reply to "+command, string(c.Next()), string(single.Next()))
	}
}

func TestPipelinesUnderHashTagsTakeAFewTrips(t *testing.T) {
	cluster, network, p := setUpRelayedCluster(t)
	tags := []string{cluster.Tag(0), cluster.Tag(1), cluster.Tag(2), "{x}", "{y}"}
	const script = "EVAL return(redis.call('INCR',KEYS[1])) 1 "
	mixed := "HSET @h# f #; EXPIRE @h# 99; HGETALL @h#; INCR @h#; ZADD @z # m#; RPUSH @l #; LPOP @none 2"
	if !redistest.AtLeast(8) { // on 8.8 a script's error may read as several replies, so no script is bundled
		mixed += "; " + script + "@n"
	}
	rows := []struct {
		name     string
		pipeline []string
	}{
		{"one tag", underTags(2000, "SET @k# v", tags[0])},
		{"larger values", underTags(2000, "SET @k# "+strings.Repeat("v", 1000), tags[0])},
		{"larger values under several tags", underTags(400, "SET @k# "+strings.Repeat("v", 1000), tags...)},
		{"interleaved tags", underTags(400, "SET @i# # GET", tags...)},
		{"a tag after another", underTags(500, "GET {#}a; SET {#}b v; INCR {#}c", "")},
		{"other commands", underTags(50, mixed, tags...)},
	}
	single := redistest.Dial(t, redistest.Start(t).Addr)
	c := p.dial(underTags(1, script+"@first", tags...)...)
	for _, protocol := range []string{"HELLO 2", "HELLO 3"} {
		c.Run(protocol, "FLUSHALL")
		single.Run(protocol, "FLUSHALL")
		for _, row := range rows {
			before := network.Trips()
			wantSameReplies(t, c, single, row.pipeline)
			atMost(t, "the number of trips for "+row.name, network.Trips()-before, len(row.pipeline)/20)
		}
	}
}

func TestACommandThatRedisWillNotQueueGetsItsOwnError(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	single := redistest.Dial(t, redistest.Start(t).Addr)
	c := p.dial()
	pipeline := underTags(5, "INCR @a; SETNX @b# v; INCR @c; INCR; GET @a; SET @d v; SET @e", cluster.Tag(1))
	for i, rules := range []string{"-setnx", "-multi", "-exec", "-discard"} {
		login := []string{fmt.Sprint("ACL SETUSER u", i, " on >pw ~* +@all ", rules), fmt.Sprint("AUTH u", i, " pw")}
		c.Run(login...)
		single.Run(login...)
		wantSameReplies(t, c, single, pipeline)
	}

	for _, full := range []*conn{c, single} {
		full.Run("CONFIG SET maxmemory 1")
	}
	wantSameReplies(t, c, single, underTags(5, "DEL @b#; SET @f# v; GET @a", cluster.Tag(1)))
}

func TestAPipelineRunsOnceWhenItsUserHasJustLostTheGrantForMULTI(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag := cluster.Tag(1)
	c := p.dial("ACL SETUSER ann on >pw ~* +@all -acl", "AUTH ann pw", "SET "+tag+"a 0")
	for i, rule := range []string{"-exec", "-multi", "-multi"} {
		cluster.Primaries[1].Do("ACL", "SETUSER", "ann", rule)
		c.Send("INCR "+tag+"a", "INCR "+tag+"b", "LPOP "+tag+"none")
		c.Expect(numbered("", i+1), numbered("", i+1), "nil")
	}
}

func TestABundleNeitherEndsAWatchNorTakesABlockedClientsJob(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag := cluster.Tag(1)
	c := p.dial("WAIT 0 0", "WATCH "+tag+"watched") // after WAIT, its writes take the connection that has the WATCH
	c.Send(underTags(3, "SET @# v", tag)...)
	c.Expect("OK", "OK", "OK")
	p.dial("SET " + tag + "watched changed")
	c.Send("MULTI", "SET "+tag+"watched v", "EXEC")
	c.Expect("OK", "QUEUED", "nil")

	worker := p.dial()
	worker.Send("BLPOP " + tag + "jobs 0")
	eventually(t, "the worker is blocked", func() bool {
		return cluster.Primaries[1].Do("INFO", "clients").Info("blocked_clients") == "1"
	})
	c = p.dial()
	c.Send("SET "+tag+"a v", "RPUSH "+tag+"jobs job", "DEL "+tag+"jobs", "SET "+tag+"b v")
	c.Expect("OK", "1", "0", "OK")
	worker.Expect("[" + tag + "jobs job]")
}

// countsInOrder pipelines writes to two keys, each of which returns what the one before it has left. Any
// that runs twice, or out of its order, changes a reply.
func countsInOrder(c *conn, tag string, rounds int) {
	var pipeline []byte
	for round := range rounds {
		for _, key := range []string{"a", "b"} {
			pipeline = append(pipeline, resp.Command("GETSET", tag+key, numbered("", round+1))...)
		}
	}
	c.Run("SET "+tag+"a 0", "SET "+tag+"b 0")
	c.SendBytes(pipeline)
	for round := range rounds {
		c.Expect(slices.Repeat([]string{numbered("", round)}, 2)...)
	}
}

func TestABundleRunsOnceWhileItsSlotMigrates(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	tag := cluster.Tag(0)
	c := p.dial()
	countsInOrder(c, tag, 50)
	migration := redistest.BeginMigration(slotOf(tag), cluster.Primaries[0], cluster.Primaries[1])
	for moved := true; moved; moved = migration.MoveKey() {
		countsInOrder(c, tag, 50)
	}
	migration.Finish()
	countsInOrder(c, tag, 50)
}

func TestABundleThatAFailoverRefusesRunsOnceOnTheNewPrimary(t *testing.T) {
	cluster, p := setUpCluster(t, true)
	tag, old := cluster.Tag(0), cluster.Primaries[0]
	c := p.dial("SET " + tag + "a 0")
	old.Do("CLIENT", "PAUSE", "60000", "WRITE")
	c.Send(underTags(200, "INCR @a; INCR @b", tag)...)
	eventually(t, "the bundle waits on the old primary", func() bool {
		return old.Do("INFO", "clients").Info("blocked_clients") != "0"
	})
	eventually(t, "the replica has caught up", func() bool { return cluster.Replicas[0].Do("DBSIZE").Int() == 1 })
	cluster.Replicas[0].Do("CLUSTER", "FAILOVER", "TAKEOVER")
	eventually(t, "the replica has taken over", func() bool { return old.Do("INFO").Info("role") == "slave" })
	old.Do("CLIENT", "UNPAUSE")
	for i := range 200 {
		c.Expect(numbered("", i+1), numbered("", i+1))
	}
}

func TestAReadWithoutKeysSeesTheWritesOfABundleThatIsSentAgain(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false, "user default on nopass ~* &* +@all -setex")
	c := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith()).dial("SET {a}0 v")
	c.Send("SET {a}1 v", "SET {a}2 v", "SETEX {a}3 99 v", "DBSIZE")
	c.Expect("OK", "OK", "-NOPERM…", "3")
}
