package sim

import (
	"testing"
	"time"
)

// A proxy that nobody uses rests, and the read that ends the rest keeps every promise.

const restAfter = 10 * time.Second

func TestAnIdleProxySendsAtMostOneCommandASecond(t *testing.T) {
	for _, setting := range []string{"max-staleness: 1s", "max-staleness: 100ms", "mode: bypass"} {
		f := newFixture(t, setting)
		f.dial("SET k v", "GET k", "GET k", "GET k")
		f.dial("AUTH bob pw", "SELECT 1", "GET k", "GET k")
		f.dial("SUBSCRIBE news")
		f.sleep(restAfter)
		const window = 5 // seconds
		for range 12 {
			before := f.primary.AllCalls()
			f.sleep(window * time.Second)
			if sent := f.primary.AllCalls() - before; sent > window {
				f.fatalf("under %s Redis ran %d commands in %d seconds", setting, sent, window)
			}
		}
	}
}

func TestEntriesOutliveARestAndHitAgainAfterOneTrip(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET a 1", "SET b 2")
	c.warm("GET a", "1")
	c.warm("GET b", "2")
	f.sleep(time.Minute)
	c.want("GET a", "1")
	before := f.hits()
	c.want("GET b", "2")
	if f.hits() == before {
		f.fatalf("the second read after the rest was no hit")
	}
}

func TestTransactionsAloneKeepANodeFromResting(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k v")
	c.warm("GET k", "v")
	for second := range 15 {
		f.sleep(time.Second)
		before := f.hits()
		c.send("MULTI", "GET k", "EXEC")
		c.expect("OK", "QUEUED", "[v]")
		if f.hits() == before {
			f.fatalf("the transaction after %d seconds was no hit", second+1)
		}
	}
}

func TestTheReadThatEndsARestSeesWhatRedisDidNotAnnounce(t *testing.T) {
	changes := map[string]string{"SWAPDB 0 1": "nil", "ACL SETUSER bob resetkeys ~other": "-NOPERM…"}
	for change, want := range changes {
		f := newFixture(t, "max-staleness: 1m") // which alone would let the last poll count
		c := f.dial("AUTH bob pw", "SET a v", "SET b v")
		c.warm("GET a", "v")
		c.warm("GET b", "v")
		f.sleep(restAfter + time.Second)
		f.runCommand(change)
		f.sleep(1500 * time.Millisecond)
		c.want("GET a", want)
		c.want("GET b", want)
	}
}

func TestTheReadThatEndsARestIsNoHitWhileAnInvalidationIsHeldUp(t *testing.T) {
	f := newFixture(t)
	c := f.dial("SET k old")
	c.warm("GET k", "old")
	fromRedis := f.sharedConn().In()
	f.sleep(time.Minute)
	fromRedis.Hold()
	f.runCommand("SET k new")
	f.sleep(time.Second)
	c.send("GET k")
	c.expectSilence()
	fromRedis.Release()
	c.expect("new")
}

func TestAProxyThatMayServeStaleGoesOnPolling(t *testing.T) {
	f := newFixture(t, "stale-if-error: 1m")
	f.dial("SET k v").warm("GET k", "v")
	f.sleep(time.Minute)
	before := f.primary.Calls("info")
	f.sleep(time.Second)
	if f.primary.Calls("info") == before {
		f.fatalf("the polls have stopped")
	}
}
