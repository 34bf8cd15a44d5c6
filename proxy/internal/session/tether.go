package session

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// NodeKeys names the nodes whose connections the hub can adopt.
func (h *Frontend) NodeKeys() (keys []string) {
	if t := h.router.Topology(); t != nil {
		for _, n := range t.Primaries {
			keys = append(keys, n.Key(t.IsCluster()))
		}
	}
	return keys
}

// ExportWithConnections is Export for the clients that need one connection, to one of those nodes.
func (h *Frontend) ExportWithConnections(nodeKeys []string, take func(client, redis wire.Conn, state clientstate.Client) bool) {
	for i := len(h.roster.all) - 1; i >= 0; i-- {
		s := h.roster.all[i]
		if len(s.privates.all) != 1 || s.phase != serving || s.in.eof || s.tooMuchUnparsed() || s.who.locked ||
			!s.tx.idle() || len(s.spreader.settings) > 0 || s.spreader.caching != nil {
			continue
		}
		p := s.privates.all[0]
		if tether := p.tether(); tether != nil && slices.Contains(nodeKeys, tether.Conn.Node) {
			state := s.state(h.env.Host.Now())
			state.Unparsed = append(s.queue.unsentBytes(), state.Unparsed...)
			if state.Tether = tether; take(gateOf(s).Conn, p.conn.Conn(), state) {
				s.retire()
			}
		}
	}
}

// tether returns nil if the client can do without the connection, or has more state
// than a Tether holds.
func (p *private) tether() *clientstate.Connection {
	if p.multi || p.queuing || p.watching || p.raw || p.unsure || p.mirror || p.anyDB || p.closing || p.halfClosed || p.unblocked || p.conn.User() == nil ||
		(p.blocking == 0 && (!p.idle() || !p.holdsAnything())) {
		return nil
	}
	t := &clientstate.Connection{
		Subscriptions: p.subscriptions, Tracking: p.tracking, Sticky: p.sticky,
		Irreplaceable: p.irreplaceable, RanScript: p.ranScript, Prefixed: p.prefixed,
	}
	next := p.s.queue.head
	for _, x := range p.expected.All() {
		switch e := x.request; {
		case x.purpose == stamps:
			t.Owed = append(t.Owed, nil)
		case x.purpose == completes && e == next && x.role == command.Plain && e.tx == nil && e.gather == nil && !e.silent:
			t.Owed, next = append(t.Owed, bytes.Clone(e.raw)), e.next
			describeSlices(t, e.slices, p.s.hub.env.Host.Now())
		default:
			return nil
		}
	}
	for ; next != nil; next = next.next { // such as a write that waits for the pop
		if !next.asReceived() {
			return nil
		}
	}
	t.Conn = p.conn.Describe(p.s.topology.IsCluster())
	return t
}

// asReceived reports whether a request is unsent, and its bytes are all that there is to it.
func (e *request) asReceived() bool {
	own := e.silent || e.gather != nil || e.malformed
	return e.state == unsent && !own && e.tx == nil && e.prefix == nil && e.slices == nil
}

// unsentBytes returns the unsent requests, for another Hub to parse again.
func (q *queue) unsentBytes() (raw []byte) {
	for e := q.head; e != nil; e = e.next {
		if e.state == unsent {
			raw = append(raw, e.raw...)
		}
	}
	return raw
}

func describeSlices(t *clientstate.Connection, pop *popSlices, now time.Duration) {
	if pop == nil {
		return
	}
	t.Sliced = true
	t.SliceLeft = pop.sliceEnd - now
	if pop.deadline != 0 {
		t.TimeoutLeft = max(pop.deadline-now, 1)
	}
}

// slicesOf returns the slices of the request at an index of Owed, or nil.
func slicesOf(t *clientstate.Connection, index int, now time.Duration) *popSlices {
	last := !slices.ContainsFunc(t.Owed[index+1:], func(raw []byte) bool { return len(raw) > 0 })
	if !t.Sliced || !last {
		return nil
	}
	pop := &popSlices{sliceEnd: now + t.SliceLeft}
	if t.TimeoutLeft != 0 {
		pop.deadline = now + t.TimeoutLeft
	}
	return pop
}

// Arrival imports a client with a Tether. Client and then Redis are the acceptors of its
// two sockets, and Finish must follow even if one of them could not be adopted.
type Arrival struct {
	hub   *Frontend
	state clientstate.Client
	s     *Session
}

// ImportWithConnection begins an Arrival. It is safe from any goroutine.
func (h *Frontend) ImportWithConnection(state clientstate.Client) clientstate.Import {
	a := &Arrival{hub: h, state: state}
	return clientstate.Import{Client: a.Client, Redis: a.Redis, Finish: a.Finish}
}

// Client is a wire.Acceptor.
func (a *Arrival) Client(conn wire.Conn, peer wire.Peer) wire.Handler {
	state := a.state
	state.Unparsed = nil // which must wait for the connection, like all that follows it
	conn.SetReading(false)
	a.s = a.hub.Import(state)(conn, peer).(*Session)
	return a.s
}

// Redis is a wire.Acceptor.
func (a *Arrival) Redis(conn wire.Conn, _ wire.Peer) wire.Handler {
	s, t, h := a.s, a.state.Tether, a.hub
	i := slices.Index(h.NodeKeys(), t.Conn.Node)
	if s == nil || s.phase != serving || i < 0 {
		conn.Abort()
		return nil
	}
	a.s, s.now, s.topology = nil, h.env.Host.Now(), h.router.Topology()
	node, p := s.topology.Primaries[i], &private{s: s, spent: true} // nothing says what it has carried
	borrowed, handler := node.Adopt(conn, t.Conn, p)
	s.privates.add(p, borrowed)
	for i, raw := range t.Owed {
		if len(raw) == 0 {
			p.expect(expectation{purpose: discarded, small: true})
			continue
		}
		e := s.newRequest(command.Lookup(resp.Split(nil, raw)), raw)
		e.slices = slicesOf(t, i, s.now)
		s.queue.push(e)
		e.private, s.queue.lastNode = p, node
		s.queue.set(e, sent)
		p.expectCommand(e, e.spec, e.args, completes)
		s.who.visit(node).noteWrite(p)
	}
	p.subscriptions, p.tracking, p.sticky = t.Subscriptions, t.Tracking, t.Sticky
	p.irreplaceable, p.ranScript, p.prefixed, p.unstamped = t.Irreplaceable, t.RanScript, t.Prefixed, false
	if len(a.state.Unparsed) > 0 {
		s.in.add(a.state.Unparsed)
		s.in.box.Keep()
	}
	s.conn.SetReading(true)
	s.wake()
	return handler
}

// Finish closes the client if it has come without its connection.
func (a *Arrival) Finish() {
	if a.s != nil {
		a.s.abort("its connection to Redis was lost in the hand-over")
	}
}
