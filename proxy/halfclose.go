package proxy

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
)

// halfCloseGrace is how long a command that may block gets to show that it does not,
// where a half-close would cost state that later requests need.
const halfCloseGrace = 250 * time.Millisecond

// finish completes what a client sent before it closed its side. What may block
// is left to Redis, which sees the same half-close. If Redis answers all the same,
// the requests that were parked behind it have their turn.
func (s *session) finish() {
	for more := true; more; {
		s.routeInbox()
		more = s.phase == parked
		s.drain()
		s.awaitBackgroundCall()
		for _, p := range slices.Clone(s.privates) {
			p.finish()
		}
		if !s.inBackgroundCall() {
			s.unpark()
		}
	}
}

// awaitBackgroundCall waits until such a call has ended, or depends on Redis alone.
func (s *session) awaitBackgroundCall() {
	s.await(func() bool { return !s.inBackgroundCall() || slices.ContainsFunc(s.privates, (*private).mayBlock) })
}

// finish waits for the replies that the connection owes.
func (p *private) finish() {
	s := p.session
	if !p.raw && !p.awaitIdle() && p.mayHoldAnything() && len(s.conn.In.Bytes()) > 0 {
		p.awaitIdleFor(halfCloseGrace)
	}
	if p.raw || !p.idle() {
		p.halfClosed = true
		s.unlocked(p.conn.CloseWrite)
		if s.await(func() bool { return p.gone }) && p.holdsAnything() {
			s.awaitBackgroundCall()
			s.end()
		}
	}
	s.await(func() bool { return !p.paused })
}

// mayHoldAnything is holdsAnything, counting the commands that are yet to be answered.
func (p *private) mayHoldAnything() bool {
	return p.holdsAnything() || slices.ContainsFunc(p.expected, func(e expectation) bool { return e.role != command.Plain && !e.blocks })
}

func (p *private) awaitIdleFor(d time.Duration) {
	s, late := p.session, false
	timer := time.AfterFunc(d, func() {
		s.locking(func() {
			late = true
			s.changed.Broadcast()
		})
	})
	defer timer.Stop()
	s.await(func() bool { return p.idle() || late })
}
