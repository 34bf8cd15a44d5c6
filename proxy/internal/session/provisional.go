package session

import (
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/upstream"
)

// A login may be answered from memory, and so may the absence of one. Redis may have switched
// the user off since, so the client gets hits alone until Redis has confirmed the login. A
// read goes to Redis meanwhile, and its reply waits. Anything else waits to be sent.

// standing is how far Redis has judged a client's login.
type standing uint8

const (
	unjudged    standing = iota
	provisional          // it has been let in from memory
	confirmed            // a check that was sent after the login has been accepted
)

// loginStatus is where a client's login stands.
type loginStatus struct {
	standing standing
	since    time.Duration // when it logged in, or connected without a login
	asking   bool          // a check that it does not wait for is out
	needed   bool          // it has asked for more than hits
}

// letIn notes that the client has been let in from memory.
func (id *identity) letIn() {
	switch {
	case id.lent && id.login.Auth: // the login is the proxy's own
		id.status.standing = confirmed
	case id.status.standing == unjudged:
		id.status.standing = provisional
	}
}

// settle takes in the checks that have been accepted meanwhile.
func (id *identity) settle() {
	c := &id.status
	for _, v := range id.visits {
		if c.standing == provisional && v.node.AcceptedSince(id.login.Credentials, c.since) {
			c.standing = confirmed
		}
	}
}

// needConfirmation notes that the client asks for more than a hit, and reports whether
// its login has yet to be confirmed.
func (id *identity) needConfirmation() bool {
	c := &id.status
	if !c.needed {
		c.needed = true
		id.defaultNode().NoteVerifyNeeded(id.login.Credentials)
	}
	if c.standing == provisional {
		id.settle()
	}
	return c.standing == provisional
}

// awaitConfirmation has a request wait for the check.
func (id *identity) awaitConfirmation(e *request, node *upstream.Node) wait {
	return id.s.waiter.await(e, forLogin, node, func(done func(error)) { id.confirm(node, done) })
}

// confirmBeside starts the check beside a read, whose reply then waits for it.
func (id *identity) confirmBeside(node *upstream.Node) {
	s, c := id.s, &id.status
	if c.asking {
		return
	}
	c.asking = true
	id.confirm(node, func(err error) {
		c.asking = false
		head := s.queue.head
		withheld := head != nil && head.provisional && head.state == done
		if err != nil && withheld && !s.hub.waitsOut(node, err) {
			s.lose("its login could not be confirmed: " + err.Error())
		}
		s.wake()
	})
}

func (id *identity) confirm(node *upstream.Node, done func(error)) {
	credentials, since := id.login.Credentials, id.status.since
	node.Verify(credentials, since, func(_ *upstream.UserPool, err error) {
		current := id.login.Credentials == credentials && id.status.since == since
		switch {
		case !current: // it has logged in again
		case err == nil:
			id.status.standing = confirmed
		case upstream.Denied(err):
			id.closeIfProvisional()
		}
		done(err)
	})
}

// closeIfProvisional follows a refusal of the client's credentials. One that Redis has
// confirmed stays, as it would on Redis.
func (id *identity) closeIfProvisional() {
	id.settle()
	if id.status.standing == provisional {
		id.s.lose("Redis has refused the login with which it had just been let in")
	}
}

// tryRelease reports whether a read's reply that has waited for the login may go out. If it
// never will, the request is lost.
func (id *identity) tryRelease(e *request) bool {
	s := id.s
	id.settle()
	switch {
	case id.status.standing != provisional:
		return true
	case s.phase == closing:
		s.queue.set(e, lost)
	default:
		id.confirmBeside(s.topology.NodeAt(e.place))
	}
	return false
}

// closeProvisional closes the clients that were let in from memory, which Redis's first check
// since has not borne out.
func (h *Frontend) closeProvisional(c upstream.Credentials) {
	for _, s := range h.roster.all {
		if s.who.login.Credentials == c {
			s.who.closeIfProvisional()
		}
	}
}

// anticipateClient starts the check for a client that has just connected, in case it gives no login.
func (h *Frontend) anticipateClient(now time.Duration) {
	if t := h.router.Topology(); t != nil {
		t.Owner(hashslot.None).VerifyAhead(upstream.Credentials{}, now)
	}
}
