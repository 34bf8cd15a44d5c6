package proxy

import (
	"errors"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// pauseAt is the backlog at which a private connection stops being read, which
// leaves the rest for Redis to keep.
const pauseAt = 1 << 20

var errConnectionLost = errors.New("the connection to Redis was lost")

// private is a client's own connection to a node. The session's lock guards it.
type private struct {
	session *session
	conn    *upstream.Private

	expected []expectation // oldest first
	blocking int           // those that may wait for good
	redisState

	covered    command.Role // the kind of WAIT for which it has sent a marker
	mayMulti   bool         // Redis has let it begin a transaction
	paused     bool         // it is not being read, because the client is not reading
	closing    bool         // its end is expected
	ranScript  bool
	halfClosed bool // it has been told that the client sends no more
	released   bool // it has been closed, and the client goes on without it
	gone       bool
}

func (s *session) privateTo(node *upstream.Node) *private {
	for _, p := range s.privates {
		if p.conn.Node() == node {
			return p
		}
	}
	return nil
}

// openPrivate returns the client's connection to a node, opened on first need.
func (s *session) openPrivate(node *upstream.Node) (*private, error) {
	if p := s.privateTo(node); p != nil {
		return p, nil
	}
	p, login := &private{session: s}, s.login
	err := s.reach(node, func() (err error) {
		p.conn, err = node.Dial(login)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.privates, s.locked = append(s.privates, p), s.locked || p.conn.Locked
	s.updateCard()
	go p.serve()
	if s.phase == ended {
		p.conn.Close()
		return nil, errEnded
	}
	if s.cluster != nil {
		err = s.cluster.replay(p)
	}
	return p, err
}

// sendPrivately sends a command to a single server on the private connection.
func (s *session) sendPrivately(node *upstream.Node, spec *command.Spec, req *resp.Request) bool {
	if !s.drain() {
		return true
	}
	if len(s.privates) > 0 {
		node = s.privates[0].conn.Node() // until it has closed, even if it is no longer the primary
	}
	p, err := s.openPrivate(node)
	if err != nil {
		s.fail(spec, err)
		return true
	}
	if p.waitsForReplies(spec, req) && !s.settle() {
		return false
	}
	if (spec.Role == command.Wait || spec.Role == command.WaitAOF) && !p.raw {
		if !p.covers(spec.Role) && (!s.settle() || p.paused) {
			s.park() // the marker's reply would not be read
			return false
		}
		if err := p.coverWrites(spec.Role); err != nil {
			s.fail(spec, err)
			return true
		}
		s.waits = true
	}
	s.batch.private = true
	p.send(spec, req)
	if s.locked && isHandshake(spec.Role) {
		p.awaitIdle() // the limits on what follows depend on the answer
	}
	return true
}

// waitsForReplies reports whether a command must not be pipelined behind others.
func (p *private) waitsForReplies(spec *command.Spec, req *resp.Request) bool {
	// A script's error may read as two replies, and the second would pass for a refusal.
	if p.ranScript && changesState(spec.Role) {
		return true
	}
	// From Redis 7.2 on, a failed login behind a pending reply gets none of its own.
	return logsIn(spec.Role, req.Args) || len(p.expected) >= p.session.cfg.Limits.MaxInFlight
}

// send sends a client's command, whose reply goes straight to the client.
func (p *private) send(spec *command.Spec, req *resp.Request) {
	if spec.Route == command.Read {
		p.session.srv.counters.uncached[status.ReasonPrivate].Add(1)
	}
	p.expect(p.expectationOf(spec, req))
	if spec.Role == command.Stream && is(req.Args[0], "monitor") {
		p.conn.ExpectMonitor()
	}
	if spec.Flags&command.Opaque != 0 && !p.session.locked {
		p.goRaw()
		p.opaque = true
		p.conn.StopParsing()
	}
	p.transmit(req.Raw)
}

func (p *private) transmit(requests []byte) {
	p.conn.Send(requests)
	if p.conn.Congested() {
		p.session.unlocked(p.conn.AwaitRoom)
	}
}

// call sends requests and returns their replies instead of delivering them. The
// last request has the given expectation, which for the proxy's own is oneReply.
func (p *private) call(requests []byte, count int, last expectation) ([]resp.Reply, error) {
	c := p.start(requests, count, last)
	return p.replies(c)
}

var oneReply = expectation{replies: 1}

// capture collects the replies of a call.
type capture struct {
	replies []resp.Reply
	count   int
}

func (p *private) start(requests []byte, count int, last expectation) *capture {
	c := &capture{count: count}
	if count > 1 {
		p.expect(expectation{replies: count - 1, capture: c})
	}
	last.capture = c
	p.expect(last)
	p.transmit(requests)
	if last.blocks {
		p.session.changed.Broadcast() // for session.finish
	}
	return c
}

func (p *private) replies(c *capture) ([]resp.Reply, error) {
	if !p.session.await(func() bool { return len(c.replies) == c.count || p.gone || p.raw }) {
		return nil, errEnded
	}
	if len(c.replies) < c.count {
		return nil, errConnectionLost
	}
	return c.replies, nil
}

func (p *private) idle() bool { return len(p.expected) == 0 }

// awaitIdle waits for the replies that are owed, and reports whether they came.
// It gives up at once on a command that may block, or a client that is not reading.
func (p *private) awaitIdle() bool {
	s := p.session
	s.await(func() bool { return p.idle() || p.mayBlock() || s.conn.Backlog() > pauseAt })
	return p.idle()
}

// holdsClient reports whether the client's next command has to follow the earlier
// ones privately. The rest of a batch does, to keep it pipelined. A new batch waits
// for them instead, so that a connection that is never quiet gets back to the line.
func (p *private) holdsClient() bool {
	if !p.idle() && (p.session.batch.private || p.holdsState() || !p.awaitIdle()) {
		return true
	}
	return p.holdsState()
}

func (p *private) mayBlock() bool { return p.blocking > 0 }

// holdsAnything reports whether the client would miss the connection, once idle.
func (p *private) holdsAnything() bool { return p.holdsState() || p.irreplaceable }

func (p *private) serve() {
	err := p.conn.Serve(p.deliver)
	s := p.session
	s.locking(func() {
		p.gone = true
		s.privates = slices.DeleteFunc(s.privates, func(other *private) bool { return other == p })
		s.wrote = true
		s.updateCard()
		s.changed.Broadcast()
		switch {
		case p.released:
		case p.closing, p.halfClosed && !p.idle():
			s.end()
		case !p.halfClosed && (!p.idle() || p.holdsAnything()):
			s.drop("its private connection closed: " + err.Error())
		}
	})
}

// deliver runs on the connection's reader.
func (p *private) deliver(frames []resp.Reply) error {
	s, relayed, paused := p.session, false, false
	s.locking(func() {
		if p.raw && p.unseen.flags != 0 {
			p.applyEffects(p.unseen)
		}
		for _, frame := range frames {
			if p.released || s.phase == ended {
				return
			}
			if frame = p.receive(frame); frame != nil {
				s.put(frame)
				relayed = true
			}
		}
		s.flush()
		paused = relayed && s.conn.Backlog() > pauseAt
		p.resume(paused)
	})
	if paused {
		s.conn.AwaitBacklog(pauseAt)
		s.locking(func() { p.resume(false) })
	}
	return nil
}

// resume lets a session that waits for the connection look again.
func (p *private) resume(paused bool) {
	s := p.session
	p.paused = paused
	s.changed.Broadcast()
	if p.idle() && !s.inBackgroundCall() {
		s.unpark()
	}
}

// applyEffects brings every mirror of the node up to date with unannounced
// changes, before the reply that acknowledges them goes out.
func (p *private) applyEffects(e effects) {
	node := p.conn.Node()
	if effect := e.begin(node); effect != nil {
		p.session.unlocked(func() { node.AwaitSync(effect) })
	}
}

// releasePrivates closes the private connections that hold nothing.
func (s *session) releasePrivates() {
	if s.inBackgroundCall() {
		return
	}
	for _, p := range slices.Clone(s.privates) {
		if p.idle() && !p.holdsAnything() {
			p.release()
		}
	}
}

func (p *private) release() {
	s := p.session
	p.released, s.wrote = true, true
	s.privates = slices.DeleteFunc(s.privates, func(other *private) bool { return other == p })
	p.conn.Close()
}

func (s *session) inTransaction() bool {
	return (s.cluster != nil && s.cluster.transaction != nil) || (len(s.privates) > 0 && s.privates[0].multi)
}
