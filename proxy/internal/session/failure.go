package session

import (
	"errors"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file is what becomes of a request that has found no way to Redis. None of it was sent.
// During an outage most clients are closed before it comes to this; see package backend.

// failureOf returns why a request is not to wait, if its like has just waited in vain.
func (s *Session) failureOf(req *request.Request, wait request.Outcome) error {
	if !wait.Reason.IsForRedis() {
		return nil
	}
	err := s.waiter.failureAt(wait.Node, req)
	if err == nil || s.backend.ShouldRetry(wait.Node, err) {
		return nil
	}
	return err
}

// fail answers a request whose wait has failed, or closes its client, unless it has another way.
func (s *Session) fail(req *request.Request, reason request.Wait, err error) {
	if reason == request.ForDedicated {
		takenBack := s.shared.TakeBack(req, err)
		if takenBack {
			s.waiter.forgetFailure() // it says nothing of the shared connection
			return
		}
	}
	if reason == request.ForLogin || reason == request.ForShared {
		takenOver := s.dedicated.TakeOver()
		if takenOver {
			s.waiter.forgetFailure() // it says nothing of the connection that the client has
			return
		}
	}
	if reason == request.ForLogin && s.login.IsBarred() {
		// Nothing shows whether Redis wants a password, and it may come back without one.
		defer s.login.Reject()
	}
	if upstream.Denied(err) && s.login.HasOwnCredentials() {
		req.Lose("Redis no longer accepts its credentials")
		return
	}

	inOutage := errors.Is(err, upstream.ErrUnreachable) && s.backend.Reached
	refusal := s.refusalFor(err, inOutage)
	answered := s.takeRefusedLogin(req, refusal)
	if answered {
		return
	}
	if errors.Is(err, upstream.ErrUndialable) || (inOutage && leavesState(req)) {
		req.Lose(err.Error()) // with no reply, so that its library connects again
		return
	}
	answered = s.transaction.TakeFailure(req, refusal)
	if answered {
		return
	}
	req.Answer(refusal)
	if !s.mayStayAfter(req, err) {
		s.queue.Fail(string(refusal.Text()))
	}
}

func (s *Session) refusalFor(err error, inOutage bool) resp.Reply {
	if refusal := upstream.Refused(err); refusal != nil {
		return refusal
	}
	if inOutage && s.queue.Topology.IsCluster() && s.backend.CurrentAvailability() == backend.Available {
		return resp.AppendError(nil, "CLUSTERDOWN nearside: "+err.Error()) // which cluster clients retry
	}
	return resp.AppendError(nil, "ERR nearside: "+err.Error())
}

// mayStayAfter reports whether the client may stay connected after that error for a request.
func (s *Session) mayStayAfter(req *request.Request, err error) bool {
	switch req.Spec.Role {
	case command.Multi, command.Watch, command.Select, command.Stream:
		return false // what is pipelined after these must not run as if they had worked
	default:
	}
	switch {
	case upstream.Refused(err) != nil:
		return true // Redis would have said the same
	case !s.backend.Reached || s.backend.Router.Topology() == nil:
		return false
	}
	return !leavesState(req)
}

// leavesState reports whether a request asks for something that lasts. A library that gets
// an error for SUBSCRIBE keeps its connection, and never hears a message.
func leavesState(req *request.Request) bool {
	switch req.Spec.Role {
	case command.SetName, command.SetInfo:
		return false // nothing depends on a name
	case command.Multi, command.Watch, command.Stream:
		return true
	default:
		return dedicated.ChangesState(req.Spec.Role)
	}
}
