package sim

import "testing"

func TestConcurrentMissesShareOneFetch(t *testing.T) {
	s := newScript(t)
	clients := []*conn{s.dial("SET k v"), s.dial("PING"), s.dial("PING"), s.dial("PING")}
	replies := s.line().In()
	replies.Hold()
	for _, c := range clients {
		c.send("GET k")
		c.expectSilence()
	}
	replies.Release()
	for _, c := range clients {
		c.expect("v")
	}
	if gets := s.primary.Calls("get"); gets != 1 {
		t.Fatalf("Redis ran %d GETs", gets)
	}
}

func TestAReadThatJoinsAFillSeesAWriteOnAnotherLine(t *testing.T) {
	s := newScript(t)
	first, joiner := s.dial("SET k old"), s.dial("PING")
	replies := s.line().In()
	replies.Hold()
	first.send("GET k")
	s.awaitHeld(replies, "old\r\n")
	filled := len(replies.Unread())
	s.dial("AUTH alice pw", "SET k new")
	joiner.send("GET k")
	joiner.expectSilence()
	replies.Pass(filled)
	first.expect("old")
	joiner.expectSilence()
	replies.Release()
	joiner.expect("new")
}
