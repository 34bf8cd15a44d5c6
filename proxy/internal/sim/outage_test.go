package sim

import (
	"bytes"
	"testing"
	"time"
)

// These are the safeguards for a Redis that is busy, frozen, gone or replaced.

const unreachable = "-ERR nearside: cannot reach Redis…"

func TestAfterBUSYTheRepliesWaitForTheTokenAsAnUnknownCommand(t *testing.T) {
	f := newFixture(t)
	c := f.dial("GET other")
	shared := f.sharedConn()
	f.primary.Busy = true
	shared.In().Hold()
	c.send("GET k")
	f.awaitHeld(shared.In(), "-BUSY")
	shared.Out().Hold()
	shared.In().Release()
	c.expectSilence()
	if !bytes.Contains(shared.Out().Unread(), []byte("nearside:")) {
		f.fatalf("the token was not sent again")
	}
	shared.Out().Release()
	c.expect("-BUSY…")
	if f.sharedConn() != shared {
		f.fatalf("the shared connection was replaced")
	}
}

func TestAFrozenRedisEndsHitsButKeepsItsSharedConnection(t *testing.T) {
	f := newFixture(t, "max-staleness: 200ms")
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	f.primary.machine.Freeze(4 * time.Second)
	f.sleep(200 * time.Millisecond)
	c.send("GET k", "INCR n")
	f.sleep(3 * time.Second) // for the shared connection to be probed
	c.expectSilence()
	c.expect("v", "1")
}

func TestLocalAnswersEndWhenRedisFallsSilent(t *testing.T) {
	f := newFixture(t, "max-staleness: 200ms", "answer-locally: [handshakes, ping]")
	pinging := f.dial("AUTH bob pw", "GET k")
	entering := f.dial()
	f.proxy.machine.Partition(400 * time.Millisecond)
	pinging.want("PING", "PONG")
	f.dial("AUTH bob pw")
	f.sleep(200 * time.Millisecond)
	pinging.send("PING")
	entering.send("AUTH bob pw")
	pinging.expectSilence()
	entering.expectSilence()
	pinging.expect("PONG")
	entering.expect("OK")
}

// moveAddress has the address lead to a new primary, and returns the old one, whose
// connections stay open.
func (f *fixture) moveAddress() *server {
	old := f.primary
	f.checker.NoteFailover(old.Server)
	f.replacePrimary(old.Successor, redisAddress)
	return old
}

func TestAMovedAddressIsNoticedWithinFiveSeconds(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old")
	c.warm("GET k", "old")
	f.moveAddress()
	f.runCommand("SET k new")
	f.sleep(5*time.Second + 300*time.Millisecond) // and a tick
	c.want("GET k", "new")
}

func TestAMovedAddressIsNoticedAtOnceAfterREADONLY(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old")
	f.sleep(300 * time.Millisecond)
	old := f.moveAddress()
	old.machine.Do(old.Demote)
	c.want("SET k refused", "-READONLY…")
	f.sleep(20 * time.Millisecond)
	c.want("SET k new", "OK")
}

// newStaleFixture has a proxy that serves stale values for a minute of an outage.
func newStaleFixture(t *testing.T) *fixture {
	return newFixture(t, "max-staleness: 200ms", "stale-if-error: 1m")
}

// killRedis stops Redis for good, and returns once the leases have lapsed.
func (f *fixture) killRedis() {
	f.t.Helper()
	f.primary.Stop()
	f.primary.machine.Listen(redisAddress, nil)
	f.cutConnections(f.primary, 0)
	f.sleep(300 * time.Millisecond)
}

func TestASharedConnectionThatWasBehindServesNothingStale(t *testing.T) {
	f := newStaleFixture(t)
	behind, replies := cacheAndHold(f)
	f.runCommand("SET k new")
	ahead := f.dial("AUTH alice pw", "SET lock mine")
	ahead.warm("GET k", "new")
	f.killRedis()
	replies.Release()
	ahead.want("GET k", "new")
	behind.want("GET k", unreachable)
}

func TestNothingIsServedStaleAfterAScriptOrAFlushWasAttempted(t *testing.T) {
	for _, attempt := range []string{"EVAL return 0", "FLUSHDB", "SWAPDB 0 1"} {
		f := newStaleFixture(t)
		c := f.dial("SET k v")
		c.warm("GET k", "v")
		f.killRedis()
		c.want("GET k", "v")
		c.want(attempt, unreachable)
		c.want("GET k", unreachable)
	}
}

func TestStaleHitsAreForLoginsThatRedisLastAccepted(t *testing.T) {
	f := newStaleFixture(t)
	old := f.dial("AUTH bob pw", "SET k v")
	f.runCommand("ACL SETUSER bob resetpass >new")
	f.sleep(2 * time.Second)
	f.dial().want("AUTH bob pw", "-WRONGPASS…")
	current := f.dial("AUTH bob new")
	current.warm("GET k", "v")
	old.warm("GET k", "v")
	f.killRedis()
	current.want("GET k", "v")
	old.want("GET k", unreachable)
}

func TestNothingIsServedStaleOnceTheCheckOfTheGrantsIsRefused(t *testing.T) {
	f := newStaleFixture(t)
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	f.runCommand("ACL SETUSER default -acl|getuser -get")
	f.sleep(2 * time.Second)
	f.killRedis()
	c.want("GET k", unreachable)
}

func TestALostRedisClosesTheClientsAndAPassingCutDoesNot(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	f.cutConnections(f.primary, 0)
	f.sleep(time.Second)
	c.want("GET k", "v")
	f.killRedis()
	c.expectClosed()
	f.dial().expectClosed()
}

func TestAPartitionIsAnOutageAndAFrozenRedisIsNot(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	f.primary.machine.Freeze(10 * time.Second)
	newcomer := f.dial()
	newcomer.send("AUTH bob pw", "INCR n")
	newcomer.expect("OK", "1")
	f.proxy.machine.Partition(10 * time.Second)
	f.sleep(3 * time.Second)
	c.expectClosed()
	f.sleep(8 * time.Second)
	f.dial().want("GET k", "v")
}

func TestAFillIsNotKeptIfRedisRefusedToTrackIt(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old", "GET other", "TOUCH untracked")
	shared := f.sharedConn()
	shared.Out().Hold()
	c.send("GET k")
	change := f.awaitHeld(shared.Out(), "$2\r\nON\r\n")
	f.primary.Busy = true
	shared.Out().Pass(change)
	f.sleep(time.Millisecond)
	f.primary.Busy = false
	shared.Out().Release()
	c.expect("old")
	f.runCommand("SET k new")
	f.sleep(time.Millisecond)
	c.warm("GET k", "new")
}

func TestANewClientWhoseReadIsLostGetsTheErrorUnderStaleIfError(t *testing.T) {
	f := newStaleFixture(t)
	f.dial("SET k v").warm("GET k", "v")
	f.primary.machine.Freeze(10 * time.Millisecond)
	c := f.dial()
	c.send("GET other")
	f.sleep(time.Millisecond)
	f.killRedis()
	c.expect(unreachable)
	c.want("GET k", "v")
}

func TestAClientOfAReplacedPrimaryDoesNotStayThereThroughAnUpgrade(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old", "SUBSCRIBE news")
	old := f.moveAddress()
	old.machine.Do(old.Demote)
	f.proxy.upgrade(time.Millisecond)
	f.within(replyTimeout, func() bool { return !f.proxy.replacing })
	f.dial("SET k new")
	c.expectClosed() // or it would hear no message again, and read old values
}

func TestAnErrorInPlaceOfAFillsValueIsNotKept(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v", "GET other")
	shared := f.sharedConn()
	shared.Out().Hold()
	c.send("GET k")
	shared.Out().Pass(f.awaitHeld(shared.Out(), "PTTL\r\n$1\r\nk\r\n"))
	f.sleep(time.Millisecond)
	f.primary.Busy = true
	shared.Out().Release()
	c.expect("-BUSY…")
	f.primary.Busy = false
	f.sleep(300 * time.Millisecond)
	c.warm("GET k", "v")
}
