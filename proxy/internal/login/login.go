// Package login knows who a client is to Redis: its user, database, protocol and names, and
// which nodes have accepted its credentials. It answers AUTH, HELLO, SELECT and their like, and
// applies protected mode.
//
// It guarantees that Redis decides every login. A recent decision may be reused, so that a
// client which connects for each request need not wait; provisional.go says what such a client
// may do until Redis has confirmed it. Remembering the decisions is left to package upstream.
package login

import (
	"iter"
	"slices"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// Access is whether Redis would serve a client.
//
//	Unchecked ── Redis wants no password, and protected mode lets it in ──▶ Admitted
//	Unchecked, Admitted ── Redis wants a password ──▶ NeedsPassword
//	any ── Redis accepts AUTH or HELLO AUTH ──▶ Admitted
//	any ── RESET ──▶ Unchecked
//	NeedsPassword ── Redis wants none any more ──▶ Unchecked
type Access uint8

// The kinds of access.
const (
	Unchecked Access = iota
	// NeedsPassword sends every command but a login to Redis on a connection that is not
	// logged in, so that the client gets Redis's own NOAUTH.
	NeedsPassword
	Admitted
)

// Client is one client's login.
type Client struct {
	// Login is the state that the client has asked for. Each connection is given it before it
	// carries the client's commands.
	upstream.Login
	// ID is the client's id in HELLO and CLIENT LIST.
	ID int64
	// Trusted says that protected mode lets it in without a password.
	Trusted bool

	backend *backend.Backend
	queue   *request.Queue

	access Access
	// lent says that its credentials are the proxy's own, under upstream.login-clients.
	lent bool
	// wasReset says that Redis has accepted a RESET since TakeReset was last called.
	wasReset     bool
	confirmation confirmation
	nodes        []*nodeLogin
}

// nodeLogin is a node that the client has used, and whether that has accepted its credentials.
type nodeLogin struct {
	node  *upstream.Node
	grant upstream.AuthGrant
}

// New returns the login of a client that has just connected.
func New(b *backend.Backend, queue *request.Queue, id int64, trusted bool) Client {
	return Client{
		ID:           id,
		Trusted:      trusted,
		backend:      b,
		queue:        queue,
		confirmation: confirmation{since: b.Now},
	}
}

// Access returns whether Redis would serve the client.
func (c *Client) Access() Access { return c.access }

// NeedsPassword reports whether Redis wants a password that the client has not given.
func (c *Client) NeedsPassword() bool { return c.access == NeedsPassword }

// IsLent reports whether the client uses the proxy's own credentials.
func (c *Client) IsLent() bool { return c.lent }

// HasOwnCredentials reports whether the client has logged in by itself.
func (c *Client) HasOwnCredentials() bool { return c.Auth && !c.lent }

// Restore gives a new client the login that it had in another process. Redis judges its
// credentials anew.
func (c *Client) Restore(login upstream.Login, access Access, lent bool) {
	c.Login = login
	c.access = access
	c.lent = lent
	c.FollowConfig()
}

// TakeReset reports, once, that Redis has accepted a RESET. The client's other state then has to go too.
func (c *Client) TakeReset() bool {
	wasReset := c.wasReset
	c.wasReset = false
	return wasReset
}

// FollowConfig follows a change of the credentials under upstream.
func (c *Client) FollowConfig() {
	if !c.lent {
		return
	}
	own := c.backend.OwnCredentials()
	if own.UserName() != c.UserName() {
		c.DropGrants()
	}
	c.Credentials = own
}

// Nodes returns the nodes that the client has used.
func (c *Client) Nodes() iter.Seq[*upstream.Node] {
	return func(yield func(*upstream.Node) bool) {
		for _, at := range c.nodes {
			if !yield(at.node) {
				return
			}
		}
	}
}

// Grant returns the client's grant for a node, which may not be valid.
func (c *Client) Grant(node *upstream.Node) *upstream.AuthGrant {
	if grant := c.findGrant(node); grant != nil {
		return grant
	}
	c.nodes = slices.DeleteFunc(c.nodes, func(at *nodeLogin) bool { return at.node.Closed() })
	at := &nodeLogin{node: node}
	c.nodes = append(c.nodes, at)
	return &at.grant
}

func (c *Client) findGrant(node *upstream.Node) *upstream.AuthGrant {
	for _, at := range c.nodes {
		if at.node == node {
			return &at.grant
		}
	}
	return nil
}

// JoinedConn returns the client's shared connection to a node, or nil if that takes an
// Authorize first. It changes nothing.
func (c *Client) JoinedConn(node *upstream.Node) *upstream.SharedConn {
	grant := c.findGrant(node)
	if grant == nil {
		return nil
	}
	return grant.Joined(c.DB)
}

func (c *Client) hasValidGrant() bool {
	return slices.ContainsFunc(c.nodes, func(at *nodeLogin) bool { return at.grant.Valid() })
}

func (c *Client) renewGrant(node *upstream.Node, user *upstream.UserPool) {
	grant := c.Grant(node)
	grant.Drop()
	*grant = user.NewGrant()
}

// DropGrants forgets which nodes have accepted the client. It must be called when the client leaves.
func (c *Client) DropGrants() {
	for _, at := range c.nodes {
		at.grant.Drop()
	}
}

// Authorize returns the client's grant for a node, once that has accepted its credentials.
// Until then the grant is nil, and the outcome stops the request.
func (c *Client) Authorize(node *upstream.Node) (*upstream.AuthGrant, request.Outcome) {
	grant := c.Grant(node)
	if grant.Valid() {
		return grant, request.Proceed()
	}

	user, known := c.cachedLogin(node)
	if !known {
		return nil, request.Await(request.ForLogin, node, func(done func(error)) { c.verify(node, done) })
	}
	c.takeDecision(node, user)
	if user == nil {
		return nil, request.NewMode()
	}
	c.admitProvisionally()
	return grant, request.Proceed()
}

// cachedLogin returns a node's recent decision on the client's credentials, if it may be reused.
func (c *Client) cachedLogin(node *upstream.Node) (user *upstream.UserPool, known bool) {
	if c.HasOwnCredentials() && !c.reusesPasswords(node) {
		return nil, false
	}
	return node.UseCachedLogin(c.Credentials, c.backend.Now)
}

// reusesPasswords reports whether a node's recent decision on a password may be reused.
func (c *Client) reusesPasswords(node *upstream.Node) bool {
	b := c.backend
	if b.AnswersLocally(config.LocalHandshakes) && b.Config.Cache.Consistency != config.Strict {
		return true
	}
	return node.ServesStale(b.Now) // it cannot be asked
}

// verify asks a node about the client's credentials.
func (c *Client) verify(node *upstream.Node, done func(error)) {
	credentials := c.Credentials
	since := c.confirmation.since
	if c.confirmation.state == confirmed || (c.lent && credentials.Auth) {
		since = 0 // any check will do, even one that is already out
	}
	node.Verify(credentials, since, func(user *upstream.UserPool, err error) {
		if c.lent && credentials.Auth && upstream.Denied(err) {
			// A password file and its server do not change at the same moment.
			if own := node.OwnUserPool(); own != nil {
				user = own
				err = nil
			}
		}
		wantsPassword := upstream.Denied(err) && !credentials.Auth
		if c.queue.Status() == request.Ended || (err != nil && !wantsPassword) {
			done(err)
			return
		}
		c.takeDecision(node, user)
		if user != nil {
			c.confirmation.state = confirmed
		}
		done(nil)
	})
}

// takeDecision takes in a node's decision: the client's user, or nil if it wants a password.
func (c *Client) takeDecision(node *upstream.Node, user *upstream.UserPool) {
	if user == nil {
		c.access = NeedsPassword
	} else {
		c.renewGrant(node, user)
	}
	if c.Credentials == (upstream.Credentials{}) {
		c.backend.WantsPassword = user == nil
	}
}

// NotePasswordWanted follows a node's refusal of a connection for a client without a login.
func (c *Client) NotePasswordWanted() { c.access = NeedsPassword }

// NotePasswordDropped follows a node's acceptance of one, for a client that needed a password.
// Protected mode has to look at the client again.
func (c *Client) NotePasswordDropped() { c.access = Unchecked }
