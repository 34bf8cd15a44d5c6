package sim

import "testing"

func TestConcurrentMissesShareOneFill(t *testing.T) {
	f := newFixture(t)
	clients := []*testClient{f.dial("SET k v"), f.dial("PING"), f.dial("PING"), f.dial("PING")}
	replies := f.sharedConn().In()
	replies.Hold()
	for _, c := range clients {
		c.send("GET k")
		c.expectSilence()
	}
	replies.Release()
	for _, c := range clients {
		c.expect("v")
	}
	if gets := f.primary.Calls("get"); gets != 1 {
		t.Fatalf("Redis ran %d GETs", gets)
	}
}

func TestAReadThatJoinsAFillSeesAWriteOnAnotherSharedConnection(t *testing.T) {
	f := newFixture(t)
	first := f.dial("SET k old")
	joiner := f.dial("PING")
	replies := f.sharedConn().In()
	replies.Hold()
	first.send("GET k")
	f.awaitHeld(replies, "old\r\n")
	filled := len(replies.Unread())
	f.dial("AUTH alice pw", "SET k new")
	joiner.send("GET k")
	joiner.expectSilence()
	replies.Pass(filled)
	first.expect("old")
	joiner.expectSilence()
	replies.Release()
	joiner.expect("new")
}
