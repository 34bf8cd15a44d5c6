package session

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// maxPops bounds one client's writes on the lines whose replies may be large.
const maxPops = 64

// route makes the choice for the next request: the proxy answers it, it goes on the
// line, or it goes on a private connection. Or it has to wait, and is routed again.
func (s *Session) route(e *request) wait {
	if reason, taken := s.sentinel.take(e); taken {
		return reason
	}
	if e.spec.Route == command.Local {
		return s.routeLocal(e)
	}
	t := s.hub.router.Topology()
	switch {
	case t == nil:
		return s.waiter.await(e, forTopology, nil, s.hub.router.Await)
	case t != s.topology && !s.queue.settled():
		return forEarlier // which were routed by another
	case s.out.gone && e.isRead() && e.gather == nil:
		e.answer(nil)
		return notWaiting
	case e.retry.pause > 0:
		return s.pause(e, e.retry.pause)
	}
	if s.topology = t; s.phase == greeting {
		if reason, over := s.who.greet(e); !over || s.phase == serving {
			return reason // in the second case it is routed again, as what the client has turned out to be
		}
	}
	if !e.placed {
		if reason, taken := s.tx.take(e); taken {
			return reason
		}
		if p := s.privates.insisting(e); p != nil {
			if t.IsCluster() && !s.queue.settled() {
				return forEarlier // which may end that state, and then the request belongs elsewhere
			}
			return p.send(e)
		}
		if e.isHandshake() {
			if reason, taken := s.who.shakeHands(e); taken {
				return reason
			}
		}
		if t.IsCluster() {
			return s.spreader.spread(e)
		}
	}
	return s.toNode(e, t.NodeAt(e.place))
}

func (s *Session) pause(e *request, d time.Duration) wait {
	e.retry.pause = 0
	return s.waiter.await(e, forPause, nil, func(done func(error)) { s.hub.env.Host.After(d, func() { done(nil) }) })
}

func (s *Session) routeLocal(e *request) wait {
	if e.spec.Role == command.Attack {
		s.hub.env.Log.Warn("a client sent HTTP and was closed", zap.Stringer("client", s.conn.RemoteAddr()))
		s.lose("it speaks HTTP")
		return notWaiting
	}
	if !s.queue.settled() || s.queue.head != e {
		return forEarlier
	}
	reason, refusal := s.who.check(e)
	// In some states only Redis knows the right answer, or whether there is one.
	switch p := s.privates.deciding(); {
	case reason != notWaiting || e.state != unsent:
		return reason
	case e.malformed:
		if err := s.in.retry(); err != nil {
			e.refuse("ERR " + err.Error())
			s.close()
		} else {
			s.in.lenient = s.phase == greeting
			e.answer(nil)
		}
	case p != nil:
		return p.send(e)
	case e.spec.Role == command.Quit:
		e.answer([]byte(resp.OK))
		s.close()
	case s.tx.open != nil:
		s.tx.open.refuse(e, "ERR nearside: NEARSIDE is not allowed inside a transaction")
	case refusal != nil:
		e.answer(refusal)
	default:
		return s.administer(e)
	}
	return notWaiting
}

// toNode takes a request to its node, by the line if it can.
func (s *Session) toNode(e *request, node *upstream.Node) wait {
	if s.hub.stale && s.reader.standIn(e, node) {
		return notWaiting
	}
	if s.who.locked {
		return s.privates.send(e, node)
	}
	if e.spec.Role == command.Watch && s.tx.strays(e, node) {
		return notWaiting
	}
	v, reason := s.who.admit(e, node)
	if v == nil {
		return reason
	}
	if s.tx.gatherWhole(e); e.forLine && !e.retry.avoidLine && (!e.retry.asking || !e.isScript()) && !e.alone && e.prefix == nil && e.batch > v.noLine &&
		(!s.privates.waits || e.isRead()) && !s.spreader.needsPrivate() {
		if reason, taken := s.byLine(e, v); taken {
			return reason
		}
	}
	return s.privates.send(e, node)
}

// byLine answers a request from the cache or puts it on the line, unless it had better go privately.
func (s *Session) byLine(e *request, v *visit) (reason wait, taken bool) {
	q := &s.queue
	if !q.mayFollow(e, v.node, false) {
		return forEarlier, true
	}
	line := v.pass.SharedConn(s.who.login.DB)
	if line == nil {
		return s.openLine(e, v), true
	}
	if reason, ok := s.carries(e, v, line); !ok {
		return reason, reason != notWaiting || e.state != unsent
	}
	v.seat.line = line
	// safeguard: in-turn
	if v.seat.head == nil && !e.retry.asking && !v.seat.followsDecision() {
		if reason := s.out.room(e, 0, maxBacklog); reason != notWaiting && q.onLines == 0 && !e.isSmall {
			return reason, true
		}
		if s.reader.answer(e, v) {
			return notWaiting, true
		}
	}
	if q.settled() && (line.StuckInScript(s.now) || s.leadsToPrivate(e)) {
		return notWaiting, false
	}
	size := s.hub.sizes.expect(e)
	if size > smallReply {
		if !s.hub.sizes.suitsLine(e, size, &s.hub.env.Config.Cache) {
			return notWaiting, false
		}
		if reason := s.out.room(e, size, maxReplies); reason != notWaiting {
			return reason, true
		}
	}
	switch crowded := size > modestReply && line.Expected()+size > upstream.SharedBudget && line.Expected() > largeReply; {
	case e.pops() && q.pops >= maxPops, crowded && q.onLines > 0:
		return forRoom, true
	case crowded && size > largeReply:
		return notWaiting, false
	case crowded:
		return s.pause(e, 200*time.Microsecond), true
	}
	if s.who.needConfirmation() {
		// safeguard: provisional-write
		if !e.isRead() || e.isScript() {
			return s.who.awaitConfirmation(e, v.node), true
		}
		e.provisional = true
		s.who.confirmBeside(v.node)
	}
	e.expected, q.lastNode, q.lastSent = size, v.node, e.gather
	if e.isRead() {
		v.seat.read(e)
	} else {
		v.noteWrite(nil)
		v.seat.write(e)
	}
	return notWaiting, true
}

// openLine waits for the client's line. If no more connections can be opened, its
// requests go on those that exist.
func (s *Session) openLine(e *request, v *visit) wait {
	return s.waiter.await(e, forLine, v.node, func(done func(error)) {
		v.pass.User().OpenShared(s.who.login, func(err error) {
			if errors.Is(err, upstream.ErrNoConnection) {
				v.noLine, err = s.in.batch, nil
			}
			done(err)
		})
	})
}

// carries reports whether the line gives a request the reply that Redis would.
func (s *Session) carries(e *request, v *visit, line *upstream.SharedConn) (reason wait, ok bool) {
	a, resp3 := v.pass.User(), s.who.login.RESP3
	if may, _ := a.Transacts(); (resp3 && !line.RESP3()) || (e.tx != nil && !may) {
		return notWaiting, false
	}
	if !resp3 && !e.isRead() && line.RESP3() && line.MixedNulls() && (e.spec.Shape(e.args) == resp.NullArray || (e.tx != nil && e.tx.nullArrays)) {
		return notWaiting, false
	}
	if !e.isScript() {
		return notWaiting, true
	}
	carries, known := a.Scripts()
	if known || e.probed {
		return notWaiting, carries
	}
	e.probed = true
	return s.waiter.await(e, forProbe, v.node, func(done func(error)) { a.ProbeScripts(e.isRead(), func() { done(nil) }) }), false
}

// leadsToPrivate reports whether the requests that came with this one would have to
// change connections, which costs a round trip. Then they all go privately, in one.
func (s *Session) leadsToPrivate(first *request) bool {
	if first.next == nil || s.topology.IsCluster() {
		return false
	}
	pops, v := 0, s.who.visit(s.topology.Primaries[0])
	scripts, known := v.pass.User().Scripts()
	for e := first; e != nil; e = e.next {
		if e.state != unsent || e.spec.Route == command.Local {
			break
		}
		if s.tx.gatherWhole(e); e.pops() {
			pops++
		}
		if !e.forLine || pops > maxPops || (known && !scripts && e.isScript()) || (s.privates.waits && !e.isRead()) {
			return true
		}
	}
	return false
}
