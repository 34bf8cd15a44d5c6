package proxy

import (
	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// lane is one client's commands on one line, in order. The session's lock guards it.
//
// A cached read behind outstanding commands is not sent. It waits, and takes the
// hit test on the line's reader at the moment when the command before it is done,
// so it sees the cache as of its own place in wire order. Two rules keep that
// order when a waiting read has to go to Redis after all: every read behind it is
// sent again behind it, and no write is ever sent past it.
type lane struct {
	session    *session
	node       *upstream.Node
	line       *upstream.Line
	mirror     *mirror
	head, tail *slot
	waiting    int // slots in that state

	shadow shadowLane
}

// enter appends a command to the session and the lane.
func (l *lane) enter(spec *command.Spec, req *resp.Request, at place, g *gather) *slot {
	s := l.session
	sl := s.newSlot(g)
	sl.lane, sl.state, sl.spec, sl.place = l, sent, spec, at
	sl.request = append(sl.request, req.Raw...)
	if !sl.resp3 {
		sl.shape = spec.Shape(req.Args)
	}
	if l.head == nil {
		l.head = sl
	} else {
		l.tail.nextInLane = sl
	}
	l.tail = sl
	l.shadow.real++
	s.unsettled++
	s.requested += len(req.Raw)
	if s.cluster != nil {
		s.cluster.enterSlot(at.slot, spec, req.Args)
	}
	return sl
}

// read answers a read from the cache, makes it wait its turn, or sends it.
func (l *lane) read(spec *command.Spec, req *resp.Request, at place, g *gather) {
	s, m, r := l.session, l.mirror, &l.session.read
	s.sendRun()
	s.plan(m, spec, req)
	cacheable := r.mode == config.ModeCache
	mayHitNow := cacheable && l.head == nil && !r.strict
	if mayHitNow && l.hitNow(g) {
		return
	}
	sl := l.enter(spec, req, at, g)
	cached := cacheable && !mayHitNow && m.has(r, s.now, s.cfg.Cache.MaxStaleness)
	switch {
	case r.mode == config.ModeShadow:
		l.enterShadow(sl, r)
		l.send(sl, r)
	case cached && !r.strict:
		sl.state = waiting
		l.waiting++
	case cached || (cacheable && m.filling(r)):
		// A barrier sent now returns after every fill in flight, and after every
		// change that came before this read.
		sl.state = waiting
		l.waiting++
		l.sendBarrier(sl)
	default:
		l.send(sl, r)
	}
	if sl.state != waiting && sl.state != sent {
		l.advance() // the line has closed
		s.release()
	}
}

// hitNow gives the read in hand the hit test, with nothing ahead of it on the lane.
func (l *lane) hitNow(g *gather) (ok bool) {
	s := l.session
	if s.head == nil && g == nil {
		if s.out, ok = s.hit(s.out, l.mirror, s.login.RESP3); len(s.out) > socket.Large {
			s.emit(nil)
		}
		return ok
	}
	reply, ok := s.hit(nil, l.mirror, s.login.RESP3 || g != nil)
	if ok {
		s.answerPart(g, reply)
	}
	return ok
}

// advance takes the settled slots off the head of the lane, and decides each
// waiting read whose turn that brings.
func (l *lane) advance() {
	s := l.session
	timed := false
	for sl := l.head; sl != nil; sl = l.head {
		switch {
		case sl.state == sent || sl.fetch != nil:
			return
		case sl.state != waiting:
			l.head = sl.nextInLane
			continue
		case sl.behindRedirect():
			sl.settle(retry)
			continue
		case !timed:
			s.now, timed = clock.Now(), true
		}
		s.replan(sl)
		hit := false
		if s.read.mode == config.ModeCache && (!s.read.strict || sl.fenced) {
			sl.reply, hit = s.hit(sl.reply, l.mirror, sl.resp3)
		}
		if hit {
			sl.settle(done)
		} else {
			l.sendWaiting()
		}
	}
}

// sendWaiting sends the first waiting read, and every read behind it, in order.
func (l *lane) sendWaiting() {
	sl := l.head
	for sl.state != waiting {
		sl = sl.nextInLane
	}
	for ; sl != nil; sl = sl.nextInLane {
		if sl.state == waiting {
			sl.state = sent
			l.waiting--
		}
		if sl.state == sent {
			l.session.replan(sl)
			l.send(sl, &l.session.read)
		}
	}
}

// plan works out in s.read how a read would be cached.
func (s *session) plan(m *mirror, spec *command.Spec, req *resp.Request) {
	s.read.spec, s.read.Request = spec, *req
	m.plan(&s.read, &s.cfg.Cache, s.now)
	if s.cluster != nil && s.cluster.skipsCache() {
		s.read.exclude(status.ReasonPrivate)
	}
}

// replan is plan for a read that has been put in a slot.
func (s *session) replan(sl *slot) {
	s.read.ownArgs = resp.Split(s.read.ownArgs, sl.request)
	s.plan(sl.lane.mirror, sl.spec, &resp.Request{Args: s.read.ownArgs, Raw: sl.request})
}
