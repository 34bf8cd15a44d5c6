package sim

import (
	"fmt"
	"testing"
	"time"
)

// These are the safeguards for what Redis does not announce: SWAPDB, and changes of the ACL.

func TestASwapIsAnsweredOnceOtherProxiesMustHaveNoticed(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v")
	c.send("SWAPDB 0 1", "INCR n")
	s.sleep(1400 * time.Millisecond)
	c.expectSilence()
	if s.primary.Calls("swapdb") != 1 || s.primary.Calls("incr") != 0 {
		s.fatalf("Redis has not run the swap alone")
	}
	c.expect("OK", "1")
}

func TestASwapThatFailsOrNeedsNoOrderIsAnsweredAtOnce(t *testing.T) {
	for order, swap := range map[string][2]string{"all": {"SWAPDB 0 99", "-ERR…"}, "none": {"SWAPDB 0 1", "OK"}} {
		s := newScript(t, "order: "+order)
		c := s.dial("SET k v")
		c.send(swap[0])
		if !s.within(10*time.Millisecond, c.stirred) {
			s.fatalf("%s was held under order: %s", swap[0], order)
		}
		c.expect(swap[1])
	}
}

func TestHitsEndWhenThePollForSwapsGoesUnanswered(t *testing.T) {
	s := newScript(t)
	c := s.dial("SET k v")
	c.warm("GET k", "v")
	line := s.line()
	for _, conn := range s.upstreams() {
		if conn != line {
			conn.Out().Hold()
		}
	}
	s.primary.machine.Listen(redisAddress, nil)
	s.do("SWAPDB 0 1")
	s.sleep(1500 * time.Millisecond)
	c.want("GET k", "nil")
}

// newHostedScript has no user who may run a command, and a client of bob's.
func newHostedScript(t *testing.T, command string) (*script, *conn) {
	s := newScript(t)
	for _, user := range users {
		s.do("ACL SETUSER " + user + " -" + command + " -touch")
	}
	return s, s.dial("AUTH bob pw", "MSET a:1 v a:2 v b:1 v")
}

func TestWithoutInfoOneSampleThatDiffersEmptiesTheCache(t *testing.T) {
	s, c := newHostedScript(t, "info")
	c.warm("GET a:1", "v")
	c.warm("GET a:2", "v") // which is no sample, since it has the same pattern
	s.do("SWAPDB 0 1")
	s.sleep(1500 * time.Millisecond)
	c.want("GET a:2", "nil")
}

func TestASampleThatHasBeenWrittenIsReplaced(t *testing.T) {
	s, c := newHostedScript(t, "info")
	c.warm("GET a:1", "v")
	c.warm("GET a:2", "v")
	s.do("SET a:1 new")
	s.sleep(3 * time.Second)
	s.do("SWAPDB 0 1")
	s.sleep(1500 * time.Millisecond)
	c.want("GET a:2", "nil")
}

func TestAKeyThatHitsIsSampledWhateverItsPattern(t *testing.T) {
	s, c := newHostedScript(t, "acl|getuser")
	c.warm("GET a:1", "v")
	c.warm("GET a:2", "v")
	s.sleep(2 * time.Second)
	s.do("ACL SETUSER bob resetkeys ~a:1")
	c.want("GET a:2", "v")
	s.sleep(1500 * time.Millisecond)
	c.want("GET a:2", "-NOPERM…")
}

func TestPatternsPastTheBoundsTakeTurns(t *testing.T) {
	s, c := newHostedScript(t, "acl|getuser")
	for tenant := range 20 {
		c.want(fmt.Sprintf("GET tenant%d:cfg", tenant), "nil")
	}
	s.do("ACL SETUSER bob resetkeys ~tenant?:* ~tenant1[0-8]:*")
	s.sleep(1500 * time.Millisecond)
	c.want("GET tenant19:cfg", "-NOPERM…")
}

func TestWithoutGetUserARevokedPatternEndsItsHits(t *testing.T) {
	for name, idle := range map[string]time.Duration{"while it is read": 0, "after a rest": 12 * time.Second} {
		t.Run(name, func(t *testing.T) {
			s, c := newHostedScript(t, "acl|getuser")
			c.warm("GET a:1", "v")
			c.warm("GET b:1", "v")
			s.sleep(idle)
			s.do("ACL SETUSER bob resetkeys ~a:*")
			s.sleep(1500 * time.Millisecond)
			c.want("GET b:1", "-NOPERM…")
			c.warm("GET a:1", "v")
		})
	}
}

func TestSamplesRestWhileNobodyReads(t *testing.T) {
	s, c := newHostedScript(t, "acl|getuser")
	c.warm("GET a:1", "v")
	s.sleep(11 * time.Second)
	gets := s.primary.Calls("get")
	s.sleep(5 * time.Second)
	if more := s.primary.Calls("get") - gets; more > 0 {
		s.fatalf("Redis ran %d GETs for nobody", more)
	}
	hits := s.hits()
	c.want("GET a:1", "v")
	if s.hits() == hits {
		s.fatalf("the read after the rest was forwarded")
	}
}
