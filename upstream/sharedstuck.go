package upstream

import (
	"time"

	"github.com/nearside/nearside/upstream/redisconn"
)

// This file tells when a SharedConn is stuck: Redis holds up one of its commands, and with it all
// that follow, while it answers on other connections. It does so with a write under CLIENT PAUSE
// WRITE, and with a script that has made it BUSY.

const (
	// quietAfter is how much longer than two round trips a connection may be silent before it is probed.
	quietAfter = 50 * time.Millisecond
	// stuckProbes is how many probes in a row have to overtake it. After a stall of the whole
	// server, the first may do so by chance.
	stuckProbes = 2
)

// stuckState is what the probes have shown.
type stuckState struct {
	probing bool
	busy    bool          // the latest probe was answered BUSY
	since   time.Duration // the start of the latest silence in which the connection was found stuck
}

// Stuck reports whether Redis has answered on another connection since this one fell silent.
func (c *SharedConn) Stuck() bool {
	return c.stuck.since != 0 && c.stuck.since == c.conn.WaitingSince()
}

// Busy reports whether a connection that is Stuck is so because Redis is running a script.
func (c *SharedConn) Busy() bool { return c.stuck.busy }

// checkStuck probes a connection that has fallen silent, and calls onStuck if it turns out to be stuck.
func (c *SharedConn) checkStuck(now time.Duration, onStuck func()) {
	switch {
	case c.stuck.probing || c.Stuck():
	case !c.queue.HasWrite() && !c.queue.HasScript(): // Redis holds up nothing else by itself
	case c.Stalled(now) > quietAfter+2*c.node.RoundTrip():
		c.stuck.probing = true
		c.probeStuck(c.conn.WaitingSince(), stuckProbes, onStuck)
	}
}

func (c *SharedConn) probeStuck(silentSince time.Duration, probesLeft int, onStuck func()) {
	heartbeat := redisconn.Encoded(c.conn.heartbeat())
	c.user.probe(userQuestion, c.user.credentials, heartbeat, func(answer redisconn.Answer) {
		overtook := answer.Err == nil && c.Open() && c.conn.WaitingSince() == silentSince
		if overtook && probesLeft > 1 {
			c.probeStuck(silentSince, probesLeft-1, onStuck)
			return
		}
		c.stuck.probing = false
		if overtook {
			c.stuck.since = silentSince
			c.stuck.busy = answer.Replies[0].HasCode("BUSY")
			c.Room.WakeAll()
			onStuck()
		}
	})
}
