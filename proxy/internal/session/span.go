package session

import (
	"github.com/nearside/nearside/proxy/internal/local"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/request"
)

// This file is the path of a span, which request/span.go describes. It is a short cut through route.go.

// takesSpans reports whether the client's plain writes go straight to a single server's shared connection.
func (s *Session) takesSpans() bool {
	nodes := s.queue.Topology
	switch {
	case nodes == nil || nodes != s.backend.Router.Topology() || nodes.IsCluster():
		return false
	case s.login.Access() != login.Admitted || s.sentinel.Mode() == local.OnlySentinel:
		return false
	}
	return s.dedicated.IsEmpty() && !s.transaction.IsOpen() && !s.dedicated.Writes.UsesWait
}

// routeSpan sends a span, says what it waits for, or else splits it and routes its first write.
func (s *Session) routeSpan(span *request.Request) request.Outcome {
	outcome := s.sendSpan(span)
	mayFail := outcome.Reason.IsForRedis() // and each write would then need its own error
	if outcome.Stops() && !mayFail {
		return outcome
	}
	span.Split()
	return s.route(span)
}

func (s *Session) sendSpan(span *request.Request) request.Outcome {
	var m mode
	s.readMode(&m)
	if !s.takesSpans() || !mayShare(span, &m) {
		return request.Proceed()
	}
	if s.shared.StartsWithSlide(span) {
		return request.Proceed() // ttl-slack may spare that write its trip
	}
	span.Context = m.context
	node := s.queue.Topology.NodeAt(span.Target)
	s.dedicated.Writes.NoteNode(node)
	if s.backend.AnyStale {
		s.shared.TryStale(span, node) // which only takes note of a write
	}
	grant, outcome := s.login.Authorize(node)
	if outcome.Stops() {
		return outcome
	}
	return s.sendShared(span, node, grant, &m)
}
