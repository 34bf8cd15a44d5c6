package local

import (
	"fmt"
	"slices"

	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// An admin sees every user's key names, and changes settings for all of them. So unless
// admin.users says otherwise, it is a user whom Redis lets read and write every key.

// requireAdmin refuses a request unless its client is an admin. It may have to ask Redis first.
func (c *Commands) requireAdmin(req *request.Request, subcommand string) request.Outcome {
	b := c.Backend
	name := c.Login.UserName()
	listed := b.Config.Admin.Users
	refuse := func(why string) request.Outcome {
		return req.Refuse(fmt.Sprintf("NOPERM User %s may not run NEARSIDE %s: %s", name, subcommand, why))
	}
	switch {
	case listed != nil && !slices.Contains(listed, name):
		return refuse("see admin.users")
	case !b.Reached:
		return refuse("Redis has not been reached yet, so nothing shows who this client is")
	}

	// While Redis cannot be reached, what it last said counts.
	var node *upstream.Node
	var user *upstream.UserPool
	if b.Router.Topology() != nil {
		node = c.Queue.DefaultNode()
		user = node.UserPoolOf(c.Login.Credentials)
	}
	reachable := user != nil && !node.Down() && !node.ServesStale(b.Now)
	if reachable {
		if outcome := c.Login.Confirm(node); outcome.Stops() {
			return outcome
		}
	}
	if listed != nil {
		return request.Proceed()
	}

	scope := upstream.UnknownScope
	if user != nil {
		scope = user.KeyScope()
	}
	switch {
	case reachable && !req.WasAsked(request.AboutAcceptance) && !user.KnowsKeyScope(b.Now):
		req.NoteAsked(request.AboutAcceptance)
		return request.Await(request.ForQuestion, nil, func(done func(error)) {
			user.ProbeKeyScope(func() { done(nil) })
		})
	// safeguard: admin-scope
	case scope == upstream.SomeKeys:
		return refuse("it is for users who may GET and SET every key, or those in admin.users")
	case scope == upstream.UnknownScope:
		return refuse("Redis cannot be asked whether it may read and write every key; admin.users would not need that")
	}
	return request.Proceed()
}
