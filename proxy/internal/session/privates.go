package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/upstream"
)

const (
	// nameLinger is how long a client with a name keeps a connection that it has no use
	// for, since naming one costs Redis two commands.
	nameLinger = 100 * time.Millisecond
	// halfCloseGrace is how long a command that may block gets to show that it does not,
	// where a half-close would cost state that later requests need. A pop gets none: its
	// client may have left, and would take a job along.
	halfCloseGrace = 250 * time.Millisecond
)

// privates is the connections that a client has borrowed: at most one for each node,
// and on a Cluster one more for keyspace notifications. Each goes back to its pool when
// it owes no reply and holds no state.
type privates struct {
	s      *Session
	all    []*private
	waits  bool          // the client uses WAIT, so it keeps its connections for all its writes
	active time.Duration // when it last advanced
}

func (ps *privates) find(has func(*private) bool) *private {
	if i := slices.IndexFunc(ps.all, has); i >= 0 {
		return ps.all[i]
	}
	return nil
}

func (ps *privates) to(node *upstream.Node, mirror bool) *private {
	return ps.find(func(p *private) bool { return p.conn.Node() == node && p.mirror == mirror })
}

// deciding returns the connection whose state changes the reply to any command at all.
func (ps *privates) deciding() *private { return ps.find((*private).decidesReplies) }

func (ps *privates) watching() *private { return ps.find(func(p *private) bool { return p.watching }) }

func (ps *privates) inMulti() bool {
	return ps.find(func(p *private) bool { return p.multi || p.queuing }) != nil
}

func (ps *privates) holdState() bool { return ps.find((*private).holdsState) != nil }

func (ps *privates) blocked() bool {
	return ps.find(func(p *private) bool { return p.blocking > 0 }) != nil
}

func (ps *privates) buffered() (size int) {
	for _, p := range ps.all {
		size += p.conn.Buffered()
	}
	return size
}

// insisting returns the connection on which a request has to follow the earlier ones.
// On a single server the rest of a batch does, to keep it pipelined. A new batch waits
// for them instead, so that a client which is never quiet gets back to the line.
func (ps *privates) insisting(e *request) *private {
	if len(ps.all) == 0 {
		return nil
	}
	if ps.s.topology.IsCluster() {
		_, subscribes := subscriptionRoles[e.spec.Role]
		if p := ps.deciding(); p != nil && !e.mutes() && (p.raw || (!subscribes && e.spec.Role != command.Reset)) {
			return p
		}
		return nil
	}
	p := ps.all[0]
	if p.holdsState() || p.changing > 0 || p.blocking > 0 || (ps.s.queue.onPrivates > 0 && p.batch == e.batch && !e.logsIn() && !p.anyDB) {
		return p
	}
	return nil
}

// send sends a request on the client's connection to a node, which it borrows if need be.
func (ps *privates) send(e *request, node *upstream.Node) wait {
	s, login := ps.s, &ps.s.who.login
	if !s.queue.mayFollow(e, node, true) {
		return forEarlier
	}
	// safeguard: provisional-private
	if !s.who.locked && s.who.needConfirmation() {
		return s.who.awaitConfirmation(e, node)
	}
	anyDB := e.spec.Stateless && e.tx == nil && e.next == nil && len(s.spreader.settings) == 0
	p := ps.to(node, e.mirror)
	if p != nil && p.anyDB && !anyDB {
		if !p.idle() {
			return forEarlier
		}
		p.release()
		p = nil
	}
	if p != nil {
		return p.send(e)
	}
	p = &private{s: s, mirror: e.mirror}
	if !s.who.locked {
		if conn := s.who.visit(node).pass.User().Take(login, anyDB, p); conn != nil {
			ps.add(p, conn)
			return p.send(e)
		}
	}
	return s.waiter.await(e, forConnection, node, func(done func(error)) {
		node.Borrow(*login, anyDB, s.who.locked, p, func(conn *upstream.DedicatedConn, err error) {
			switch {
			case err != nil && upstream.Denied(err) && !login.Auth && !s.who.locked:
				s.who.locked, err = true, nil
			case err != nil:
			case s.phase == ended:
				conn.Release()
			case s.who.locked && conn.User() != nil: // Redis wants no password any more
				conn.Release()
				s.who.locked, s.phase = false, min(s.phase, greeting)
			default:
				ps.add(p, conn)
			}
			done(err)
		})
	})
}

func (ps *privates) add(p *private, conn *upstream.DedicatedConn) {
	s := ps.s
	p.conn, p.anyDB, p.used = conn, conn.DB() != s.who.login.DB, s.now
	ps.all = append(ps.all, p)
	s.hub.roster.watch(s)
	if !p.mirror {
		s.spreader.replay(p)
	}
}

// settle is the last step of the session's advance.
func (ps *privates) settle() {
	ps.active = ps.s.now
	for _, p := range ps.all {
		p.stamp()
		p.throttle()
	}
	if ps.s.hub.endsPops() {
		ps.endPops()
	}
	if ps.s.waiter.reason != forConnection { // or the one that has just come would go back unused
		ps.releaseIdle(ps.s.who.login.Name == "")
	}
}

// releaseIdle gives back the connections that the client would not miss.
func (ps *privates) releaseIdle(atOnce bool) {
	for i := len(ps.all) - 1; i >= 0; i-- {
		if p := ps.all[i]; p.idle() && !p.holdsAnything() && !p.halfClosed && (!ps.waits || p.anyDB) && (atOnce || ps.s.now-p.used > nameLinger) {
			p.release()
		}
	}
}

func (ps *privates) tend() {
	s := ps.s
	s.spreader.followPrimaries()
	ps.releaseIdle(false)
	for _, p := range ps.all {
		// Redis's timeout is for idle clients, and this one may be busy elsewhere.
		if p.idle() && p.takesOwnCommands() {
			p.conn.KeepAlive(ps.active > p.conn.LastHeard()+time.Millisecond && ps.active > p.used, s.now)
		}
	}
	if s.leaving() || s.hub.endsPops() {
		s.wake()
	}
}

// halfClose passes a client's half-close on where a reply may never come. Redis then ends
// the command, unless it has answered it. It reports whether that has yet to be seen.
func (ps *privates) halfClose() (pending bool) {
	s := ps.s
	if s.in.eof && s.in.full && ps.popping() {
		s.wake() // to send the rest first
		return true
	}
	more := s.queue.cursor != nil || !s.in.empty()
	for _, p := range ps.all {
		if !p.halfClosed && p.needsHalfClose(more) {
			p.halfClose()
		}
		pending = pending || p.halfClosed
	}
	return pending
}

// needsHalfClose is for a client that is leaving. With more, it has requests that are not sent yet.
func (p *private) needsHalfClose(more bool) bool {
	s := p.s
	switch {
	case p.raw:
		return !more
	case p.blocking == 0:
		return false
	case p.popping():
		return s.in.eof // as Redis would see it directly; otherwise the client is there to take a job
	case !s.in.eof && p.conn.Buffered() > 0:
		return false // Redis would drop the rest of that reply
	case more && (p.holdsAnything() || p.changing > 0):
		return s.now-p.used >= halfCloseGrace
	}
	return true
}

func (ps *privates) closeAll() {
	for len(ps.all) > 0 {
		if p := ps.all[0]; p.idle() && !p.holdsAnything() && !p.halfClosed {
			p.release()
		} else {
			p.remove()
			p.conn.Close()
			p.abandon()
		}
	}
}
