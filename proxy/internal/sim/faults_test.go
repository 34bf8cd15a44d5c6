package sim

import (
	"testing"
	"time"
)

// Each test here forces one of the faults of random runs at its worst moment.

func TestALateSecondReplyReachesNoOtherClient(t *testing.T) {
	for _, requests := range [][]string{
		{"GET twice"}, {"INFO twice"}, {"BLPOP twice 0.001"}, {"WATCH twice", "UNWATCH"},
	} {
		t.Run(requests[0], func(t *testing.T) {
			f := newFixture(t)
			victim := f.dial("RPUSH jobs first second", "BLPOP jobs 0", "GET k")
			f.primary.AnswersTwice = isAnsweredTwice
			f.primary.SecondReplyDelay = 20 * time.Millisecond
			sender := dialUnchecked(&f.proxy.endpoint)
			for _, request := range requests {
				sender.conn.Machine().Do(func() { sender.send(parsePipelines(request)[0][0]) })
				f.sleep(3 * time.Millisecond)
			}
			sender.conn.Machine().Do(sender.close)
			f.sleep(time.Millisecond)
			victim.want("BLPOP jobs 0", "[jobs second]")
			victim.want("GET jobs", "nil")
		})
	}
}

func TestAStopLosesNoJobWhoseReplyIsOnItsWay(t *testing.T) {
	for _, user := range []string{"alice", "bob"} { // bob may not run CLIENT UNBLOCK
		t.Run(user, func(t *testing.T) {
			f := newFixture(t)
			f.checker.KeepsJobs = true
			c := f.dial("AUTH " + user + " pw")
			c.send("BLPOP jobs 0")
			f.within(replyTimeout, func() bool { return f.primary.Calls("blpop") > 0 })
			for _, conn := range f.redisConns() {
				conn.In().Stall(100 * time.Millisecond)
			}
			f.runCommand("RPUSH jobs job")
			f.proxy.restart(time.Millisecond)
			c.expect("[jobs job]")
			c.expectClosed()
			f.within(replyTimeout, func() bool { return !f.proxy.replacing })
			f.dial().want("LLEN jobs", "0")
		})
	}
}

func TestAnUpgradeKeepsReadersSubscribersAndWaitingPops(t *testing.T) {
	f := newFixture(t)
	f.checker.FaultsUntil = 0
	reader := f.dial("AUTH alice pw", "SELECT 1", "SET k v")
	subscriber := f.dial("SUBSCRIBE news")
	popper := f.dial()
	popper.send("BLPOP jobs 0")
	reader.warm("GET k", "v")
	old := f.proxy.process
	f.proxy.upgrade(time.Millisecond)
	finished := f.within(shutdownTimeout/2, func() bool { return !f.proxy.replacing })
	if !finished || !old.exited {
		f.fatalf("the old process has not gone")
	}
	f.runCommand("PUBLISH news hello")
	f.runCommand("RPUSH jobs job")
	subscriber.expect("[message news hello]")
	popper.expect("[jobs job]")
	reader.warm("GET k", "v")
}

func TestAFieldIsNotServedPastItsTTL(t *testing.T) {
	s := fixtureSetup()
	s.FieldTTLs = true
	f := newFixtureWith(t, s)
	c := f.dial("HSET h brief 1 lasting 2", "HPEXPIRE h 50 FIELDS 1 brief")
	c.warm("HGET h brief", "1")
	c.warm("HGETALL h", "[brief 1 lasting 2]")
	f.sleep(52 * time.Millisecond) // nothing reclaims the field, so no invalidation comes
	c.want("HGETALL h", "[lasting 2]")
	c.want("HGET h brief", "nil")
}

func TestAFrozenProxyAppliesTheInvalidationsInItsSocketBeforeAHit(t *testing.T) {
	for seed := range uint64(8) {
		s := fixtureSetup()
		s.Seed = seed
		f := newFixtureWith(t, s)
		c := f.dial("SET k old")
		c.warm("GET k", "old")
		f.proxy.machine.Freeze(10 * time.Millisecond)
		f.runCommand("SET k new")
		f.sleep(time.Millisecond)
		c.want("GET k", "new")
	}
}

func TestATimedHashIsNotKeptUnderTheTTLsOfLaterFields(t *testing.T) {
	s := fixtureSetup("consistency: timed")
	s.FieldTTLs = true
	f := newFixtureWith(t, s)
	c := f.dial("HSET h f old", "HPEXPIRE h 20 FIELDS 1 f", "GET other")
	c.send("HGETALL h")
	f.within(replyTimeout, func() bool { return f.primary.Calls("hgetall") > 0 })
	f.runCommand("HSET h f new") // which has no TTL by the time that HPTTL could ask
	c.expect("[f old]")
	f.sleep(25 * time.Millisecond)
	c.want("HGETALL h", "[f new]")
}

// A fill that is not tracked cannot see a write between its PTTL and its read. The checker
// allows for that, and for no longer than max-staleness.
func TestATimedValueOutlivesItsTTLOnlyWithinMaxStaleness(t *testing.T) {
	f := newFixture(t, "consistency: timed", "max-staleness: 200ms")
	c := f.dial("SET k old", "GET other")
	for _, conn := range f.redisConns() {
		conn.Out().Hold()
	}
	c.send("GET k")
	f.sleep(time.Millisecond)
	for _, conn := range f.redisConns() {
		if len(conn.Out().Unread()) > 0 {
			conn.Out().Pass(f.awaitHeld(conn.Out(), "PTTL\r\n$1\r\nk\r\n"))
		}
	}
	f.sleep(time.Millisecond)
	f.runCommand("SET k new PX 20")
	for _, conn := range f.redisConns() {
		conn.Out().Release()
	}
	c.expect("new")
	f.sleep(25 * time.Millisecond)
	c.send("GET k")
	c.next()
	f.sleep(200 * time.Millisecond)
	c.want("GET k", "nil")
}

// The freeze outlasts upstream.timeout, so the first polls and the clients' wait for them end together.
func TestAProxyThatIsFrozenAsItFindsAClusterGivesNoError(t *testing.T) {
	for seed := range uint64(200) {
		sc := plainScenario(seed)
		sc.Cluster = true
		sc.RedisLink.Delay = 5 * time.Millisecond
		sc.RedisLink.Jitter = 20 * time.Millisecond
		sc.Operations = 20
		sc.Faults = append(sc.Faults, "frozen-proxy", "stop")
		sc.MaxFaultGap = 100 * time.Millisecond
		if violation := sc.Run(startRealProxy).Violation; violation != nil {
			t.Fatalf("seed %d: %v", seed, violation)
		}
	}
}
