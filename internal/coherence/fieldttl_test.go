package coherence

import (
	"slices"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/status"
)

// The replies to HKEYS and HGETALL for a hash with the fields a and b.
var (
	fieldNames = array(bulk("a"), bulk("b"))
	wholeHash  = "%2\r\n" + bulk("a") + bulk("1") + bulk("b") + bulk("2")
)

const noSuchField = noSuchKey

func newFieldTTLConn(t *testing.T) *conn {
	c := newConn(t, timedKeys)
	c.Server.FieldTTLs = true
	return c
}

// sendWholeHash takes the fill of HGETALL h as far as its second request.
func (c *conn) sendWholeHash() *sentFill {
	c.t.Helper()
	f := c.send("HGETALL h")
	f.wantPrefix("PTTL h", "HKEYS h")
	second := f.storeAfter(noTTL, fieldNames, wholeHash)
	if !slices.Equal(second, []string{"HPTTL h FIELDS 2 a b"}) {
		c.t.Fatalf("the second request is %q", second)
	}
	return f
}

func TestFieldTTLsAreAskedOnlyOfAServerThatHasThem(t *testing.T) {
	c := newConn(t)
	c.send("HGET h a").wantPrefix("PTTL h")
	c.send("HGETALL h").wantPrefix("PTTL h")
}

func TestAReadOfNamedFieldsEndsWithTheEarliest(t *testing.T) {
	c := newFieldTTLConn(t)
	values := array(bulk("1"), bulk("2"), bulk("3"), null)
	f := c.send("HMGET h a b c d")
	f.wantPrefix("PTTL h", "HPTTL h FIELDS 4 a b c d")
	f.finish(noTTL, array(pttl(time.Minute), pttl(time.Second), noTTL, noSuchField), values)
	c.runFor(time.Second - 1)
	c.wantHit("HMGET h a b c d", values)
	c.runFor(1)
	c.wantMiss("HMGET h a b c d")
}

func TestAFieldInItsLastMillisecondIsNotStored(t *testing.T) {
	c := newFieldTTLConn(t)
	c.fill("HGET h a", noTTL, array(noSuchField), bulk("1"))
	c.wantMiss("HGET h a")
	c.fill("HEXISTS h a", noTTL, array(noSuchField), integer(0))
	c.wantHit("HEXISTS h a", integer(0))
}

func TestAWholeHashIsStoredAfterItsSecondRequestAndEndsWithItsEarliestField(t *testing.T) {
	c := newFieldTTLConn(t)
	f := c.sendWholeHash()
	c.wantMiss("HGETALL h")
	c.wait(100 * time.Millisecond)
	f.resume(array(noTTL, pttl(time.Second)))
	c.runFor(900*time.Millisecond - 1)
	c.wantHit("HGETALL h", wholeHash)
	c.runFor(1)
	c.wantMiss("HGETALL h")
}

func TestAWholeHashIsNotStoredIfItChangesBeforeItsSecondReply(t *testing.T) {
	c := newFieldTTLConn(t)
	f := c.sendWholeHash()
	c.invalidate("h")
	f.resume(array(noTTL, noTTL))

	f = c.sendWholeHash()
	c.flush()
	f.resume(array(noTTL, noTTL))

	c.sendWholeHash().resume(array(noTTL, noSuchField))

	c.wantMiss("HGETALL h")
	c.wantRefused(status.ReasonChanged, 3)
}

func TestAHashIsNotStoredWithoutItsFieldTTLs(t *testing.T) {
	c := newFieldTTLConn(t)
	c.fill("HGET h a", noTTL, busy, bulk("1"))
	c.sendWholeHash().resume(busy)
	lost := c.sendWholeHash()
	lost.Resume(nil, c.now)
	lost.End()
	c.wantRefused(status.ReasonError, 3)
	if c.Occupied() {
		t.Error("an entry or a fill is left")
	}
}

func TestAnAbsentHashNeedsNoSecondRequest(t *testing.T) {
	c := newFieldTTLConn(t)
	c.fill("HKEYS h", noSuchKey, array(), array())
	c.wantHit("HKEYS h", array())
}

func TestAReadJoinsAWholeHashOnlyOnceItsSecondRequestIsOut(t *testing.T) {
	c := newFieldTTLConn(t)
	f := c.send("HGETALL h")
	if c.Joinable(c.plan("HGETALL h")) {
		t.Error("it can join during the first trip")
	}
	f.storeAfter(noTTL, fieldNames, wholeHash)
	if !c.Joinable(c.plan("HGETALL h")) {
		t.Error("it cannot join during the second trip")
	}
}

func TestHashesAreForwardedWhereAFieldCouldExpireUnseen(t *testing.T) {
	c := newFieldTTLConn(t)
	c.wantForwarded("HGETALL timed:h", status.ReasonNoTracking)
	c.Grants.NoHashes = true
	c.wantForwarded("HGET h a", status.ReasonNoTracking)
}
