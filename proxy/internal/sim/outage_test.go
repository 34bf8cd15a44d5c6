package sim

import (
	"bytes"
	"testing"
	"time"
)

// These are the safeguards for a Redis that is busy, frozen, gone or replaced.

const unreachable = "-ERR nearside: cannot reach Redis…"

func TestAfterBUSYTheRepliesWaitForTheTokenAsAnUnknownCommand(t *testing.T) {
	s := newScript(t)
	c := s.dial("GET other")
	line := s.line()
	s.primary.Busy = true
	line.In().Hold()
	c.send("GET k")
	s.awaitHeld(line.In(), "-BUSY")
	line.Out().Hold()
	line.In().Release()
	c.expectSilence()
	if !bytes.Contains(line.Out().Unread(), []byte("nearside:")) {
		s.fatalf("the token was not sent again")
	}
	line.Out().Release()
	c.expect("-BUSY…")
	if s.line() != line {
		s.fatalf("the line was replaced")
	}
}

func TestAFrozenRedisEndsHitsButKeepsItsLine(t *testing.T) {
	s := newScript(t, "max-staleness: 200ms")
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	s.primary.machine.Freeze(4 * time.Second)
	s.sleep(200 * time.Millisecond)
	c.send("GET k", "INCR n")
	s.sleep(3 * time.Second) // for the line to be probed
	c.expectSilence()
	c.expect("v", "1")
}

func TestLocalAnswersEndWhenRedisFallsSilent(t *testing.T) {
	s := newScript(t, "max-staleness: 200ms", "answer-locally: [handshakes, ping]")
	pinging, entering := s.dial("AUTH bob pw", "GET k"), s.dial()
	s.nodes[0].machine.Partition(400 * time.Millisecond)
	pinging.want("PING", "PONG")
	s.dial("AUTH bob pw")
	s.sleep(200 * time.Millisecond)
	pinging.send("PING")
	entering.send("AUTH bob pw")
	pinging.expectSilence()
	entering.expectSilence()
	pinging.expect("PONG")
	entering.expect("OK")
}

// moveAddress has the address lead to a new primary, and returns the old one, whose
// connections stay open.
func (s *script) moveAddress() *server {
	old := s.primary
	s.truth.NoteFailover(old.Server)
	s.install(old.Successor, redisAddress)
	return old
}

func TestAMovedAddressIsNoticedWithinFiveSeconds(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old")
	c.warm("GET k", "old")
	s.moveAddress()
	s.do("SET k new")
	s.sleep(5*time.Second + 300*time.Millisecond) // and a tick
	c.want("GET k", "new")
}

func TestAMovedAddressIsNoticedAtOnceAfterREADONLY(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old")
	s.sleep(300 * time.Millisecond)
	old := s.moveAddress()
	old.machine.Do(old.Demote)
	c.want("SET k refused", "-READONLY…")
	s.sleep(20 * time.Millisecond)
	c.want("SET k new", "OK")
}

func newStaleScript(t *testing.T) *script {
	return newScript(t, "max-staleness: 200ms", "stale-if-error: 1m")
}

// killRedis returns once the leases have lapsed.
func (s *script) killRedis() {
	s.t.Helper()
	s.primary.Stop()
	s.primary.machine.Listen(redisAddress, nil)
	s.cutOff(s.primary, 0)
	s.sleep(300 * time.Millisecond)
}

func TestALineThatOwedABarrierServesNothingStale(t *testing.T) {
	s := newStaleScript(t)
	behind, replies := staleLine(s)
	s.do("SET k new")
	ahead := s.dial("AUTH alice pw", "SET lock mine")
	ahead.warm("GET k", "new")
	s.killRedis()
	replies.Release()
	ahead.want("GET k", "new")
	behind.want("GET k", unreachable)
}

func TestNothingIsServedStaleAfterAScriptOrAFlushWasAttempted(t *testing.T) {
	for _, attempt := range []string{"EVAL return 0", "FLUSHDB", "SWAPDB 0 1"} {
		s := newStaleScript(t)
		c := s.dial("SET k v")
		c.warm("GET k", "v")
		s.killRedis()
		c.want("GET k", "v")
		c.want(attempt, unreachable)
		c.want("GET k", unreachable)
	}
}

func TestStaleHitsAreForLoginsThatRedisLastAccepted(t *testing.T) {
	s := newStaleScript(t)
	old := s.dial("AUTH bob pw", "SET k v")
	s.do("ACL SETUSER bob resetpass >new")
	s.sleep(2 * time.Second)
	s.dial().want("AUTH bob pw", "-WRONGPASS…")
	current := s.dial("AUTH bob new")
	current.warm("GET k", "v")
	old.warm("GET k", "v")
	s.killRedis()
	current.want("GET k", "v")
	old.want("GET k", unreachable)
}

func TestNothingIsServedStaleOnceTheCheckOfTheGrantsIsRefused(t *testing.T) {
	s := newStaleScript(t)
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	s.do("ACL SETUSER default -acl|getuser -get")
	s.sleep(2 * time.Second)
	s.killRedis()
	c.want("GET k", unreachable)
}

func TestALostRedisClosesTheClientsAndAPassingCutDoesNot(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v")
	s.cutOff(s.primary, 0)
	s.sleep(time.Second)
	c.want("GET k", "v")
	s.killRedis()
	c.expectClosed()
	s.dial().expectClosed()
}

func TestAPartitionIsAnOutageAndAFrozenRedisIsNot(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v")
	s.primary.machine.Freeze(10 * time.Second)
	newcomer := s.dial()
	newcomer.send("AUTH bob pw", "INCR n")
	newcomer.expect("OK", "1")
	s.nodes[0].machine.Partition(10 * time.Second)
	s.sleep(3 * time.Second)
	c.expectClosed()
	s.sleep(8 * time.Second)
	s.dial().want("GET k", "v")
}

func TestAFillIsNotKeptIfRedisRefusedToTrackIt(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old", "GET other", "TOUCH untracked")
	line := s.line()
	line.Out().Hold()
	c.send("GET k")
	change := s.awaitHeld(line.Out(), "$2\r\nON\r\n")
	s.primary.Busy = true
	line.Out().Pass(change)
	s.sleep(time.Millisecond)
	s.primary.Busy = false
	line.Out().Release()
	c.expect("old")
	s.do("SET k new")
	s.sleep(time.Millisecond)
	c.warm("GET k", "new")
}

func TestANewClientWhoseReadIsLostGetsTheErrorUnderStaleIfError(t *testing.T) {
	s := newStaleScript(t)
	s.dial("SET k v").warm("GET k", "v")
	s.primary.machine.Freeze(10 * time.Millisecond)
	c := s.dial()
	c.send("GET other")
	s.sleep(time.Millisecond)
	s.killRedis()
	c.expect(unreachable)
	c.want("GET k", "v")
}

func TestAClientOfADeposedPrimaryDoesNotStayThereThroughAnUpgrade(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old", "SUBSCRIBE news")
	old := s.moveAddress()
	old.machine.Do(old.Demote)
	n := s.nodes[0]
	s.upgrade(n, time.Millisecond)
	s.within(patience, func() bool { return !n.changing })
	s.dial("SET k new")
	c.expectClosed() // or it would hear no message again, and read old values
}

func TestAnErrorInPlaceOfAFillsValueIsNotKept(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v", "GET other")
	line := s.line()
	line.Out().Hold()
	c.send("GET k")
	line.Out().Pass(s.awaitHeld(line.Out(), "PTTL\r\n$1\r\nk\r\n"))
	s.sleep(time.Millisecond)
	s.primary.Busy = true
	line.Out().Release()
	c.expect("-BUSY…")
	s.primary.Busy = false
	s.sleep(300 * time.Millisecond)
	c.warm("GET k", "v")
}
