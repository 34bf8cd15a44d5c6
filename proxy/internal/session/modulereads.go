package session

import (
	"slices"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// A module read goes the way of any cached read, unless its client speaks RESP2. Then it may only
// hit, and a miss takes a dedicated connection. backend/modulefills.go says why.

// followProtocol gives a request's module reads their rows for the client's present protocol.
func (s *Session) followProtocol(req *request.Request) {
	req.Spec = req.Spec.InProtocol(s.login.RESP3)
	if req.Tx == nil {
		return
	}
	for i := range req.Tx.Commands {
		cmd := &req.Tx.Commands[i]
		cmd.Spec = cmd.Spec.InProtocol(s.login.RESP3)
	}
}

// needsModulesOwnBytes reports whether a request has a module read whose reply would have to be converted
// for the client, with nothing to show that this is right. afterWrite says that a write goes ahead of it.
func (s *Session) needsModulesOwnBytes(req *request.Request, conn *upstream.SharedConn, afterWrite bool) bool {
	switch {
	case s.login.RESP3:
		return false
	case req.Tx != nil:
		return slices.ContainsFunc(req.Tx.Commands, func(cmd request.Command) bool { return cmd.Spec.IsModuleRead() })
	case !req.Spec.IsModuleRead():
		return false
	case afterWrite || req.Context.SkipsCache || req.Retry.Asking:
		return true // it would not be answered by what is cached at present
	}
	return !s.backend.ModuleFills.IsCached(conn, req.Spec, req.Args)
}

// moduleReviewer reviews the replies on a client's dedicated connections, and has its module reads filled.
type moduleReviewer struct {
	request.Reviewer
	backend   *backend.Backend
	login     *login.Client
	dedicated *dedicated.Set
}

// Review implements request.Reviewer.
func (r *moduleReviewer) Review(req *request.Request, from *upstream.Node) (final bool) {
	final = r.Reviewer.Review(req, from)
	switch {
	case !final || !req.Spec.IsModuleRead() || r.login.RESP3:
	case req.Retry.Asking: // its slot is not this node's yet
	case r.dedicated.CarriesReads(r.backend.Now): // the client would get no hit
	default:
		if conn := r.login.JoinedConn(from); conn != nil {
			r.backend.ModuleFills.Fill(conn, req.Spec, resp.Request{Args: req.Args, Raw: req.Raw}, req.Reply)
		}
	}
	return final
}
