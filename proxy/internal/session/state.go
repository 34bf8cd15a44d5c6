package session

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream"
)

// Export offers take each client that is between requests and holds no state in Redis,
// and lets go of those that it takes. It returns how many are left. So that a busy one
// comes to rest, it is not read for a moment: call Export again soon, or else Resume.
func (h *Frontend) Export(take func(wire.Conn, clientstate.Client) bool) (left int) {
	now := h.env.Host.Now()
	for i := len(h.roster.all) - 1; i >= 0; i-- {
		s := h.roster.all[i]
		if g := gateOf(s); s.mayMove() && take(g.Conn, s.state(now)) {
			s.retire()
		} else {
			g.tryAgain(now)
		}
	}
	return len(h.roster.all)
}

// mayMove reports whether a State is all that the client is.
func (s *Session) mayMove() bool {
	if s.queue.head != nil || s.phase >= closing || s.in.eof || s.tooMuchUnparsed() {
		return false
	}
	s.privates.waits = false
	s.privates.releaseIdle(true)
	return len(s.privates.all) == 0 && s.tx.idle() && len(s.spreader.settings) == 0
}

// tooMuchUnparsed reports whether the inbox is too large to copy for each offer, which may be refused.
func (s *Session) tooMuchUnparsed() bool { return len(s.in.box.Bytes()) > maxUnparsed }

func (s *Session) state(now time.Duration) clientstate.Client {
	state := clientstate.Client{
		ID: s.id, Age: now - s.since, Trusted: s.trusted, Login: s.who.login,
		Greeted: s.phase == serving, Locked: s.who.locked, Lent: s.who.lent, Unparsed: bytes.Clone(s.in.box.Bytes()),
		Withheld: s.sentinel.withheld, Events: s.sentinel.events,
	}
	s.who.exportWrites(&state)
	return state
}

// LastID returns how many ids have been given to clients.
func (h *Frontend) LastID() int64 { return h.roster.lastID }

// SkipIDs keeps new clients from getting the ids of another Hub's, up to its LastID.
func (h *Frontend) SkipIDs(last int64) { h.roster.lastID = max(h.roster.lastID, last) }

// Import returns the acceptor for a client that another Hub has exported. Redis judges
// its credentials anew.
func (h *Frontend) Import(state clientstate.Client) wire.Acceptor {
	return func(conn wire.Conn, _ wire.Peer) wire.Handler {
		if state.Lent && !h.env.Config.Upstream.LoginClients {
			state.Login.Credentials, state.Login.SelectedAs, state.Lent, state.Greeted = upstream.Credentials{}, upstream.Credentials{}, false, false
		}
		s := newSession(h, conn, wire.Peer{Trusted: state.Trusted}, state.ID)
		s.since -= state.Age
		s.who.login, s.who.locked, s.who.lent = state.Login, state.Locked, state.Lent
		s.who.importWrites(&state)
		s.sentinel.withheld, s.sentinel.events = state.Withheld, state.Events
		if s.who.relend(); state.Greeted {
			s.phase = serving
		}
		h.SkipIDs(state.ID - firstClientID)
		s.index, h.roster.all = len(h.roster.all), append(h.roster.all, s)
		if len(state.Unparsed) > 0 {
			s.in.add(state.Unparsed)
			s.in.box.Keep()
			s.wake()
		}
		return s
	}
}

// Quiet stops reading from the clients until Resume, and reports whether all that they
// have sent has been answered, but for commands that block and take no job. Call it until it has.
func (h *Frontend) Quiet() bool {
	quiet := true
	h.moving = true
	for _, s := range h.roster.all {
		g := gateOf(s)
		g.armed = true
		g.shut(!s.privates.blocked())
		quiet = quiet && (s.queue.head == nil || s.privates.blocked()) && !s.privates.popping()
		if s.privates.popping() {
			s.wake()
		}
	}
	return quiet
}

// Resume reads again from the clients that Export or Quiet has stopped.
func (h *Frontend) Resume() {
	h.moving = false
	for _, s := range h.roster.all {
		if g, gated := s.conn.(*gate); gated {
			g.shut(false)
			s.conn = g.Conn
		}
	}
}

const (
	// maxShut is how long a client is left unread, in the hope that it comes to rest.
	maxShut = time.Second
	// maxRespite is the longest that one which could not move is then left alone.
	maxRespite = 100 * time.Millisecond
)

// gate is the connection of a client that is wanted at rest. When armed, it stops reading
// as a reply leaves, and so before the request that the reply would prompt. Until then it
// reads, because a blocked client that leaves must be seen to, or it would take a job along.
type gate struct {
	wire.Conn
	s             *Session
	armed, closed bool
	since         time.Duration // when it closed, or was last disarmed
	respite       time.Duration
}

func gateOf(s *Session) *gate {
	g, gated := s.conn.(*gate)
	if !gated {
		g = &gate{Conn: s.conn, s: s}
		s.conn = g
	}
	return g
}

func (g *gate) Write(p []byte) {
	g.Conn.Write(p)
	g.shut(g.armed)
}

func (g *gate) Give(p []byte) {
	g.Conn.Give(p)
	g.shut(g.armed)
}

func (g *gate) SetReading(on bool) { g.Conn.SetReading(on && !g.closed) }

func (g *gate) shut(closed bool) {
	if closed != g.closed {
		g.closed, g.since = closed, g.s.hub.env.Host.Now()
		g.SetReading(!g.s.in.paused)
	}
}

// tryAgain follows a turn in which the client has not moved.
func (g *gate) tryAgain(now time.Duration) {
	switch s := g.s; {
	case s.privates.blocked():
		g.armed = true
		g.shut(false)
	case !g.closed:
		g.armed = now-g.since >= g.respite
	case (s.queue.head == nil && g.Backlog() == 0) || now-g.since > maxShut || (g.Backlog() > 0 && now-g.since > maxRespite):
		// It holds state, or cannot leave its socket, or sends all before it reads.
		g.armed, g.respite = false, min(2*g.respite+time.Millisecond, maxRespite)
		g.shut(false)
	}
}
