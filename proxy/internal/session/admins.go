package session

import (
	"fmt"
	"slices"

	"github.com/nearside/nearside/upstream"
)

// An admin sees every user's key names, and changes settings for all of them. So unless
// admin.users says otherwise, it is a user whom Redis lets read and write every key.

// admitAdmin refuses a request unless its client is an admin. It may have to ask Redis first.
func (s *Session) admitAdmin(e *request, subcommand string) wait {
	user, admins := s.who.login.UserName(), s.hub.Config().Admin.Users
	refuse := func(why string) wait {
		e.refuse(fmt.Sprintf("NOPERM User %s may not run NEARSIDE %s: %s", user, subcommand, why))
		return notWaiting
	}
	if admins != nil && !slices.Contains(admins, user) {
		return refuse("see admin.users")
	}

	if !s.hub.env.Reached {
		return refuse("Redis has not been reached yet, so nothing shows who this client is")
	}

	// While Redis cannot be reached, its last word counts.
	var node *upstream.Node
	var account *upstream.UserPool
	if s.hub.router.Topology() != nil {
		node = s.who.defaultNode()
		account = node.UserPoolOf(s.who.login.Credentials)
	}
	reachable := account != nil && !node.Down() && !node.ServesStale(s.now)
	if reachable && s.who.needConfirmation() {
		return s.who.awaitConfirmation(e, node)
	}
	if admins != nil {
		return notWaiting
	}

	scope := upstream.UnknownScope
	if account != nil {
		scope = account.KeyScope()
	}
	switch {
	case reachable && !e.probed && !account.KnowsKeyScope(s.now):
		e.probed = true
		return s.waiter.await(e, forProbe, nil, func(done func(error)) { account.ProbeKeyScope(func() { done(nil) }) })
	// safeguard: admin-scope
	case scope == upstream.SomeKeys:
		return refuse("it is for users who may GET and SET every key, or those in admin.users")
	case scope == upstream.UnknownScope:
		return refuse("Redis cannot be asked whether it may read and write every key; admin.users would not need that")
	}
	return notWaiting
}
