package coherence

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
)

func TestAnEntryEndsWithItsTTLCountedFromTheSending(t *testing.T) {
	c := newConn(t)
	f := c.send("GET a")
	f.wantPrefix("PTTL a")
	c.wait(300 * time.Millisecond)
	f.finish(pttl(500*time.Millisecond), bulk("1"))
	c.wait(200*time.Millisecond - 1)
	c.wantHit("GET a", bulk("1"))
	c.wait(1)
	c.wantMiss("GET a")
}

func TestAnEntryEndsWithMaxAge(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.runFor(maxAge - 1)
	c.wantHit("GET a", bulk("1"))
	c.runFor(1)
	c.wantMiss("GET a")
}

func TestTTLIsAnsweredOnlyFromAQuickFill(t *testing.T) {
	c := newConn(t)
	c.fill("GET quick", pttl(10*time.Second), bulk("1"))
	c.fill("GET absent", noSuchKey, null)
	slow := c.send("GET slow")
	c.wait(600 * time.Millisecond)
	slow.finish(pttl(10*time.Second), bulk("2"))

	c.wantHit("PTTL quick", integer(9400))
	c.wantHit("TTL quick", integer(9))
	c.wantHit("TTL absent", noSuchKey)
	c.wantHit("GET slow", bulk("2"))
	c.wantMiss("PTTL slow")
}

func TestAnInvalidationVoidsAFillOnlyBetweenItsReplies(t *testing.T) {
	c := newConn(t)
	f := c.send("GET a")
	c.invalidate("a") // for a change from before Redis ran the fill
	f.receive(noTTL)
	c.invalidate("other")
	f.finish(bulk("1"))
	c.wantHit("GET a", bulk("1"))

	f = c.send("GET b")
	f.receive(noTTL)
	c.invalidate("b") // the new value may have a TTL
	f.finish(bulk("2"))
	c.wantMiss("GET b")
	c.wantRefused(status.ReasonChanged, 1)
}

func TestAFlushVoidsEveryFillInFlight(t *testing.T) {
	c := newConn(t)
	f := c.send("GET a")
	c.flush()
	f.finish(noTTL, bulk("1"))
	c.wantMiss("GET a")
	c.wantRefused(status.ReasonChanged, 1)
}

func TestAWriteThatTheProxyAppliesVoidsTheFillsThatOverlapIt(t *testing.T) {
	c := newConn(t, timedKeys)
	f := c.send("GET timed:a")
	c.applyWrite("SET timed:a 2")
	f.finish(noTTL, bulk("1"))
	c.wantMiss("GET timed:a")
	c.wait(1)
	c.cache("timed:a", "2")
	c.wantHit("GET timed:a", bulk("2"))
}

func TestAnEarlyInvalidationAlsoDropsAFillThatCameAheadOfIt(t *testing.T) {
	c := newConn(t)
	f := c.send("GET a")
	c.invalidate("a")
	f.finish(noTTL, bulk("1"))
	c.InvalidateAgain([]byte("a"), c.now)
	c.wantMiss("GET a")
	if got := c.proxy.store.Counts.Invalidations; got != 1 {
		t.Errorf("it is counted %d times", got)
	}
}

func TestAReplyThatCannotBeTrustedIsNotStored(t *testing.T) {
	c := newConn(t)
	c.fill("GET a", noTTL, wrongType)
	c.fill("GET a", busy, bulk("1"))
	c.wantRefused(status.ReasonError, 2)

	c.fill("GET a", pttl(0), bulk("1"))
	c.wantRefused(status.ReasonChanged, 1)

	c.TracksReads = false
	c.cache("a", "1")
	c.wantRefused(status.ReasonNoTracking, 1)
	c.wantMiss("GET a")
}

func TestAReplyOverMaxReplySizeIsNotStored(t *testing.T) {
	c := newConn(t)
	c.cfg.MaxReplySize = int64(len(bulk("1")))
	c.cache("a", "12")
	c.fill("MGET b c", noTTL, noTTL, array(bulk("12"), bulk("1")))
	c.wantMiss("GET a")
	c.wantMiss("GET b")
	c.wantHit("GET c", bulk("1"))
	c.wantRefused(status.ReasonTooLarge, 2)
}

func TestAbsenceIsCachedExceptOnACluster(t *testing.T) {
	standalone := newConn(t)
	standalone.fill("GET a", noSuchKey, null)
	standalone.wantHit("GET a", null)

	c := newProxy(t, config.Rule{Match: "loose:*", Order: config.OrderNone}).clusterNode().connect()
	c.fill("GET a", noSuchKey, null)
	c.wantMiss("GET a")
	c.wantRefused(status.ReasonAbsent, 1)
	c.fill("GET loose:a", noSuchKey, null)
	c.wantHit("GET loose:a", null)

	c.send("GET a")
	if c.Joinable(c.plan("GET a")) {
		t.Error("a read waits for the fill of a key that was absent")
	}
}

func TestMGETFillsOnlyTheKeysThatAreNotCached(t *testing.T) {
	c := newConn(t)
	c.cache("b", "2")
	f := c.send("MGET a b c")
	f.wantPrefix("PTTL a", "PTTL c")
	f.receive(noTTL)
	c.invalidate("a")
	f.finish(noTTL, array(bulk("1"), bulk("2"), bulk("3")))
	c.wantMiss("GET a")
	c.wantHit("MGET c b", array(bulk("3"), bulk("2")))
}

func TestANullFromMGETAnswersGETOnlyForAnAbsentKey(t *testing.T) {
	c := newConn(t)
	c.fill("MGET absent list", noSuchKey, noTTL, array(null, null))
	c.wantHit("GET absent", null)
	c.wantMiss("GET list")
}

func TestAReplyOfManyKeysEndsWithAnyOfThem(t *testing.T) {
	c := newConn(t)
	c.fill("EXISTS a b a", noTTL, noTTL, noTTL, integer(3))
	c.wantHit("EXISTS a b a", integer(3))
	c.invalidate("b")
	c.wantMiss("EXISTS a b a")

	// This fill stores b again, but is too late for a. The old reply must not come back.
	c.fill("EXISTS a b a", pttl(0), noSuchKey, pttl(0), integer(2))
	c.wantMiss("EXISTS a b a")
}

func TestAReadCanJoinAFillUntilThatEnds(t *testing.T) {
	c := newConn(t)
	f := c.send("GET a")
	if !c.Joinable(c.plan("GET a")) || !c.Occupied() {
		t.Error("the fill is not in flight")
	}
	if c.Joinable(c.plan("GET b")) || c.Joinable(c.plan("STRLEN a")) {
		t.Error("another read can join it")
	}
	f.End() // its connection has closed
	if c.Joinable(c.plan("GET a")) || c.Occupied() {
		t.Error("the fill is still in flight")
	}
}

func TestARefillGivesItsEntryANewDeadline(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.runFor(maxAge - time.Second)
	old, _ := c.Inspect(keyOf("a"), c.now)
	refill := &sentFill{conn: c}
	refill.awaited = refill.BeginReplacing(c.Partition, c.plan("GET a"), encode("GET a"), old, c.now)
	refill.finish(noTTL, bulk("1"))
	c.runFor(time.Minute)
	c.wantHit("GET a", bulk("1"))
}

func TestAKeyThatKeepsChangingIsForwardedUntilItIsReadTwice(t *testing.T) {
	c := newConn(t)
	for range maxWastedFills {
		c.cache("a", "1")
		c.invalidate("a")
	}
	c.fill("GET a", bulk("1")) // with no PTTL
	c.invalidate("a")
	c.fill("GET a", bulk("2"))
	c.wantMiss("GET a")
	c.wantRefused(status.ReasonChurn, 2)
	c.cache("a", "2")
	c.wantHit("GET a", bulk("2"))
}

func TestATightTrackingBudgetAdmitsOnlyKeysThatWereFound(t *testing.T) {
	c := newConn(t)
	c.Selective = true
	c.fill("GET a", bulk("1")) // before INFO has answered

	// This table takes just over half of the budget.
	c.node.budget.Measured(tracking.Table{Keys: 25_000, Items: 25_000, MaxMemory: 128 << 20, Evicts: true})
	for range 2 {
		c.fill("GET absent", noSuchKey, null)
		c.wantMiss("GET absent")
	}
	c.cache("a", "1")
	c.wantMiss("GET a")
	c.wantRefused(status.ReasonBudget, 4)
	c.cache("a", "1")
	c.wantHit("GET a", bulk("1"))
}

func TestAComparisonDropsOnlyAnEntryThatDiffers(t *testing.T) {
	const members = "~2\r\n$1\r\na\r\n$1\r\nb\r\n"
	for _, tc := range []struct {
		name, request, stored, fromRedis string
		wrong, dropped                   bool
	}{
		{"the same", "GET a", bulk("1"), bulk("1"), false, false},
		{"a set in another order", "SMEMBERS a", members, "~2\r\n$1\r\nb\r\n$1\r\na\r\n", false, false},
		{"an error about the server", "GET a", bulk("1"), busy, false, false},
		{"another value", "GET a", bulk("1"), bulk("2"), true, true},
		{"another type", "GET a", bulk("1"), wrongType, true, true},
		{"a timed key, which may lag", "GET timed:a", bulk("1"), bulk("2"), false, true},
	} {
		c := newConn(t, timedKeys)
		c.fill(tc.request, noTTL, tc.stored)
		_, wrong := c.compare(tc.request, tc.fromRedis)
		dropped := c.answer(c.plan(tc.request), AtOnce) == ""
		if wrong != tc.wrong || dropped != tc.dropped {
			t.Errorf("%s: wrong is %v, and dropped is %v", tc.name, wrong, dropped)
		}
	}
}
