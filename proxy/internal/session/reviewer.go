package session

import (
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/cluster"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/proxy/internal/shared"
	"github.com/nearside/nearside/upstream"
)

// reviewer shows each of Redis's replies to the parts that learn from it, whichever kind of
// connection it came on.
type reviewer struct {
	shared  *shared.Client
	writes  *dedicated.Writes
	cluster *cluster.Client
}

// Review implements request.Reviewer.
func (r *reviewer) Review(req *request.Request, from *upstream.Node) (final bool) {
	r.shared.Learn(req)
	if req.LeadsBundle() {
		return r.reviewBundle(req, from)
	}
	verdict := req.Verdict()
	if len(verdict) > 0 && verdict[0] == resp.Error {
		from.NoteError(verdict)
		if verdict.HasCode("READONLY") {
			from.NoteReadOnly()
		}
		resent := r.cluster.FollowRedirect(req, from)
		return !resent
	}
	if !req.IsRead() {
		r.writes.NoteAccepted(req, from)
	}
	return true
}

// NoteSpared implements shared.Reviewer. The deadline that the client has been promised rests on an earlier
// write, perhaps another client's. So its WAIT has to count all that the node has done by now.
func (r *reviewer) NoteSpared(req *request.Request, node *upstream.Node) {
	r.writes.NoteShared(node)
	r.writes.NoteAccepted(req, node)
}

func (r *reviewer) reviewBundle(leader *request.Request, from *upstream.Node) (final bool) {
	final = r.cluster.TakeBundleReplies(leader, from)
	if final {
		r.writes.NoteAccepted(leader, from)
	}
	return final
}
