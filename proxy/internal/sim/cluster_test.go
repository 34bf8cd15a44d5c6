package sim

import (
	"bytes"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// On a Cluster, a client's state is on one node's connection, and its next commands may
// belong on another.

func TestCommandsBehindUNSUBSCRIBEGoToTheirOwnNodes(t *testing.T) {
	first := keyOn(1, "k")
	second := keyOn(2, "k")
	f := newClusterFixture(t)
	c := f.dial("SET "+first+" 1", "SUBSCRIBE news")
	c.send("UNSUBSCRIBE news", "SET "+second+" 2", "PUBLISH news written", "MGET "+first+" "+second)
	c.expect("[unsubscribe news 0]", "OK", "0", "[1 2]")
}

func TestATransactionBehindAWatchedOneRunsWholeOnItsOwnNode(t *testing.T) {
	watched := keyOn(1, "k")
	other := keyOn(2, "k")
	f := newClusterFixture(t)
	c := f.dial("SET "+other+" 1", "WATCH "+watched, "GET "+watched, "MULTI", "SET "+watched+" 1")
	var held []*world.Pipe
	for _, conn := range f.connsTo(f.shards[1]) {
		conn.In().Hold()
		held = append(held, conn.In())
	}
	c.send("EXEC")
	f.sleep(time.Millisecond)
	for _, pipe := range held {
		if bytes.HasPrefix(pipe.Unread(), []byte(resp.OK)) {
			pipe.Pass(len(resp.OK)) // which leaves that connection inside MULTI
		}
	}
	c.send("MULTI", "SET "+other+" 2", "GET "+other, "EXEC")
	f.sleep(time.Millisecond)
	for _, pipe := range held {
		pipe.Release()
	}
	c.expect("[OK]", "OK", "QUEUED", "QUEUED", "[OK 2]")
}

func TestATransactionOnANodeThatIsDownEndsInCLUSTERDOWN(t *testing.T) {
	key := keyOn(1, "k")
	f := newClusterFixture(t)
	c := f.dial("GET " + key)
	f.shards[1].ClusterDown = true
	c.send("MULTI", "SET "+key+" 1", "EXEC")
	c.expect("OK", "QUEUED", "-CLUSTERDOWN…")
}

func TestAClusterThatIsLostBeforeItsFirstPollGivesNoError(t *testing.T) {
	f := newClusterFixture(t)
	c := f.dial("AUTH alice pw")
	f.proxy.machine.Partition(10 * time.Second)
	c.send("GET k")
	c.expectClosed()
}
