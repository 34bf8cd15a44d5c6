package sim

import (
	"testing"
	"time"
)

// Each test here forces one of the faults of random runs at its worst moment.

func TestALateSecondReplyReachesNoOtherClient(t *testing.T) {
	for _, offence := range [][]string{{"GET twice"}, {"INFO twice"}, {"BLPOP twice 0.001"}, {"WATCH twice", "UNWATCH"}} {
		t.Run(offence[0], func(t *testing.T) {
			s := newScript(t)
			victim := s.dial("RPUSH jobs first second", "BLPOP jobs 0", "GET k")
			s.primary.AnswersTwice = isOffence
			s.primary.SecondReplyDelay = 20 * time.Millisecond
			offender := s.dialOffender(s.nodes[0])
			for _, request := range offence {
				offender.conn.Machine().Do(func() { offender.send(pipelines(request)[0][0]) })
				s.sleep(3 * time.Millisecond)
			}
			offender.conn.Machine().Do(offender.close)
			s.sleep(time.Millisecond)
			victim.want("BLPOP jobs 0", "[jobs second]")
			victim.want("GET jobs", "nil")
		})
	}
}

func TestAStopLosesNoJobWhoseReplyIsOnItsWay(t *testing.T) {
	for _, user := range []string{"alice", "bob"} { // bob may not run CLIENT UNBLOCK
		t.Run(user, func(t *testing.T) {
			s := newScript(t)
			s.truth.KeepsJobs = true
			c := s.dial("AUTH " + user + " pw")
			c.send("BLPOP jobs 0")
			s.within(patience, func() bool { return s.primary.Calls("blpop") > 0 })
			for _, conn := range s.upstreams() {
				conn.In().Stall(100 * time.Millisecond)
			}
			s.do("RPUSH jobs job")
			s.stop(s.nodes[0], time.Millisecond)
			c.expect("[jobs job]")
			c.expectClosed()
			s.within(patience, func() bool { return !s.nodes[0].changing })
			s.dial().want("LLEN jobs", "0")
		})
	}
}

func TestAnUpgradeKeepsReadersSubscribersAndWaitingPops(t *testing.T) {
	s := newScript(t)
	s.truth.FaultsUntil = 0
	reader := s.dial("AUTH alice pw", "SELECT 1", "SET k v")
	subscriber := s.dial("SUBSCRIBE news")
	popper := s.dial()
	popper.send("BLPOP jobs 0")
	reader.warm("GET k", "v")
	n := s.nodes[0]
	old := n.process
	s.upgrade(n, time.Millisecond)
	if !s.within(shutdownTimeout/2, func() bool { return !n.changing }) || !old.exited {
		s.fatalf("the old process has not gone")
	}
	s.do("PUBLISH news hello")
	s.do("RPUSH jobs job")
	subscriber.expect("[message news hello]")
	popper.expect("[jobs job]")
	reader.warm("GET k", "v")
}

func TestAFieldIsNotServedPastItsTTL(t *testing.T) {
	where := scriptSetting(nil)
	where.FieldTTLs = true
	s := newScriptIn(t, where)
	c := s.dial("HSET h brief 1 lasting 2", "HPEXPIRE h 50 FIELDS 1 brief")
	c.warm("HGET h brief", "1")
	c.warm("HGETALL h", "[brief 1 lasting 2]")
	s.sleep(52 * time.Millisecond) // nothing reclaims the field, so no invalidation comes
	c.want("HGETALL h", "[lasting 2]")
	c.want("HGET h brief", "nil")
}

func TestAFrozenProxyAppliesTheInvalidationsInItsSocketBeforeAHit(t *testing.T) {
	for seed := range uint64(8) {
		where := scriptSetting(nil)
		where.Seed = seed
		s := newScriptIn(t, where)
		c := s.dial("SET k old")
		c.warm("GET k", "old")
		s.nodes[0].machine.Freeze(10 * time.Millisecond)
		s.do("SET k new")
		s.sleep(time.Millisecond)
		c.want("GET k", "new")
	}
}

func TestATimedHashIsNotKeptUnderTheTTLsOfLaterFields(t *testing.T) {
	where := scriptSetting([]string{"consistency: timed"})
	where.FieldTTLs = true
	s := newScriptIn(t, where)
	c := s.dial("HSET h f old", "HPEXPIRE h 20 FIELDS 1 f", "GET other")
	c.send("HGETALL h")
	s.within(patience, func() bool { return s.primary.Calls("hgetall") > 0 })
	s.do("HSET h f new") // which has no TTL by the time that HPTTL could ask
	c.expect("[f old]")
	s.sleep(25 * time.Millisecond)
	c.want("HGETALL h", "[f new]")
}

// A fill that is not tracked cannot see a write between its PTTL and its read. The checker
// allows for that, and for no longer than max-staleness.
func TestATimedValueOutlivesItsTTLOnlyWithinMaxStaleness(t *testing.T) {
	s := newScript(t, "consistency: timed", "max-staleness: 200ms")
	c := s.dial("SET k old", "GET other")
	for _, conn := range s.upstreams() {
		conn.Out().Hold()
	}
	c.send("GET k")
	s.sleep(time.Millisecond)
	for _, conn := range s.upstreams() {
		if len(conn.Out().Unread()) > 0 {
			conn.Out().Pass(s.awaitHeld(conn.Out(), "PTTL\r\n$1\r\nk\r\n"))
		}
	}
	s.sleep(time.Millisecond)
	s.do("SET k new PX 20")
	for _, conn := range s.upstreams() {
		conn.Out().Release()
	}
	c.expect("new")
	s.sleep(25 * time.Millisecond)
	c.send("GET k")
	c.next()
	s.sleep(200 * time.Millisecond)
	c.want("GET k", "nil")
}
