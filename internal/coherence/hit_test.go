package coherence

import (
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
)

var (
	strictKeys = config.Rule{Match: "strict:*", Consistency: config.Strict}
	timedKeys  = config.Rule{Match: "timed:*", Consistency: config.Timed}
)

func TestAReadHitsFromItsFillUntilItsInvalidation(t *testing.T) {
	c := newConn(t)
	c.wantMiss("GET a")
	c.cache("a", "1")
	c.cache("b", "2")
	c.fill("STRLEN a", noTTL, integer(1))
	c.wantHit("GET a", bulk("1"))
	c.wantHit("STRLEN a", integer(1))

	c.invalidate("a")
	c.wantMiss("GET a")
	c.wantMiss("STRLEN a")
	c.wantHit("GET b", bulk("2"))

	c.flush()
	c.wantMiss("GET b")
}

func TestAReplyAnswersOnlyTheSameArguments(t *testing.T) {
	c := newConn(t)
	c.fill("LRANGE list 1 12", noTTL, array(bulk("x")))
	c.wantHit("lrange list 1 12", array(bulk("x")))
	c.wantMiss("LRANGE list 11 2")
}

func TestConnectionsShareNoEntries(t *testing.T) {
	redis := newProxy(t).standalone()
	alice := redis.connect()
	bob := redis.connect()
	alice.cache("a", "1")
	bob.wantMiss("GET a")
}

func TestAHitAllocatesNothing(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.cache("b", "2")
	c.fill("EXISTS a b", noTTL, noTTL, integer(2))
	out := make([]byte, 0, 100)
	for _, request := range []string{"GET a", "MGET a b", "EXISTS a b", "TTL a"} {
		read := c.plan(request)
		allocs := testing.AllocsPerRun(10, func() {
			c.Plan(read, read.Spec, read.Args, &c.cfg)
			if _, _, hit := c.Hit(out, read, AtOnce, c.now); !hit {
				t.Errorf("%s misses", request)
			}
		})
		if allocs != 0 {
			t.Errorf("%s allocates %v times", request, allocs)
		}
	}
}

func TestHitsEndWithTheLeaseAndReturnWithABarrier(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.wait(maxStaleness - 1)
	c.wantHit("GET a", bulk("1"))
	c.wait(1)
	c.wantMiss("GET a")
	c.wantWait("GET a", AfterBarrier)
	c.ping()
	c.wantHit("GET a", bulk("1"))
}

func TestTheLeaseCountsFromWhenARequestWasSent(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	sent := c.now
	c.wait(maxStaleness)
	c.Answered(sent, c.state.Sequence())
	c.wantMiss("GET a")
}

func TestAStrictReadHitsOnlyAfterABarrierOfItsOwn(t *testing.T) {
	c := newConn(t, strictKeys)
	c.cache("strict:a", "1")
	c.cache("b", "2")
	c.wantMiss("GET strict:a")
	c.wantMiss("MGET b strict:a")
	c.wantWait("GET strict:a", AfterBarrier)
	c.wantIn(AfterBarrier, "GET strict:a", bulk("1"))
}

func TestAClosedConnectionServesNoHit(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.KeepStale()
	c.wantMiss("GET a")
	c.wantNoWait("GET a")
}

func TestHitsEndWhenThePollForSWAPDBGoesUnanswered(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.wait(PollLife - 1)
	c.ping()
	c.wantHit("GET a", bulk("1"))
	c.wait(1)
	c.wantMiss("GET a")
	c.wantNoWait("GET a")
	c.poll()
	c.wantHit("GET a", bulk("1"))
}

func TestHitsEndWhenTheGrantsCannotBeCheckedAnyMore(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.Grants.Until = c.now
	c.wantMiss("GET a")
	c.poll()
	c.wantHit("GET a", bulk("1"))
	c.Grants.Failed = true
	c.wantMiss("GET a")
}

func TestAClusterNodeServesHitsOnlyWhileItsSlotsAreConfirmed(t *testing.T) {
	c := newProxy(t).newClusterNode().connect()
	c.cache("a", "1")
	c.wantMiss("GET a")
	c.state.ConfirmSlots(c.now)
	c.wantHit("GET a", bulk("1"))
	c.wait(maxStaleness)
	c.ping()
	c.wantMiss("GET a")
	c.state.ConfirmSlots(c.now)
	c.wantHit("GET a", bulk("1"))
	c.state.ConfirmSlots(0)
	c.wantMiss("GET a")
}

func TestATimedEntryNeedsNoTrackingAndLivesForMaxStaleness(t *testing.T) {
	c := newConn(t, timedKeys)
	c.Tracking = false
	c.TracksReads = false
	c.wantForwarded("GET a", status.ReasonNoTracking)
	c.wantForwarded("MGET timed:a a", status.ReasonNoTracking)
	c.cache("timed:a", "1")
	c.orderReads()
	c.wait(maxStaleness - 1)
	c.wantHit("GET timed:a", bulk("1"))
	c.runFor(1)
	c.wantMiss("GET timed:a")
}

func TestNothingThatAnUnannouncedWriteMayChangeHitsWhileItIsInFlight(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.cache("b", "2")

	first := c.state.BeginWrite(effectsOf("BITFIELD a OVERFLOW FAIL INCRBY u8 0 300"))
	second := c.state.BeginWrite(effectsOf("BITFIELD a OVERFLOW FAIL INCRBY u8 0 300"))
	c.wantHit("GET b", bulk("2"))
	first.End()
	first.End()
	c.wantMiss("GET a")
	second.End()
	c.wantHit("GET a", bulk("1"))

	swap := c.state.BeginWrite(effectsOf("SWAPDB 0 1"))
	c.wantMiss("GET b")
	c.applyWrite("SWAPDB 0 1")
	swap.End()
	c.wantMiss("GET b")
	c.cache("b", "3")
	c.wantHit("GET b", bulk("3"))
}

func TestAWriteThatTheProxyAppliesDropsItsKeysOnEveryConnection(t *testing.T) {
	redis := newProxy(t, timedKeys).standalone()
	redis.connect()
	c := redis.connect()
	c.cache("timed:a", "1")
	c.cache("timed:b", "2")
	redis.applyWrite("SET timed:a 3")
	c.wantMiss("GET timed:a")
	c.wantHit("GET timed:b", bulk("2"))
	redis.applyWrite("EVAL script 0") // which may write any key
	c.wantMiss("GET timed:b")
}

func TestAWithheldKeyHitsOnlyOnceItIsReleased(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.cache("b", "2")
	withheld := c.Withhold([]localcache.Key{keyOf("a")})
	c.wantMiss("GET a")
	c.wantMiss("MGET b a")
	c.wantHit("GET b", bulk("2"))
	withheld.Released()
	c.wantHit("GET a", bulk("1"))
}

func TestAReadThatMayNotBeCachedIsForwardedWithItsReason(t *testing.T) {
	c := newConn(t, config.Rule{Match: "lock:*", Mode: config.ModeBypass})
	c.wantForwarded("SRANDMEMBER a", status.ReasonCommand)
	c.wantForwarded("GET a b", status.ReasonCommand)
	c.wantForwarded("GET "+strings.Repeat("k", MaxKeyName+1), status.ReasonCommand)
	c.wantForwarded("HGET h "+strings.Repeat("f", maxVariant), status.ReasonCommand)
	c.wantForwarded("EXISTS"+strings.Repeat(" k", maxManyKeys+1), status.ReasonCommand)
	c.wantForwarded("GET lock:a", status.ReasonRule)
	c.wantForwarded("MGET lock:a b", status.ReasonRule)
	c.Grants.NoFills = true
	c.wantForwarded("GET a", status.ReasonNoTracking)
	c.proxy.store.Paused = true
	c.wantForwarded("GET a", status.ReasonBypass)
}

func TestAReplyIsDerivedOnlyForAUserWhoMayRunBothCommands(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.cache("b", "2")
	c.wantHit("MGET a b", array(bulk("1"), bulk("2")))
	c.wantHit("TTL a", noTTL)
	c.Grants.Gets = false
	c.Grants.TTL = false
	c.wantMiss("MGET a b")
	c.wantMiss("MGET a")
	c.wantForwarded("TTL a", status.ReasonCommand)
}

func TestAnUnknownServerCachesOnlyWhatHasGivenUpOrder(t *testing.T) {
	strictUnordered := config.Rule{Match: "strict:*", Consistency: config.Strict, Order: config.OrderNone}
	c := newConn(t, strictUnordered, config.Rule{Match: "loose:*", Order: config.OrderNone})
	c.Server.Ordered = false
	c.wantForwarded("GET a", status.ReasonNoTracking)
	c.wantForwarded("GET strict:a", status.ReasonNoTracking)
	c.wantForwarded("HGET loose:h f", status.ReasonNoTracking)
	c.cache("loose:a", "1")
	c.wantHit("GET loose:a", bulk("1"))
}

func TestOnlyAnEntryThatMaxAgeWillSoonEndIsAgeing(t *testing.T) {
	c := newConn(t)
	soon := c.now + time.Second
	for _, tc := range []struct {
		request string
		life    localcache.Life
		want    bool
	}{
		{"GET a", localcache.Life{Deadline: soon}, true},
		{"GET a", localcache.Life{Deadline: c.now + maxAge/2}, false},
		{"GET a", localcache.Life{Deadline: soon, Expiry: soon}, false},
		{"HGET h f", localcache.Life{Deadline: soon}, false},
	} {
		if got := c.plan(tc.request).Ageing(tc.life, c.now); got != tc.want {
			t.Errorf("%s with %+v is ageing: %v", tc.request, tc.life, got)
		}
	}
}
