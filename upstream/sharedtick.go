package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// This file has a SharedConn's periodic work: heartbeats, TOUCH, and closing when it is unused.

func (c *SharedConn) tick(now time.Duration) {
	switch {
	case !c.Open():
		return
	case c.isAbandoned(now):
		c.conn.Close()
		return
	case c.modes.mode == modeRefused && c.queue.Len() == 0:
		c.conn.Abort(errModeRefused)
		return
	}
	if c.needsCatchUp() && c.keepsLease(now) {
		c.checkSlots()
	}
	switch {
	case c.conn.hasOldPassword():
		c.sendBatch(c.conn.renewLogin(), func([]resp.Reply, error) {})
	case now-c.writer.LastSent() >= c.heartbeatInterval(now) && c.Stalled(now) < idleHeartbeat:
		c.writer.SendSoon()
	}
	if !c.node.Resting() {
		c.probeIfDue(now)
	}
	c.touchHitKeys(now)
	c.sampler.Tick(now)
}

func (c *SharedConn) isOneOfFew() bool { return len(c.node.shared.connected) <= fewShared }

// isAbandoned reports whether the connection has been without clients for long enough to be closed.
func (c *SharedConn) isAbandoned(now time.Duration) bool {
	linger := lingerEmpty
	if c.Cache.Occupied() && c.isOneOfFew() {
		linger = lingerFull
	}
	switch {
	case c.clients > 0 || c.queue.Len() > 0:
		return false
	case c.node.ServesStale(now):
		return false // its entries could not be read again
	}
	return now-c.lastLeft > linger
}

// keepsLease reports whether the connection gets heartbeats often enough to go on serving hits.
func (c *SharedConn) keepsLease(now time.Duration) bool {
	if c.node.Resting() {
		return false
	}
	return c.isOneOfFew() || now-c.order.LastRead() < leasedAfterRead
}

func (c *SharedConn) heartbeatInterval(now time.Duration) time.Duration {
	switch {
	case c.node.Resting():
		return c.node.keepAliveInterval()
	case !c.keepsLease(now):
		return idleHeartbeat
	case !c.Cache.Tracking && !c.node.env.Config.Cache.AnyStale():
		return keepAliveAfter // no hit depends on the lease
	}
	return c.node.env.tickInterval() / 2
}

// touchHitKeys passes the latest hits on to Redis, if that is due.
func (c *SharedConn) touchHitKeys(now time.Duration) {
	if !c.hits.isDue(now) || c.user.can.NoTouch {
		return
	}
	limits := touchLimits{keys: maxTouchedKeys, keysPerCall: keysPerTouch}
	if c.node.InCluster() {
		limits.keys = max(maxTouchedKeys/c.node.Share, keysPerTouch)
		limits.keysPerCall = 1 // they lie in different slots
	}
	batch := c.hits.endRound(limits, now)
	if batch.Count == 0 {
		return
	}
	c.sendBatch(batch, func(replies []resp.Reply, _ error) {
		refusal := c.hits.takeReplies(replies)
		if refusal != nil {
			c.NoteOwnReply(refusal)
		}
	})
}
