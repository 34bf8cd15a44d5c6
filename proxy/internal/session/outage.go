package session

import (
	"errors"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// Promise 11: faults look as they do on Redis. Client libraries retry a lost connection,
// and take an error reply as final. So the proxy makes up no error for a Redis that it has
// lost: it closes its clients, and refuses new ones until Redis is back. Accepting and then
// closing would fail the calls that node-redis has queued, and silence would hang a PHP
// request that could have fallen back at once.

// availability is how the proxy stands towards its clients.
type availability uint8

const (
	available    availability = iota // some primary is up, or none has ever been
	holding                          // none is, and requests wait for up to upstream.hold
	servingStale                     // after that, under stale-if-error: what cannot be served gets an error
	refusing                         // after that, otherwise: it has no clients, and takes none
)

// outage is the proxy's availability, and when it was last available.
type outage struct {
	state availability
	since time.Duration
}

// followOutage brings the availability up to date with the primaries.
func (h *Frontend) followOutage() {
	was := h.outage.state
	if was == available {
		h.outage.since = h.env.Host.Now()
	}
	h.outage.state = h.availability()
	if (was == refusing) != (h.outage.state == refusing) {
		h.env.Host.SetAccepting(was == refusing) // first, since the clients will dial again at once
		if was != refusing {
			h.env.Log.Warn("clients are closed and refused until Redis is back")
		}
	}
	if h.outage.state == refusing {
		for _, s := range slices.Clone(h.roster.all) {
			s.dismiss()
		}
	}
}

// reconnectClients closes the clients that have stayed through an outage.
func (h *Frontend) reconnectClients() {
	if h.stale {
		return // they take errors for what cannot be served
	}
	for _, s := range h.roster.all {
		s.close()
	}
}

func (h *Frontend) availability() availability {
	nodes := h.router.Primaries()
	someNotDown := slices.ContainsFunc(nodes, func(n *upstream.Node) bool { return !n.Down() })
	switch {
	case !h.env.Reached:
		return available // the likely cause is the config, which an error can name
	case slices.ContainsFunc(nodes, (*upstream.Node).Up):
		return available
	case someNotDown && h.outage.state == available:
		return available // a failover neither starts an outage nor ends one by itself
	case h.outageAge() < h.env.Config.Upstream.Hold:
		return holding
	// safeguard: refusing
	case h.stale:
		return servingStale
	}
	return refusing
}

func (h *Frontend) outageAge() time.Duration {
	if h.outage.state == available {
		return 0 // it has only just begun
	}
	return h.env.Host.Now() - h.outage.since
}

// InOutage reports whether Redis has been lost.
func (h *Frontend) InOutage() bool { return h.outage.state != available }

// InheritOutage has a Redis that was never reached count as lost, as it was for the
// process before this one.
func (h *Frontend) InheritOutage() {
	h.env.Reached = true
	h.followOutage()
}

// dismiss closes the client, after sending it the replies that have already come.
func (s *Session) dismiss() {
	if s.queue.head == nil && s.conn.Backlog() == 0 {
		s.out.gone = true // or its descriptor would be kept until it notices
		s.end()
		return
	}
	s.close()
	s.advance()
	if s.phase != ended {
		s.hub.counts.DroppedClients++ // it was still owed a reply
		s.end()
	}
}

// waitsOut reports whether a request that has found no way to a node is to try again.
func (h *Frontend) waitsOut(node *upstream.Node, err error) bool {
	settings := &h.env.Config.Upstream
	switch {
	case errors.Is(err, upstream.ErrNoAnswer):
		return true
	case !errors.Is(err, upstream.ErrUnreachable) || !h.env.Reached:
		return false
	case !node.Down():
		return true
	case h.availability() == available: // it is one node of a Cluster, whose replica may take over
		return h.env.Host.Now()-node.DownSince() < max(settings.Timeout, settings.Hold)
	}
	return h.availability() != servingStale
}

// fail answers a request that could not be sent, or closes its client.
func (s *Session) fail(e *request, err error) {
	if upstream.Denied(err) && s.who.login.Auth && !s.who.lent {
		e.lose("Redis no longer accepts its credentials")
		return
	}
	inOutage := errors.Is(err, upstream.ErrUnreachable) && s.hub.env.Reached
	refusal := s.refusalFor(err, inOutage)
	if s.sentinel.admits(e, refusal) {
		return // it has been answered as a sentinel would
	}
	if errors.Is(err, upstream.ErrUndialable) || (inOutage && e.leavesState()) {
		e.lose(err.Error()) // with no reply, so that its library connects again
		return
	}
	if s.tx.fail(e, refusal) {
		return // it has been answered as a part of its transaction
	}
	e.answer(refusal)
	if !s.outlives(e, err) {
		s.lose(string(refusal.Text()))
	}
}

func (s *Session) refusalFor(err error, inOutage bool) resp.Reply {
	if refusal := upstream.Refused(err); refusal != nil {
		return refusal
	}
	if inOutage && s.topology.IsCluster() && s.hub.availability() == available {
		return resp.AppendError(nil, "CLUSTERDOWN nearside: "+err.Error()) // which cluster clients retry
	}
	return resp.AppendError(nil, "ERR nearside: "+err.Error())
}

// outlives reports whether the client may stay after that error for a request.
func (s *Session) outlives(e *request, err error) bool {
	switch role := e.spec.Role; {
	case role == command.Multi || role == command.Watch || role == command.Select || role == command.Stream:
		return false // what is pipelined behind these must not run as if they had worked
	case upstream.Refused(err) != nil:
		return true // Redis would have said the same
	case !s.hub.env.Reached || s.hub.router.Topology() == nil:
		return false
	}
	return !e.leavesState()
}

// leavesState reports whether a request asks for something that lasts. A library that gets
// an error for SUBSCRIBE keeps its connection, and never hears a message.
func (e *request) leavesState() bool {
	switch role := e.spec.Role; role {
	case command.SetName, command.SetInfo:
		return false // nothing depends on a name
	case command.Multi, command.Watch, command.Stream:
		return true
	default:
		return changesState(role)
	}
}
