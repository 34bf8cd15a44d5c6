package coherence

import "testing"

func TestAReplyPutsTheOtherConnectionsBehindUntilABarrierReturns(t *testing.T) {
	redis := newProxy(t).standalone()
	reader := redis.connect()
	writer := redis.connect()
	reader.cache("data", "1")
	writer.cache("data", "1")

	redis.orderReads(writer)
	writer.wantHit("GET data", bulk("1"))
	reader.wantMiss("GET data")
	reader.wantWait("GET data", InTurn)
	reader.ping()
	reader.wantHit("GET data", bulk("1"))
}

func TestARequestThatWasSentBeforeTheReplyIsNoBarrier(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	early := c.state.Sequence()
	c.orderReads()
	c.Answered(c.now, early)
	c.wantMiss("GET a")
}

func TestAWaitingReadNeedsItsOwnBarrierAndNoLaterOne(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.orderReads()
	read := c.plan("GET a")
	read.Barrier = c.BarrierDue()
	if got := c.answer(read, InTurn); got != "" {
		t.Errorf("before its barrier it gets %q", got)
	}
	c.orderReads() // a reply that is delivered after the read has arrived
	c.Answered(c.now, read.Barrier)
	if got := c.answer(read, InTurn); got != bulk("1") {
		t.Errorf("after its barrier it gets %q", got)
	}
	c.wantMiss("GET a")
}

func TestAnExemptionCoversOnlyItsOwnReply(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.orderReads()
	c.orderReads(c)
	c.wantMiss("GET a") // it is still behind the first

	c.ping()
	c.orderReads(c)
	c.orderReads()
	c.wantMiss("GET a")
}

func TestAnExemptionCanBeWithdrawn(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	seq := c.orderReads(c)
	c.orderReads(c)
	c.wantHit("GET a", bulk("1"))
	c.FallBehind(seq)
	c.wantMiss("GET a")
	c.Answered(c.now, seq)
	c.wantHit("GET a", bulk("1"))
}

func TestATimestampShowsCatchingUpOnlyIfItIsLaterOnBothClocks(t *testing.T) {
	afterReply := Timestamp{Micros: 100, Sent: 10}
	for _, tc := range []struct {
		own, afterReply Timestamp
		want            bool
	}{
		{Timestamp{Micros: 101, Sent: 10}, afterReply, true},
		{Timestamp{Micros: 100, Sent: 11}, afterReply, false},
		{Timestamp{Micros: 101, Sent: 9}, afterReply, false}, // Redis's clock has been set back
		{Timestamp{Micros: 101, Sent: 11}, Timestamp{}, false},
	} {
		c := newConn(t)
		c.NoteTimestamp(tc.own)
		if got := c.CaughtUp(c.orderReads(c), tc.afterReply); got != tc.want {
			t.Errorf("with %+v it has caught up with %+v: %v", tc.own, tc.afterReply, got)
		}
	}
}

func TestAReplyOrdersOtherNodesUntilABarrierConfirmsTheirSlots(t *testing.T) {
	p := newProxy(t)
	a := p.clusterNode().connect()
	b := p.clusterNode().connect()
	a.cache("on-a", "1")
	b.cache("on-b", "2")

	a.orderReads(a)
	b.wantHit("GET on-b", bulk("2")) // that reply orders only its own node

	a.state.OrderOtherNodes()
	a.wantHit("GET on-a", bulk("1"))
	b.wantMiss("GET on-b")
	b.ping()
	b.wantMiss("GET on-b")
	b.NoteSlotsConfirmed()
	b.wantHit("GET on-b", bulk("2"))
}

func TestANodesOwnRepliesDoNotHideAnEarlierOneFromAnother(t *testing.T) {
	p := newProxy(t)
	a := p.clusterNode().connect()
	b := p.clusterNode().connect()
	b.cache("on-b", "2")
	a.state.OrderOtherNodes()
	b.state.OrderOtherNodes()
	b.state.OrderOtherNodes()
	b.wantMiss("GET on-b")
}

func TestTheCanaryShowsAnInvalidationThatComesAfterItsBatch(t *testing.T) {
	invalidation := func(c *conn) { c.invalidate("a") }
	otherInvalidation := func(c *conn) { c.invalidate("b") }
	reply := func(c *conn) { c.WriteAnswered(true) }
	errorReply := func(c *conn) { c.WriteAnswered(false) }
	for name, tc := range map[string]struct {
		batch   []func(*conn)
		inOrder bool
	}{
		"reply, invalidation":  {[]func(*conn){reply, invalidation}, true},
		"invalidation, reply":  {[]func(*conn){invalidation, reply}, true},
		"reply, flush":         {[]func(*conn){reply, (*conn).flush}, true},
		"error":                {[]func(*conn){errorReply}, true},
		"reply alone":          {[]func(*conn){reply}, false},
		"reply, another key's": {[]func(*conn){reply, otherInvalidation}, false},
	} {
		c := newConn(t)
		c.cache("a", "1")
		if c.StartCanary(keyOf("uncached"), c.now) || !c.StartCanary(keyOf("a"), c.now) {
			t.Fatal("the canary is not the write of the cached key")
		}
		for _, event := range tc.batch {
			event(c)
		}
		if got := c.EndBatch(); got != tc.inOrder {
			t.Errorf("%s: in order is %v", name, got)
		}
	}
}
