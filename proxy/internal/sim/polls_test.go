package sim

import (
	"fmt"
	"testing"
	"time"
)

// These are the safeguards for what Redis does not announce: SWAPDB, and changes of the ACL.

func TestASwapIsAnsweredOnceOtherProxiesMustHaveNoticed(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	c.send("SWAPDB 0 1", "INCR n")
	f.sleep(1400 * time.Millisecond)
	c.expectSilence()
	if f.primary.Calls("swapdb") != 1 || f.primary.Calls("incr") != 0 {
		f.fatalf("Redis has not run the swap alone")
	}
	c.expect("OK", "1")
}

func TestASwapThatFailsOrNeedsNoOrderIsAnsweredAtOnce(t *testing.T) {
	for order, swap := range map[string][2]string{"all": {"SWAPDB 0 99", "-ERR…"}, "none": {"SWAPDB 0 1", "OK"}} {
		f := newFixture(t, "order: "+order)
		c := f.dial("SET k v")
		c.send(swap[0])
		answered := f.within(10*time.Millisecond, c.hasEvent)
		if !answered {
			f.fatalf("%s was held under order: %s", swap[0], order)
		}
		c.expect(swap[1])
	}
}

func TestHitsEndWhenThePollForSwapsGoesUnanswered(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	shared := f.sharedConn()
	for _, conn := range f.redisConnsExcept(shared) {
		conn.Out().Hold()
	}
	f.primary.machine.Listen(redisAddress, nil)
	f.runCommand("SWAPDB 0 1")
	f.sleep(1500 * time.Millisecond)
	c.want("GET k", "nil")
}

// newRestrictedFixture lets no user run a command, as on a hosted service. It also returns a client of bob's.
func newRestrictedFixture(t *testing.T, command string) (*fixture, *testClient) {
	f := newFixture(t)
	for _, user := range users {
		f.runCommand("ACL SETUSER " + user + " -" + command + " -touch")
	}
	return f, f.dial("AUTH bob pw", "MSET a:1 v a:2 v b:1 v")
}

func TestWithoutInfoOneSampleThatDiffersEmptiesTheCache(t *testing.T) {
	f, c := newRestrictedFixture(t, "info")
	c.warm("GET a:1", "v")
	c.warm("GET a:2", "v") // which is no sample, since it has the same pattern
	f.runCommand("SWAPDB 0 1")
	f.sleep(1500 * time.Millisecond)
	c.want("GET a:2", "nil")
}

func TestASampleThatHasBeenWrittenIsReplaced(t *testing.T) {
	f, c := newRestrictedFixture(t, "info")
	c.warm("GET a:1", "v")
	c.warm("GET a:2", "v")
	f.runCommand("SET a:1 new")
	f.sleep(3 * time.Second)
	f.runCommand("SWAPDB 0 1")
	f.sleep(1500 * time.Millisecond)
	c.want("GET a:2", "nil")
}

func TestAKeyThatHitsIsSampledWhateverItsPattern(t *testing.T) {
	f, c := newRestrictedFixture(t, "acl|getuser")
	c.warm("GET a:1", "v")
	c.warm("GET a:2", "v")
	f.sleep(2 * time.Second)
	f.runCommand("ACL SETUSER bob resetkeys ~a:1")
	c.want("GET a:2", "v")
	f.sleep(1500 * time.Millisecond)
	c.want("GET a:2", "-NOPERM…")
}

func TestPatternsPastTheBoundsTakeTurns(t *testing.T) {
	f, c := newRestrictedFixture(t, "acl|getuser")
	for tenant := range 20 {
		c.want(fmt.Sprintf("GET tenant%d:cfg", tenant), "nil")
	}
	f.runCommand("ACL SETUSER bob resetkeys ~tenant?:* ~tenant1[0-8]:*")
	f.sleep(1500 * time.Millisecond)
	c.want("GET tenant19:cfg", "-NOPERM…")
}

func TestWithoutGetUserARevokedPatternEndsItsHits(t *testing.T) {
	for name, idle := range map[string]time.Duration{"while it is read": 0, "after a pause": 12 * time.Second} {
		t.Run(name, func(t *testing.T) {
			f, c := newRestrictedFixture(t, "acl|getuser")
			c.warm("GET a:1", "v")
			c.warm("GET b:1", "v")
			f.sleep(idle)
			f.runCommand("ACL SETUSER bob resetkeys ~a:*")
			f.sleep(1500 * time.Millisecond)
			c.want("GET b:1", "-NOPERM…")
			c.warm("GET a:1", "v")
		})
	}
}

func TestWithoutGetUserARevokedPatternEndsItsHitsAfterAPauseInTheReadsAlone(t *testing.T) {
	f, c := newRestrictedFixture(t, "acl|getuser")
	c.warm("GET b:1", "v")
	for range 12 { // the writes keep the node from resting, which would end the hits by itself
		f.sleep(time.Second)
		c.want("SET a:1 v", "OK")
	}
	f.runCommand("ACL SETUSER bob resetkeys ~a:*")
	f.sleep(1500 * time.Millisecond)
	c.want("GET b:1", "-NOPERM…")
}

func TestSamplingStopsWhileNobodyReads(t *testing.T) {
	f, c := newRestrictedFixture(t, "acl|getuser -info") // so that no hit waits for a poll, which rests too
	c.warm("GET a:1", "v")
	f.sleep(11 * time.Second)
	gets := f.primary.Calls("get")
	f.sleep(5 * time.Second)
	if more := f.primary.Calls("get") - gets; more > 0 {
		f.fatalf("Redis ran %d GETs for nobody", more)
	}
	hits := f.hits()
	c.want("GET a:1", "v")
	if f.hits() == hits {
		f.fatalf("the read after the pause was forwarded")
	}
}
