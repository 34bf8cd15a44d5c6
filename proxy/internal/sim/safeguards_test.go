package sim

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Each test here forces the race that one safeguard is for, by holding a line's bytes.

const (
	invalidation = ">2\r\n$10\r\ninvalidate\r\n"
	pong         = "+PONG\r\n"
)

func TestAWritesReplyWaitsForItsInvalidation(t *testing.T) {
	s := newScript(t)
	writer, reader := s.dial("SET k old"), s.dial()
	reader.warm("GET k", "old")
	replies := s.line().In()
	replies.Hold()
	writer.send("SET k new")
	replies.Pass(s.awaitHeld(replies, "+OK\r\n"))
	writer.expectSilence()
	replies.Release()
	writer.expect("OK")
	reader.want("GET k", "new")
}

func TestADeadlineCountsFromTheSendingOfTheFill(t *testing.T) {
	s := newScript(t)
	first, joiner := s.dial("GET other"), s.dial("PING")
	replies := s.line().In()
	replies.Hold()
	s.do("SET k v PX 400")
	first.send("GET k")
	s.awaitHeld(replies, "\r\nv\r\n")
	s.sleep(401 * time.Millisecond)
	joiner.send("GET k") // it joins a fill that is past its deadline
	joiner.expectSilence()
	replies.Release()
	first.expect("v")
	joiner.expect("nil")
}

func TestAFillIsDroppedByAFlushBetweenItsPTTLAndItsRead(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old", "GET other")
	line := s.line()
	line.Out().Hold()
	c.send("GET k")
	line.Out().Pass(s.awaitHeld(line.Out(), "PTTL\r\n$1\r\nk\r\n"))
	s.sleep(time.Millisecond)
	s.do("FLUSHALL")
	s.do("SET k new PX 20") // after the flush Redis tracks no key, so it announces nothing
	line.Out().Release()
	c.expect("new")
	line.In().Hold()
	s.sleep(21 * time.Millisecond)
	c.send("GET k")
	c.expectSilence()
	line.In().Release()
	c.expect("nil")
}

func TestAReadThatJoinsAFillSeesWhatChangedBeforeItArrived(t *testing.T) {
	s := newScript(t, "consistency: strict")
	first, joiner := s.dial("SET k old"), s.dial("PING")
	replies := s.line().In()
	replies.Hold()
	first.send("GET k")
	s.awaitHeld(replies, "old\r\n")
	filled := len(replies.Unread())
	s.do("SET k new")
	joiner.send("GET k")
	joiner.expectSilence()
	replies.Pass(filled)
	first.expect("old")
	joiner.expectSilence()
	replies.Release()
	joiner.expect("new")
}

func TestAStrictHitWaitsForABarrierSentAfterItArrived(t *testing.T) {
	s := newScript(t, "rules: [{match: k, consistency: strict}]")
	early, late := s.dial("SET k old"), s.dial()
	late.warm("GET k", "old")
	if gets := s.primary.Calls("get"); gets != 1 {
		t.Fatalf("Redis ran %d GETs", gets)
	}
	replies := s.line().In()
	replies.Hold()
	early.send("GET k")
	s.awaitHeld(replies, pong)
	early.expectSilence()
	s.do("SET k new")
	late.send("GET k")
	late.expectSilence()
	replies.Pass(s.awaitHeld(replies, invalidation) - len(invalidation))
	late.expectSilence()
	replies.Release()
	late.expect("new")
}

// staleLine returns a reader whose line has k cached as "old", and the replies of that
// line, which are being held.
func staleLine(s *script) (*conn, *world.Pipe) {
	s.t.Helper()
	reader := s.dial("SET k old")
	reader.warm("GET k", "old")
	replies := s.line().In()
	replies.Hold()
	return reader, replies
}

// awaitRenewal waits until the answer to a request of the proxy's own is held, and returns its length.
func awaitRenewal(s *script, replies *world.Pipe) int {
	s.t.Helper()
	s.awaitHeld(replies, "\r\n")
	return len(replies.Unread())
}

// readsNew checks that a read waits for the held line instead of hitting.
func readsNew(reader *conn, replies *world.Pipe) {
	reader.s.t.Helper()
	reader.send("GET k")
	reader.expectSilence()
	replies.Release()
	reader.expect("new")
}

func TestAWriteOnAnotherLineIsSeen(t *testing.T) {
	s := newScript(t)
	reader, replies := staleLine(s)
	s.dial("AUTH alice pw", "SET k new")
	readsNew(reader, replies)
}

func TestNoPartOfALostRunOfWritesIsAcknowledged(t *testing.T) {
	s := newScript(t)
	c := s.dial("GET other")
	line := s.line()
	line.In().Hold()
	c.send("SET k new", "INCR n") // the first reply has waited for no barrier on other lines
	line.In().Pass(s.awaitHeld(line.In(), "+OK\r\n"))
	c.expectSilence()
	line.Cut(0)
	line.In().Release()
	c.expectClosed()
}

func TestAWriteOnAPrivateConnectionIsSeen(t *testing.T) {
	s := newScript(t)
	reader, replies := staleLine(s)
	s.dial("WATCH w", "MULTI", "SET k new", "EXEC")
	readsNew(reader, replies)
}

func TestAMessageDoesNotArriveAheadOfItsData(t *testing.T) {
	s := newScript(t)
	subscriber := s.dial("SUBSCRIBE news")
	reader, replies := staleLine(s)
	s.do("SET k new")
	s.do("PUBLISH news k")
	subscriber.expect("[message news k]")
	readsNew(reader, replies)
}

func TestALateHeartbeatDoesNotUndoASkippedBarrier(t *testing.T) {
	s := newScript(t)
	reader, replies := staleLine(s)
	heartbeat := awaitRenewal(s, replies)
	s.dial("WATCH w", "MULTI", "SET k new", "EXEC") // whose barrier is skipped
	replies.Pass(heartbeat)
	reader.expectSilence()
	readsNew(reader, replies)
	reader.warm("GET k", "new")
}

func TestHitsEndWhenTheLeaseLapses(t *testing.T) {
	s := newScript(t, "max-staleness: 200ms")
	reader, replies := staleLine(s)
	s.do("SET k new")
	s.sleep(200 * time.Millisecond)
	readsNew(reader, replies)
}

func TestALeaseCountsFromTheSendingOfItsHeartbeat(t *testing.T) {
	s := newScript(t, "max-staleness: 200ms")
	reader, replies := staleLine(s)
	heartbeat := awaitRenewal(s, replies)
	s.do("SET k new")
	s.sleep(200 * time.Millisecond)
	replies.Pass(heartbeat)
	reader.expectSilence()
	readsNew(reader, replies)
}

func TestAnErrorDoesNotRenewTheLease(t *testing.T) {
	s := newScript(t, "max-staleness: 200ms")
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	s.primary.Busy = true
	s.sleep(201 * time.Millisecond)
	c.want("GET k", "-BUSY…")
}

func TestAReadBehindAnotherDoesNotHitWhileItsLineOwes(t *testing.T) {
	s := newScript(t)
	reader, replies := staleLine(s)
	reader.send("GET other")
	first := awaitRenewal(s, replies)
	s.dial("AUTH alice pw", "SET k new")
	reader.send("GET k")
	reader.expectSilence()
	replies.Pass(first)
	reader.expect("nil")
	reader.expectSilence()
	replies.Release()
	reader.expect("new")
}

func TestMGETsNullForAListIsNotGETs(t *testing.T) {
	s := newScript(t)
	c := s.dial("RPUSH q job", "SET k v", "MGET q k")
	c.warm("GET k", "v")
	c.want("GET q", "-WRONGTYPE…")
}

func TestAWriteThatIsLostWithAPrivateConnectionIsNotSentAgain(t *testing.T) {
	s := newScript(t)
	c := s.dial("RPUSH q a b c", "BLPOP q 0")
	c.send("BLPOP q 0")
	s.within(patience, func() bool { return s.primary.Calls("blpop") == 2 })
	for _, conn := range s.upstreams() {
		conn.In().Hold()
		conn.Cut(0)
		conn.In().Release()
	}
	c.expectClosed()
}

func TestASWAPDBThroughTheProxyIsSeenAtOnce(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	c.want("SWAPDB 0 1", "OK")
	c.want("GET k", "nil")
}

func TestNoHitIsBehindASWAPDBWhoseReplyIsLate(t *testing.T) {
	for name, swap := range map[string]struct{ before, last string }{
		"on a line":                {"GET other", "SWAPDB 0 1"},
		"on a private connection":  {"WATCH other", "SWAPDB 0 1"},
		"in a private transaction": {"WATCH other; MULTI; SWAPDB 0 1", "EXEC"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			reader := s.dial("SET k old", "SET j old")
			reader.warm("GET k", "old")
			readersLine := s.line()
			swapper := s.dial(append([]string{"SELECT 1"}, strings.Split(swap.before, "; ")...)...)
			others := slices.DeleteFunc(s.upstreams(), func(c *world.Conn) bool { return c == readersLine })
			for _, c := range others {
				c.In().Hold()
			}
			swapper.send(swap.last)
			s.sleep(time.Millisecond)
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
	s := newScript(t)
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	s.do("SWAPDB 0 1")
	s.sleep(2 * time.Second)
	c.want("GET k", "nil")
}

func TestAnACLChangeThroughTheProxyAppliesAtOnce(t *testing.T) {
	s := newScript(t)
	admin, bob := s.dial("SET k v"), s.dial("AUTH bob pw")
	bob.warm("GET k", "v")
	admin.want("ACL SETUSER bob -get", "OK")
	bob.want("GET k", "-NOPERM…")
}

func TestAnOutsideACLChangeIsNoticed(t *testing.T) {
	s := newScript(t)
	bob := s.dial("AUTH bob pw", "SET k v")
	bob.warm("GET k", "v")
	s.do("ACL SETUSER bob -get")
	s.sleep(2 * time.Second)
	bob.want("GET k", "-NOPERM…")
}

func TestATimedEntryEndsWithMaxStaleness(t *testing.T) {
	s := newScript(t, "consistency: timed", "max-staleness: 200ms")
	c := s.dial("SET k old")
	c.warm("GET k", "old")
	s.do("SET k new")
	s.sleep(200 * time.Millisecond)
	c.want("GET k", "new")
}

func TestStaleIfErrorServesOnlyWhatItMay(t *testing.T) {
	s := newScript(t, "max-staleness: 200ms", "stale-if-error: 2s", "rules: [{match: strict, consistency: strict}]")
	c, writer := s.dial("MSET k v written v strict v"), s.dial("PING")
	for _, key := range []string{"k", "written", "strict"} {
		c.warm("GET "+key, "v")
	}
	s.killRedis()
	writer.want("SET written new", "-ERR nearside…")
	c.want("GET k", "v")
	c.want("GET written", "-ERR nearside…")
	c.want("GET strict", "-ERR nearside…")
	s.sleep(time.Second)
	c.want("GET k", "-ERR nearside…")
}

// unfinishedBatch passes a batch's replies on up to an invalidation, and holds the token behind it.
func unfinishedBatch(s *script, c *conn, read, upTo, write string) *world.Pipe {
	s.t.Helper()
	line := s.line()
	line.Out().Hold()
	line.In().Hold()
	c.send(read)
	line.Out().Pass(s.awaitHeld(line.Out(), upTo))
	s.sleep(time.Millisecond)
	s.do(write)
	line.In().Pass(s.awaitHeld(line.In(), invalidation+"*1\r\n$1\r\nk\r\n"))
	s.sleep(time.Millisecond)
	line.Out().Release()
	return line.In()
}

func TestAnInvalidationInAnUnfinishedBatchEndsItsHits(t *testing.T) {
	s := newScript(t)
	reader := s.dial("SET k old")
	reader.warm("GET k", "old")
	readsNew(reader, unfinishedBatch(s, s.dial("PING"), "GET other", "GET\r\n$5\r\nother\r\n", "SET k new"))
}

func TestAnInvalidationInAnUnfinishedBatchDropsTheFillAheadOfIt(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old", "GET other")
	unfinishedBatch(s, c, "GET k", "GET\r\n$1\r\nk\r\n", "SET k new").Release()
	c.expect("old")
	c.want("GET k", "new")
}

// A flag in database 1 is refreshed for nobody, after its data in database 0 has changed.
func TestAHitOnARefreshedEntryOrdersTheOtherLines(t *testing.T) {
	for name, wait := range map[string]time.Duration{"while its fill is held": time.Millisecond, "later": 200 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			reader := s.dial("SET k old", "GET k")
			replies := s.line().In()
			flags := s.dial("SELECT 1", "SET flag old")
			for range 3 {
				flags.warm("GET flag", "old")
			}
			s.sleep(300 * time.Millisecond)
			reader.warm("GET k", "old")
			replies.Hold()
			s.do("SET k new")
			newCast(s, s.direct).play("out: SELECT 1 | out: SET flag new")
			s.sleep(wait)
			flags.warm("GET flag", "new")
			readsNew(reader, replies)
		})
	}
}

func TestAReadOnTheLineDoesNotOvertakeAPrivateWrite(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k old", "ROLE")
	c.warm("GET k", "old")
	line := s.line()
	others := slices.DeleteFunc(s.upstreams(), func(c *world.Conn) bool { return c == line })
	for _, conn := range others {
		conn.Out().Hold()
	}
	c.send("ROLE", "SET k new") // which go on one connection
	s.sleep(time.Millisecond)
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
