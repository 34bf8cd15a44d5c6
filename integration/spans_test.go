package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// Pipelined plain writes travel as one span. Each must fare as it would by itself.

func TestEachWriteOfASpanGetsItsOwnReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	for _, protocol := range []string{"HELLO 2", "HELLO 3"} {
		for _, pipeline := range [][]string{
			{"SET a 1", "SET a 2 NX", "ZINCRBY z 1.5 m", "DEL a z"},
			{"SET a x", "INCR a", "SET a 2 NX", "SET", "LPUSH a 1", "ZINCRBY z 1.5 m", "DEL a z", "GET a"},
			{"INCRBY a x", "SET a 1", "DEL a"},
		} {
			direct, c := redistest.Dial(t, server.Addr), p.dial(protocol, "INCR n")
			direct.Run(protocol)
			var want []string
			direct.Send(pipeline...)
			for range pipeline {
				want = append(want, string(direct.Next()))
			}
			c.Send(pipeline...)
			for i, command := range pipeline {
				equal(t, "the reply to "+command, string(c.Next()), want[i])
			}
		}
	}
}

func TestEachWriteOfASpanIsSeenAndCounted(t *testing.T) {
	for _, consistency := range []string{"tracked", "timed"} {
		t.Run(consistency, func(t *testing.T) {
			_, p := setUp(t, "consistency: "+consistency)
			c := p.dial("MSET a 0 b 0 c 0")
			for _, key := range []string{"a", "b", "c"} {
				p.warm(c, "GET "+key, "0")
			}
			before := p.Status().Writes
			c.Send("SET a 1", "INCR b", "DEL none c", "GET c", "GET b", "GET a")
			c.Expect("OK", "1", "1", "nil", "1", "1")
			equal(t, "the number of writes", p.Status().Writes-before, 3)
		})
	}
}

func TestASpanIsNotSentAgainWhenItsConnectionIsLost(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("SET n 0")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	c.Send("INCR n", "INCR n", "INCR n")
	awaitHeld(t, shared.Replies, ":3\r\n")
	shared.Cut()
	c.ExpectClosed()
	equal(t, "the counter", server.Do("GET", "n").Int(), 3)
}

func TestOnlyTheRedirectedWritesOfASpanAreSentAgain(t *testing.T) {
	t.Parallel()
	hidden := []string{`rename-command HELLO ""`, "user default on nopass ~* &* +@all -exists -info"}
	cluster := redistest.StartCluster(t, false, hidden...)
	p := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith())
	here, there := "INCR "+cluster.Tag(0), "INCR "+cluster.Tag(1)
	c := p.dial(here)
	equal(t, "the topology", p.Status().Topology, "standalone")
	c.Send(here, there, here, there)
	c.Expect("2", "1", "3", "2")
}
