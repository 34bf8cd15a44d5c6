package session

import (
	"errors"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/topology"
)

// phase is where a session is in its life.
//
//	greeting ⇄ serving → closing → ended        (any phase may skip ahead)
type phase uint8

const (
	greeting phase = iota // Redis has not yet said whether the client needs a password
	serving
	closing // it sends nothing more to Redis, and ends behind the replies that are due
	ended
)

// maxTries is more than the steps that route one request again without a wait.
const maxTries = 16

// stalledAfter is how long Redis may be silent before a client that has left can lose its place.
const stalledAfter = 500 * time.Millisecond

// Session is one client.
type Session struct {
	hub     *Frontend
	conn    wire.Conn
	id      int64
	since   time.Duration
	trusted bool // protected mode lets it in without a password

	phase    phase
	cause    string        // why it is closing against its will
	now      time.Duration // of the event in hand
	topology *topology.Topology

	in       intake
	queue    queue
	waiter   waiter
	out      outlet
	who      identity
	reader   reader
	privates privates
	tx       transactor
	spreader spreader
	sentinel sentinel
	meter    meter

	// For the roster.
	index, reckoned int
	tended          bool

	woken  bool
	resume func() // kept, so that waking allocates nothing
}

func newSession(h *Frontend, conn wire.Conn, peer wire.Peer, id int64) *Session {
	s := &Session{hub: h, conn: conn, id: id, since: h.env.Host.Now(), trusted: peer.Trusted}
	s.in.s, s.waiter.s, s.out.s, s.who.s, s.reader.s, s.privates.s, s.tx.s, s.spreader.s, s.meter.s = s, s, s, s, s, s, s, s, s
	s.sentinel.s, s.reader.tap = s, h.advisor.NewTap()
	s.who.status.since = s.since
	s.reader.reconfigure(&h.env.Config.Cache)
	s.resume = func() {
		s.woken = false
		s.advance()
	}
	return s
}

// Receive implements wire.Handler.
func (s *Session) Receive(p []byte) {
	if s.phase < closing {
		s.in.add(p)
		defer s.in.box.Keep()
		s.advance()
	}
}

// Drained implements wire.Handler.
func (s *Session) Drained() { s.advance() }

// Ended implements wire.Handler. What the client has sent is still carried out.
func (s *Session) Ended(err error) {
	if s.phase == ended {
		return
	}
	if !s.in.eof {
		s.in.eof = true
		s.hub.roster.leaving++
	}
	if errors.Is(err, wire.ErrPanic) {
		s.abort("panic")
		return
	}
	s.out.gone = s.out.gone || !errors.Is(err, io.EOF)
	if s.advance(); s.phase != ended {
		s.hub.roster.watch(s)
	}
}

// wake has the session advance soon, once for all that happens to it until then.
func (s *Session) wake() {
	if !s.woken && s.phase != ended {
		s.woken = true
		s.hub.env.Host.Soon(s.resume)
	}
}

// advance does all that the session can do without waiting.
func (s *Session) advance() {
	if s.phase == ended {
		return
	}
	defer s.survive()
	s.now = s.hub.env.Host.Now()
	for s.out.release(); s.phase < closing; {
		s.in.parse()
		if s.dispatch(); !s.out.release() {
			break
		}
	}
	s.reader.read.Args = nil // or it would keep whatever its request is next used for
	if s.out.flush(); s.phase != ended {
		s.privates.settle()
		s.finishIfDue()
	}
	if s.phase != ended {
		s.in.throttle()
		s.hub.roster.reckon(s)
	}
}

// dispatch routes the requests that are due, in order, until one has to wait.
func (s *Session) dispatch() {
	if !s.waiter.free() {
		return
	}
	for last, tries := (*request)(nil), 0; s.phase < closing && s.waiter.reason == notWaiting; tries++ {
		e, reason := s.queue.nextUnsent()
		if s.waiter.reason = reason; e == nil {
			return
		}
		if e != last {
			last, tries = e, 0
		} else if tries > maxTries {
			panic("a request is neither sent nor waiting") // which closes this client, and spares the others
		}
		s.waiter.reason = s.route(e)
	}
}

// survive must be deferred. A panic closes this client alone.
func (s *Session) survive() {
	if recover() != nil {
		// The panic's value stays out of the log, because it may hold the client's data.
		s.hub.env.Log.Error("panic while serving a client, which was closed", zap.Stack("stack"))
		s.hub.out = s.hub.out[:0]
		s.abort("panic")
	}
}

// leaving reports whether the client sends no more, or the proxy takes no more from it.
func (s *Session) leaving() bool {
	return s.in.eof || (s.hub.draining && s.in.empty() && !s.inTransaction())
}

func (s *Session) inTransaction() bool { return s.tx.open != nil || s.privates.inMulti() }

func (s *Session) finishIfDue() {
	q := &s.queue
	switch {
	case s.phase == closing:
		if q.head == nil || q.head.state == unsent || q.head.state == lost {
			s.end()
		}
	case !s.leaving():
	case s.out.gone && s.in.empty() && !q.hasWrites(), !s.privates.halfClose() && q.head == nil:
		s.end()
	}
}

// tend is the session's share of the hub's tick.
func (s *Session) tend(now time.Duration) {
	if s.phase == ended {
		return
	}
	s.now = now
	s.privates.tend()
}

// isHeldUp reports whether the client waits for a Redis that has been silent for a while.
func (s *Session) isHeldUp(now time.Duration) bool {
	return s.queue.head != nil && slices.ContainsFunc(s.who.visits, func(v *visit) bool {
		if v.seat.head != nil {
			return v.seat.line.Stalled(now) > stalledAfter
		}
		return v.node.Silent(now) > stalledAfter
	})
}

// close ends the session behind the replies that are due.
func (s *Session) close() {
	if s.phase < closing {
		s.phase = closing
		s.wake()
	}
}

// lose is close against the client's will.
func (s *Session) lose(cause string) {
	if s.phase < closing {
		s.cause = cause
		s.close()
	}
}

// abort ends the session at once, and drops what the client has yet to read.
func (s *Session) abort(cause string) {
	if s.phase != ended {
		s.cause, s.out.gone = cause, true
		s.end()
	}
}

func (s *Session) end() {
	if s.phase == ended {
		return
	}
	if s.cause != "" {
		s.hub.counts.DroppedClients++
		s.hub.env.Log.Info("closing a client", zap.Stringer("client", s.conn.RemoteAddr()), zap.String("cause", s.cause))
	}
	if s.out.gone {
		s.conn.Abort()
	} else {
		s.conn.Close()
	}
	s.retire()
}

// retire lets go of everything but the client's connection.
func (s *Session) retire() {
	s.phase = ended
	s.meter.finish()
	s.privates.closeAll()
	s.who.leave()
	s.hub.roster.remove(s)
}

func (s *Session) addCounts(to *status.Snapshot) {
	to.Hits += s.reader.hits
	to.RoundTrips += s.reader.quickTrips
	to.SavedRoundTrips += s.reader.quickTrips
}

// memory returns the bytes in the client's buffers.
func (s *Session) memory() int {
	return s.in.box.Size() + s.queue.requested + s.queue.ready + s.tx.size() + s.privates.buffered() + s.conn.Backlog()
}
