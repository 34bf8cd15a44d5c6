package dedicated

import (
	"errors"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/request"
)

// This file is the two ways in which a connection ends early: the client closes its side, or
// the connection to Redis is lost.

const (
	// maxAttempts bounds how often a read follows its connection's loss with another.
	maxAttempts = 2
	// halfCloseGrace is how long a command that may block gets to show that it does not, where a
	// half-close would cost state that later requests need. A pop gets none: its client may have
	// left, and would take a job along.
	halfCloseGrace = 250 * time.Millisecond
)

// NoteClientLeft notes that the client has closed its side. It may still be reading.
func (s *Set) NoteClientLeft() { s.clientLeft = true }

// HalfClose is for a client that is leaving, or has to. It passes a half-close on wherever a reply
// may never come. Redis then ends the command, unless it has answered it. With moreToSend the
// client has requests that are not sent yet.
func (s *Set) HalfClose(moreToSend bool) {
	for _, conn := range s.conns {
		if conn.life == open && conn.needsHalfClose(moreToSend) {
			conn.halfClose()
		}
	}
}

// AwaitsClose reports whether Redis has yet to close a connection that has been half-closed.
func (s *Set) AwaitsClose() bool {
	return s.Find(func(conn *Conn) bool { return conn.life == halfClosed }) != nil
}

func (c *Conn) needsHalfClose(moreToSend bool) bool {
	clientLeft := c.set.clientLeft
	switch {
	case c.framing != paired:
		return !moreToSend
	case !c.isBlocked():
		return false
	case c.isPopping():
		return clientLeft // as Redis would see it directly; otherwise the client is there to take a job
	case !clientLeft && c.up.Buffered() > 0:
		return false // Redis would drop the rest of that reply
	case moreToSend && (c.isNeeded() || c.calls.changing > 0):
		return c.set.backend.Now-c.used >= halfCloseGrace
	}
	return true
}

func (c *Conn) halfClose() {
	c.life = halfClosed
	c.up.Conn().CloseWrite()
}

// TakeLostWatch reports, once, that a WATCH has ended with a connection that its client could
// otherwise do without. The client's next transaction then has to fail.
func (s *Set) TakeLostWatch() bool {
	lost := s.lostWatch
	s.lostWatch = false
	return lost
}

// Lost implements upstream.Borrower. Reads that depended on no state are sent again. If
// anything else is lost, so is the client, as it would be directly.
func (c *Conn) Lost(err error) {
	queue := c.set.queue
	defer queue.Wake()
	wasHalfClosed := c.life == halfClosed
	hadQuit := c.sent.last == lastQuit
	c.set.backend.ReadClock()
	c.set.remove(c)
	if errors.Is(err, wire.ErrPanic) {
		queue.Abort("panic") // in Receive, so nothing says what has become of the requests
		c.abandon()
		return
	}
	c.deliver()
	owed := c.abandon()

	if wasHalfClosed && !hadQuit && len(owed) == 0 && !c.isModal() {
		// The command did not block after all, and the client's remaining requests can go elsewhere.
		if c.redis.has(watching) {
			c.set.lostWatch = true
		}
		return
	}

	expected := wasHalfClosed || hadQuit
	repeatable := !expected && !c.isNeeded() && !slices.ContainsFunc(owed, cannotRepeat)
	for _, req := range owed {
		req.Retry.Attempts++
		if repeatable {
			req.Resend()
		} else {
			req.Move(request.Lost)
		}
	}
	switch {
	case repeatable:
	case expected:
		queue.Close()
	default:
		queue.Fail("its dedicated connection closed: " + err.Error())
	}
}

func cannotRepeat(req *request.Request) bool {
	switch {
	// safeguard: lost-dedicated-write
	case !req.IsRead() && req.Spec.Route != command.Pooled:
		return true // it may have run (promise 6)
	case req.IsHandshake():
		return true
	}
	return req.Retry.Attempts >= maxAttempts
}

// abandon returns the requests that will get no reply, and has the cache assume that they have run.
func (c *Conn) abandon() (owed []*request.Request) {
	b := c.set.backend
	node := c.Node()
	now := b.Host.Now()
	for _, unanswered := range c.calls.All() {
		if unanswered.effects.Any() {
			node.Apply(&unanswered.effects, now)
		}
		unanswered.unannounced.End()
		if unanswered.use != completesRequest {
			continue
		}
		owed = append(owed, unanswered.req)
		if b.AnyStale && !c.set.login.NeedsPassword() {
			effects := unanswered.req.Effects(coherence.AllWrites)
			node.Coherence.NoteAttempt(&effects, now)
		}
	}
	return owed
}
