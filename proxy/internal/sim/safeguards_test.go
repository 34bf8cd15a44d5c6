package sim

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Each test here forces the race that one safeguard is for, by holding a shared connection's bytes.

const (
	invalidation = ">2\r\n$10\r\ninvalidate\r\n"
	pong         = "+PONG\r\n"
)

func TestAWritesReplyWaitsForItsInvalidation(t *testing.T) {
	f := newFixture(t)
	writer := f.dial("SET k old")
	reader := f.dial()
	reader.warm("GET k", "old")
	replies := f.sharedConn().In()
	replies.Hold()
	writer.send("SET k new")
	replies.Pass(f.awaitHeld(replies, "+OK\r\n"))
	writer.expectSilence()
	replies.Release()
	writer.expect("OK")
	reader.want("GET k", "new")
}

func TestADeadlineCountsFromTheSendingOfTheFill(t *testing.T) {
	f := newFixture(t)
	first := f.dial("GET other")
	joiner := f.dial("PING")
	replies := f.sharedConn().In()
	replies.Hold()
	f.runCommand("SET k v PX 400")
	first.send("GET k")
	f.awaitHeld(replies, "\r\nv\r\n")
	f.sleep(401 * time.Millisecond)
	joiner.send("GET k") // it joins a fill that is past its deadline
	joiner.expectSilence()
	replies.Release()
	first.expect("v")
	joiner.expect("nil")
}

func TestAFillIsDroppedByAFlushBetweenItsPTTLAndItsRead(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old", "GET other")
	shared := f.sharedConn()
	shared.Out().Hold()
	c.send("GET k")
	shared.Out().Pass(f.awaitHeld(shared.Out(), "PTTL\r\n$1\r\nk\r\n"))
	f.sleep(time.Millisecond)
	f.runCommand("FLUSHALL")
	f.runCommand("SET k new PX 20") // after the flush Redis tracks no key, so it announces nothing
	shared.Out().Release()
	c.expect("new")
	shared.In().Hold()
	f.sleep(21 * time.Millisecond)
	c.send("GET k")
	c.expectSilence()
	shared.In().Release()
	c.expect("nil")
}

func TestAReadThatJoinsAFillSeesWhatChangedBeforeItArrived(t *testing.T) {
	f := newFixture(t, "consistency: strict")
	first := f.dial("SET k old")
	joiner := f.dial("PING")
	replies := f.sharedConn().In()
	replies.Hold()
	first.send("GET k")
	f.awaitHeld(replies, "old\r\n")
	filled := len(replies.Unread())
	f.runCommand("SET k new")
	joiner.send("GET k")
	joiner.expectSilence()
	replies.Pass(filled)
	first.expect("old")
	joiner.expectSilence()
	replies.Release()
	joiner.expect("new")
}

func TestAStrictHitWaitsForABarrierSentAfterItArrived(t *testing.T) {
	f := newFixture(t, "rules: [{match: k, consistency: strict}]")
	early := f.dial("SET k old")
	late := f.dial()
	late.warm("GET k", "old")
	if gets := f.primary.Calls("get"); gets != 1 {
		t.Fatalf("Redis ran %d GETs", gets)
	}
	replies := f.sharedConn().In()
	replies.Hold()
	early.send("GET k")
	f.awaitHeld(replies, pong)
	early.expectSilence()
	f.runCommand("SET k new")
	late.send("GET k")
	late.expectSilence()
	replies.Pass(f.awaitHeld(replies, invalidation) - len(invalidation))
	late.expectSilence()
	replies.Release()
	late.expect("new")
}

// cacheAndHold returns a reader whose shared connection has k cached as "old", and the replies of that
// connection, which are being held.
func cacheAndHold(f *fixture) (*testClient, *world.Pipe) {
	f.t.Helper()
	reader := f.dial("SET k old")
	reader.warm("GET k", "old")
	replies := f.sharedConn().In()
	replies.Hold()
	return reader, replies
}

// awaitRenewal waits until the answer to a request of the proxy's own is held, and returns its length.
func awaitRenewal(f *fixture, replies *world.Pipe) int {
	f.t.Helper()
	f.awaitHeld(replies, "\r\n")
	return len(replies.Unread())
}

// wantNewAfterRelease checks that a read of k does not hit, but waits for the held replies.
func wantNewAfterRelease(reader *testClient, replies *world.Pipe) {
	reader.fixture.t.Helper()
	reader.send("GET k")
	reader.expectSilence()
	replies.Release()
	reader.expect("new")
}

func TestAWriteOnAnotherSharedConnectionIsSeen(t *testing.T) {
	f := newFixture(t)
	reader, replies := cacheAndHold(f)
	f.dial("AUTH alice pw", "SET k new")
	wantNewAfterRelease(reader, replies)
}

func TestNoPartOfALostRunOfWritesIsAcknowledged(t *testing.T) {
	f := newFixture(t)
	c := f.dial("GET other")
	shared := f.sharedConn()
	shared.In().Hold()
	c.send("SET k new", "INCR n") // the first reply has waited for no barrier on other shared connections
	shared.In().Pass(f.awaitHeld(shared.In(), "+OK\r\n"))
	c.expectSilence()
	shared.Cut(0)
	shared.In().Release()
	c.expectClosed()
}

func TestAWriteOnADedicatedConnectionIsSeen(t *testing.T) {
	f := newFixture(t)
	reader, replies := cacheAndHold(f)
	f.dial("WATCH w", "MULTI", "SET k new", "EXEC")
	wantNewAfterRelease(reader, replies)
}

func TestAMessageDoesNotArriveAheadOfItsData(t *testing.T) {
	f := newFixture(t)
	subscriber := f.dial("SUBSCRIBE news")
	reader, replies := cacheAndHold(f)
	f.runCommand("SET k new")
	f.runCommand("PUBLISH news k")
	subscriber.expect("[message news k]")
	wantNewAfterRelease(reader, replies)
}

func TestALateHeartbeatDoesNotUndoASkippedBarrier(t *testing.T) {
	f := newFixture(t)
	reader, replies := cacheAndHold(f)
	heartbeat := awaitRenewal(f, replies)
	f.dial("WATCH w", "MULTI", "SET k new", "EXEC") // whose barrier is skipped
	replies.Pass(heartbeat)
	reader.expectSilence()
	wantNewAfterRelease(reader, replies)
	reader.warm("GET k", "new")
}

func TestHitsEndWhenTheLeaseLapses(t *testing.T) {
	f := newFixture(t, "max-staleness: 200ms")
	reader, replies := cacheAndHold(f)
	f.runCommand("SET k new")
	f.sleep(200 * time.Millisecond)
	wantNewAfterRelease(reader, replies)
}

func TestALeaseCountsFromTheSendingOfItsHeartbeat(t *testing.T) {
	f := newFixture(t, "max-staleness: 200ms")
	reader, replies := cacheAndHold(f)
	heartbeat := awaitRenewal(f, replies)
	f.runCommand("SET k new")
	f.sleep(200 * time.Millisecond)
	replies.Pass(heartbeat)
	reader.expectSilence()
	wantNewAfterRelease(reader, replies)
}

func TestAnErrorDoesNotRenewTheLease(t *testing.T) {
	f := newFixture(t, "max-staleness: 200ms")
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	f.primary.Busy = true
	f.sleep(201 * time.Millisecond)
	c.want("GET k", "-BUSY…")
}

func TestAReadBehindAnotherDoesNotHitWhileItsConnectionIsBehind(t *testing.T) {
	f := newFixture(t)
	reader, replies := cacheAndHold(f)
	reader.send("GET other")
	first := awaitRenewal(f, replies)
	f.dial("AUTH alice pw", "SET k new")
	reader.send("GET k")
	reader.expectSilence()
	replies.Pass(first)
	reader.expect("nil")
	reader.expectSilence()
	replies.Release()
	reader.expect("new")
}

func TestMGETsNullForAListIsNotGETs(t *testing.T) {
	f := newFixture(t)
	c := f.dial("RPUSH q job", "SET k v", "MGET q k")
	c.warm("GET k", "v")
	c.want("GET q", "-WRONGTYPE…")
}

func TestAWriteThatIsLostWithADedicatedConnectionIsNotSentAgain(t *testing.T) {
	f := newFixture(t)
	c := f.dial("RPUSH q a b c", "BLPOP q 0")
	c.send("BLPOP q 0")
	f.within(replyTimeout, func() bool { return f.primary.Calls("blpop") == 2 })
	for _, conn := range f.redisConns() {
		conn.In().Hold()
		conn.Cut(0)
		conn.In().Release()
	}
	c.expectClosed()
}

// Under order: none the reply is not held, so no poll can notice the swap first.
func TestASWAPDBThroughTheProxyIsSeenAtOnce(t *testing.T) {
	for _, order := range []string{"all", "none"} {
		f := newFixture(t, "order: "+order)
		c := f.dial("SET k v")
		c.warm("GET k", "v")
		c.want("SWAPDB 0 1", "OK")
		c.want("GET k", "nil")
	}
}

func TestNoHitIsBehindASWAPDBWhoseReplyIsLate(t *testing.T) {
	for name, swap := range map[string]struct{ before, last string }{
		"on a shared connection":     {"GET other", "SWAPDB 0 1"},
		"on a dedicated connection":  {"WATCH other", "SWAPDB 0 1"},
		"in a dedicated transaction": {"WATCH other; MULTI; SWAPDB 0 1", "EXEC"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			reader := f.dial("SET k old", "SET j old")
			reader.warm("GET k", "old")
			readersConn := f.sharedConn()
			swapper := f.dial(append([]string{"SELECT 1"}, strings.Split(swap.before, "; ")...)...)
			others := f.redisConnsExcept(readersConn)
			for _, c := range others {
				c.In().Hold()
			}
			swapper.send(swap.last)
			f.sleep(time.Millisecond)
			reader.want("GET j", "nil")
			reader.want("GET k", "nil")
			for _, c := range others {
				c.In().Release()
			}
			swapper.next()
			reader.warm("GET k", "nil")
		})
	}
}

func TestAnOutsideSWAPDBIsNoticed(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	f.runCommand("SWAPDB 0 1")
	f.sleep(2 * time.Second)
	c.want("GET k", "nil")
}

func TestAnACLChangeThroughTheProxyAppliesAtOnce(t *testing.T) {
	f := newFixture(t)
	admin := f.dial("SET k v")
	bob := f.dial("AUTH bob pw")
	bob.warm("GET k", "v")
	admin.want("ACL SETUSER bob -get", "OK")
	bob.want("GET k", "-NOPERM…")
}

func TestAnOutsideACLChangeIsNoticed(t *testing.T) {
	f := newFixture(t)
	bob := f.dial("AUTH bob pw", "SET k v")
	bob.warm("GET k", "v")
	f.runCommand("ACL SETUSER bob -get")
	f.sleep(2 * time.Second)
	bob.want("GET k", "-NOPERM…")
}

func TestATimedEntryEndsWithMaxStaleness(t *testing.T) {
	f := newFixture(t, "consistency: timed", "max-staleness: 200ms")
	c := f.dial("SET k old")
	c.warm("GET k", "old")
	f.runCommand("SET k new")
	f.sleep(200 * time.Millisecond)
	c.want("GET k", "new")
}

func TestStaleIfErrorServesOnlyWhatItMay(t *testing.T) {
	f := newFixture(t, "max-staleness: 200ms", "stale-if-error: 2s", "rules: [{match: strict, consistency: strict}]")
	c := f.dial("MSET k v written v strict v")
	writer := f.dial("PING")
	for _, key := range []string{"k", "written", "strict"} {
		c.warm("GET "+key, "v")
	}
	f.killRedis()
	writer.want("SET written new", "-ERR nearside…")
	c.want("GET k", "v")
	c.want("GET written", "-ERR nearside…")
	c.want("GET strict", "-ERR nearside…")
	f.sleep(time.Second)
	c.want("GET k", "-ERR nearside…")
}

// unfinishedBatch passes a batch's replies on up to an invalidation, and holds the token behind it.
func unfinishedBatch(f *fixture, c *testClient, read, upTo, write string) *world.Pipe {
	f.t.Helper()
	shared := f.sharedConn()
	shared.Out().Hold()
	shared.In().Hold()
	c.send(read)
	shared.Out().Pass(f.awaitHeld(shared.Out(), upTo))
	f.sleep(time.Millisecond)
	f.runCommand(write)
	shared.In().Pass(f.awaitHeld(shared.In(), invalidation+"*1\r\n$1\r\nk\r\n"))
	f.sleep(time.Millisecond)
	shared.Out().Release()
	return shared.In()
}

func TestAnInvalidationInAnUnfinishedBatchEndsItsHits(t *testing.T) {
	f := newFixture(t)
	reader := f.dial("SET k old")
	reader.warm("GET k", "old")
	wantNewAfterRelease(reader, unfinishedBatch(f, f.dial("PING"), "GET other", "GET\r\n$5\r\nother\r\n", "SET k new"))
}

func TestAnInvalidationInAnUnfinishedBatchDropsTheFillAheadOfIt(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old", "GET other")
	unfinishedBatch(f, c, "GET k", "GET\r\n$1\r\nk\r\n", "SET k new").Release()
	c.expect("old")
	c.want("GET k", "new")
}

// A flag in database 1 is refilled with no client waiting, after its data in database 0 has changed.
func TestAHitOnARefilledEntryOrdersTheOtherSharedConnections(t *testing.T) {
	for name, wait := range map[string]time.Duration{
		"while its fill is held": time.Millisecond,
		"later":                  200 * time.Millisecond,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			reader := f.dial("SET k old", "GET k")
			replies := f.sharedConn().In()
			flags := f.dial("SELECT 1", "SET flag old")
			for range 3 {
				flags.warm("GET flag", "old")
			}
			f.sleep(300 * time.Millisecond)
			reader.warm("GET k", "old")
			replies.Hold()
			f.runCommand("SET k new")
			newClientGroup(f, f.direct).run("out: SELECT 1 | out: SET flag new")
			f.sleep(wait)
			flags.warm("GET flag", "new")
			wantNewAfterRelease(reader, replies)
		})
	}
}

func TestAReadOnTheSharedConnectionDoesNotOvertakeADedicatedWrite(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old", "ROLE")
	c.warm("GET k", "old")
	shared := f.sharedConn()
	others := f.redisConnsExcept(shared)
	for _, conn := range others {
		conn.Out().Hold()
	}
	c.send("ROLE", "SET k new") // which go on one connection
	f.sleep(time.Millisecond)
	for _, conn := range others {
		if role := bytes.Index(conn.Out().Unread(), []byte("ROLE\r\n")); role >= 0 {
			conn.Out().Pass(role + len("ROLE\r\n"))
		}
	}
	c.next()
	c.send("GET k")
	c.expectSilence()
	for _, conn := range others {
		conn.Out().Release()
	}
	c.expect("OK", "new")
}
