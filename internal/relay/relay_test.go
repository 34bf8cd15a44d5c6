package relay_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

func start(t *testing.T) (*redistest.Server, *relay.Relay) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t)
	r, err := relay.StartFramed(server.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return server, r
}

func TestTripsCountWhatFollowsAReply(t *testing.T) {
	server, r := start(t)
	other, err := r.Also(server.Addr)
	if err != nil {
		t.Fatal(err)
	}
	a, b := redistest.Dial(t, r.Addr), redistest.Dial(t, other)
	a.Run("PING")
	b.Run("PING")
	// Requests are side by side only if both are sent within a trip, so the trip is long.
	r.Delay(25*time.Millisecond, 0)
	for name, c := range map[string]struct {
		trips int
		work  func()
	}{
		"a pipeline":       {1, func() { a.Send("PING", "PING"); a.Expect("PONG", "PONG") }},
		"side by side":     {1, func() { a.Send("PING"); b.Send("PING"); a.Expect("PONG"); b.Expect("PONG") }},
		"one by one":       {3, func() { a.Run("PING"); b.Run("PING", "PING") }},
		"a new connection": {2, func() { redistest.Dial(t, r.Addr).Run("PING") }},
	} {
		counts := make([]int, 5)
		for i := range counts {
			before := r.Trips()
			c.work()
			counts[i] = r.Trips() - before
		}
		slices.Sort(counts)
		least := counts[0]
		median := counts[len(counts)/2]
		if least < c.trips || median != c.trips {
			t.Errorf("%s took %v trips, want %d", name, counts, c.trips)
		}
	}
}

func TestOnlyNewConnectionsFollowPoint(t *testing.T) {
	first, r := start(t)
	second, old := redistest.Start(t), redistest.Dial(t, r.Addr)
	old.Run("SET k first")
	second.Do("SET", "k", "second")
	r.Point(first.Addr, second.Addr)
	redistest.Dial(t, r.Addr).Want("GET k", "second")
	redistest.Dial(t, r.Addr).Want("GET k", "first")
	old.Want("GET k", "first")
}

func TestFramesAreRenamedDelayedAndCut(t *testing.T) {
	_, r := start(t)
	r.RenameServer("other")
	r.DelayPushes(200 * time.Millisecond)
	c := redistest.Dial(t, r.Addr)
	c.Want("HELLO 3", "[server other version…")
	c.Send("CLIENT TRACKING ON", "GET k", "SET k v", "PING")
	c.Expect("OK", "nil", "OK", "PONG", "[invalidate [k]]")
	r.CutAfter(relay.Replies, 2)
	c.Send("ECHO 1", "ECHO 2", "ECHO 3")
	c.Expect("1", "2")
	c.ExpectClosed()
}

func TestRepliesAreChangedInBothProtocols(t *testing.T) {
	_, r := start(t)
	r.SetInHello("mode", "cluster")
	r.AddToHello("other_version", "1.2")
	r.ReplaceInReplies(`\nos:[^\r]*`, "\nos:none")
	c := redistest.Dial(t, r.Addr)
	for _, protocol := range []string{"2", "3"} {
		hello := c.Do("HELLO", protocol).String()
		if !strings.Contains(hello, " mode cluster role ") || !strings.HasSuffix(hello, " other_version 1.2]") {
			t.Errorf("HELLO gives %s", hello)
		}
		if got := c.Do("INFO").Info("os"); got != "none" {
			t.Errorf("INFO gives the os %q", got)
		}
		c.Want("GET k", "nil")
	}
}

func TestOneConnectionIsHeldFromAText(t *testing.T) {
	_, r := start(t)
	r.HoldFrom(relay.Replies, "+PONG")
	c := redistest.Dial(t, r.Addr)
	c.Send("ECHO first", "PING", "ECHO last")
	c.Expect("first")
	c.ExpectSilence()
	r.Partition(false)
	c.Expect("PONG", "last")
	c.Want("PING", "PONG")
}

func TestALimitSlowsALargeReply(t *testing.T) {
	_, r := start(t)
	r.Limit(10e6)
	c := redistest.Dial(t, r.Addr)
	c.Run("SETRANGE k 1000000 x")
	began := time.Now()
	c.Run("GET k")
	if time.Since(began) < 90*time.Millisecond {
		t.Errorf("1 MB passed in %v", time.Since(began))
	}
}
