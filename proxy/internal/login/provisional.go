package login

import (
	"time"

	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// A login may be answered from memory, and so may the absence of one. Redis may have switched
// the user off since, so the client gets hits alone until Redis has confirmed the login. A
// read goes to Redis meanwhile, and its reply waits. Anything else waits to be sent.

// confirmation is how far Redis has judged a client's present login.
type confirmation struct {
	state confirmationState
	since time.Duration // when the client logged in, or connected without a login

	checking bool // a check is out beside a read
	needed   bool // the client has asked for more than hits
}

// confirmationState only moves down this list, until the client logs in again.
type confirmationState uint8

const (
	unjudged    confirmationState = iota
	provisional                   // it has been let in from memory
	confirmed                     // Redis has accepted a check that was sent after the login
)

// admitProvisionally notes that the client has been let in from memory.
func (c *Client) admitProvisionally() {
	switch {
	case c.lent && c.Auth: // the login is the proxy's own
		c.confirmation.state = confirmed
	case c.confirmation.state == unjudged:
		c.confirmation.state = provisional
	}
}

// updateConfirmation takes in the checks that Redis has accepted meanwhile, for any client,
// and reports whether the login is still provisional.
func (c *Client) updateConfirmation() (stillProvisional bool) {
	if c.confirmation.state != provisional {
		return false
	}
	for _, at := range c.nodes {
		if at.node.AcceptedSince(c.Credentials, c.confirmation.since) {
			c.confirmation.state = confirmed
			return false
		}
	}
	return true
}

// noteNeed notes that the client asks for more than a hit, and reports whether its login is
// still provisional.
func (c *Client) noteNeed() (stillProvisional bool) {
	if !c.confirmation.needed {
		c.confirmation.needed = true
		c.queue.DefaultNode().NoteVerifyNeeded(c.Credentials)
	}
	return c.updateConfirmation()
}

// Confirm has a request wait until the client's login is not provisional.
func (c *Client) Confirm(node *upstream.Node) request.Outcome {
	if !c.noteNeed() {
		return request.Proceed()
	}
	return request.Await(request.ForLogin, node, func(done func(error)) { c.check(node, done) })
}

// ConfirmBeside is Confirm for a read, which is sent at once. It is the reply that waits.
func (c *Client) ConfirmBeside(read *request.Request, node *upstream.Node) {
	if c.noteNeed() {
		read.Provisional = true
		c.checkBeside(node)
	}
}

// TryRelease reports whether the reply to such a read may go out. If it never will, the read is lost.
func (c *Client) TryRelease(read *request.Request) bool {
	switch {
	case !c.updateConfirmation():
		return true
	case c.queue.Status() == request.Closing:
		read.Move(request.Lost)
	default:
		c.checkBeside(c.queue.Topology.NodeAt(read.Target))
	}
	return false
}

func (c *Client) checkBeside(node *upstream.Node) {
	if c.confirmation.checking {
		return
	}
	c.confirmation.checking = true
	c.check(node, func(err error) {
		c.confirmation.checking = false
		head := c.queue.Head()
		replyWaits := head != nil && head.Provisional && head.State() == request.Done
		if err != nil && replyWaits && !c.backend.ShouldRetry(node, err) {
			c.queue.Fail("its login could not be confirmed: " + err.Error())
		}
		c.queue.Wake()
	})
}

// check has a node judge the login, in a request that is sent after it.
func (c *Client) check(node *upstream.Node, done func(error)) {
	credentials := c.Credentials
	since := c.confirmation.since
	node.Verify(credentials, since, func(_ *upstream.UserPool, err error) {
		switch {
		case c.Credentials != credentials || c.confirmation.since != since:
			// The client has logged in again, so this says nothing of its present login.
		case err == nil:
			c.confirmation.state = confirmed
		case upstream.Denied(err):
			c.NoteRefusal(credentials)
		}
		done(err)
	})
}

// NoteRefusal closes the client if it was let in from memory with credentials that Redis has
// just refused. One that Redis has confirmed stays, as it would on Redis.
func (c *Client) NoteRefusal(refused upstream.Credentials) {
	if c.Credentials == refused && c.updateConfirmation() {
		c.queue.Fail("Redis has refused the login with which it had just been let in")
	}
}
