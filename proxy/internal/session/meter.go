package session

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

// meter counts a client's round trips, and how often each waited for Redis. One begins
// with requests that arrive after a reply has gone out. What is sent because an answer
// has come back is one wait deeper than that answer.
type meter struct {
	s       *Session
	open    bool
	counts  bool // it holds a request for Redis
	replied bool
	depth   int  // of its deepest wait
	cause   int  // of the deepest that has ended
	real    bool // some wait would not have been saved outside shadow mode
	need    status.Need
}

// begin reports whether bytes that have just arrived begin a round trip.
func (m *meter) begin() bool {
	if m.open && !m.replied {
		return false
	}
	m.finish()
	m.open = true
	return true
}

func (m *meter) finish() {
	c := &m.s.hub.counts
	if m.counts {
		switch c.RoundTrips++; {
		case m.depth == 0:
			c.SavedRoundTrips++
		case m.real:
			c.Unsaved[m.need]++
		default:
			c.ShadowRoundTrips++
		}
		c.AddedRoundTrips += uint64(max(m.depth-1, 0))
	}
	*m = meter{s: m.s}
}

// waited notes that a request waits for Redis, and returns the depth of that wait.
func (m *meter) waited(e *request) int { return m.deepen(e, m.cause+1) }

func (m *meter) deepen(e *request, depth int) int {
	s := m.s
	if e.batch != s.in.batch || !m.open || e.spec.Route == command.Local {
		return 0
	}
	if m.counts, m.depth = true, max(m.depth, depth); !m.real && e.shadow != shadowHit {
		m.real, m.need = true, s.needOf(e)
		var key []byte
		if len(e.args) > 1 && e.isData() && !e.isScript() && e.spec.Cluster == command.BySlot && !e.spec.Stateless {
			key = e.args[1]
		}
		s.hub.advisor.Waited(e.spec.Name, key, s.now)
	}
	return depth
}

func (m *meter) returned(depth int) { m.cause = max(m.cause, depth) }

func (m *meter) completed(e *request) {
	if e.batch == m.s.in.batch && e.spec != nil && m.open {
		m.counts = m.counts || e.spec.Route != command.Local
		m.returned(e.depth)
	}
}

func (s *Session) needOf(e *request) status.Need {
	role, cache := e.spec.Role, &s.hub.env.Config.Cache
	switch {
	case e.behind:
		return status.NeedOrder
	case (role >= command.Multi && role <= command.Unwatch) || s.tx.open != nil || s.privates.inMulti() || s.privates.watching() != nil:
		return status.NeedTransaction
	case e.isHandshake():
		return status.NeedHandshake
	case e.spec.Route == command.Write:
		return status.NeedWrite
	case role != command.Plain || (e.spec.Known() && e.spec.MayBlock(e.args)) || s.privates.holdState():
		return status.NeedBlocking
	case e.spec.Cache == command.Never || len(e.args) < 2:
		return status.NeedCommand
	}
	if t := cache.For(e.args[1]); t.Mode == config.ModeBypass || t.Consistency == config.Strict ||
		(e.seat != nil && !e.seat.line.Cache.Tracking && t.Consistency != config.Timed) {
		return status.NeedExcluded
	}
	return status.NeedMiss
}
