package sim

import (
	"testing"
	"time"
)

// On a Cluster, a client's state is on one node's connection, and its next commands may
// belong on another. Random runs found each of these.

func TestCommandsBehindUNSUBSCRIBEGoToTheirOwnNodes(t *testing.T) {
	first := keyOn(1, "k")
	second := keyOn(2, "k")
	s := newClusterScript(t)
	c := s.dial("SET "+first+" 1", "SUBSCRIBE news")
	c.send("UNSUBSCRIBE news", "SET "+second+" 2", "PUBLISH news written", "MGET "+first+" "+second)
	c.expect("[unsubscribe news 0]", "OK", "0", "[1 2]")
}

func TestATransactionBehindAWatchedOneRunsWholeOnItsOwnNode(t *testing.T) {
	watched := keyOn(1, "k")
	other := keyOn(2, "k")
	s := newClusterScript(t)
	c := s.dial("GET "+other, "WATCH "+watched, "MULTI", "SET "+watched+" 1")
	c.send("EXEC", "GET "+watched)
	s.sleep(s.Link.Delay)
	c.send("MULTI", "SET "+other+" 2", "GET "+other, "EXEC")
	c.expect("[OK]", "1", "OK", "QUEUED", "QUEUED", "[OK 2]")
}

func TestATransactionOnANodeThatIsDownEndsInCLUSTERDOWN(t *testing.T) {
	key := keyOn(1, "k")
	s := newClusterScript(t)
	c := s.dial("GET " + key)
	s.shards[1].ClusterDown = true
	c.send("MULTI", "SET "+key+" 1", "EXEC")
	c.expect("OK", "QUEUED", "-CLUSTERDOWN…")
}

func TestAClusterThatIsLostBeforeItsFirstPollGivesNoError(t *testing.T) {
	s := newClusterScript(t)
	c := s.dial("AUTH alice pw")
	s.nodes[0].machine.Partition(10 * time.Second)
	c.send("GET k")
	c.expectClosed()
}
