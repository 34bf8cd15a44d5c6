package login

import (
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// A Redis without a password may refuse other hosts, or trust its network. Through the proxy
// it sees only the proxy's host. So, like Redis, the proxy has a protected mode: a client on
// another host is let in only if Redis wants a password of it.

const (
	deniedWithoutPassword = "DENIED Nearside is in protected mode: Redis needs no password, and this client is " +
		"on another host. Give Redis's default user a password, or set protected-mode: false in Nearside's config."
	deniedLentLogin = "DENIED Nearside is in protected mode: with login-clients it needs no password, and this " +
		"client is on another host. Have clients show a certificate, or set protected-mode: false in Nearside's config."

	// NoAuth is Redis's error for a client that needs a password.
	NoAuth = "NOAUTH Authentication required."
)

// isExempt reports whether protected mode does not apply to the client.
func (c *Client) isExempt() bool { return c.Trusted || !c.backend.Config.ProtectedMode }

// IsBarred reports whether protected mode has yet to let the client in.
func (c *Client) IsBarred() bool { return c.access == Unchecked && !c.isExempt() }

// NeedsLending reports whether the client has to be given the proxy's own credentials first.
func (c *Client) NeedsLending() bool {
	return c.backend.Config.Upstream.LoginClients && !c.Auth && !c.lent
}

// Lend gives the client the proxy's own credentials.
func (c *Client) Lend() {
	c.Credentials = c.backend.OwnCredentials()
	c.lent = true
}

// CheckAccess finds out whether Redis wants a password of an Unchecked client, ahead of its
// request, and applies protected mode.
func (c *Client) CheckAccess(req *request.Request) request.Outcome {
	exempt := c.isExempt()
	switch {
	case exempt && req.LogsIn():
		return request.Proceed() // its own login will tell
	case !exempt && c.lent:
		return c.deny(req, deniedLentLogin)
	}

	if _, outcome := c.Authorize(c.queue.DefaultNode()); outcome.Stops() {
		return outcome // if Redis wants a password, the client is no longer Unchecked after this
	}
	if !exempt {
		return c.deny(req, deniedWithoutPassword)
	}
	c.access = Admitted
	return request.Proceed()
}

func (c *Client) deny(req *request.Request, text string) request.Outcome {
	outcome := req.Refuse(text)
	c.Reject()
	return outcome
}

// Reject closes a client that protected mode does not let in.
func (c *Client) Reject() {
	c.backend.Counts.RejectedClients++
	c.queue.Close()
}

// LocalAccess is whether a client may run the commands that the proxy answers itself.
type LocalAccess uint8

// The answers.
const (
	Allow        LocalAccess = iota
	Deny                     // with NoAuth
	DenyAndClose             // Redis is down, so nothing shows whether protected mode would let it in
	CheckFirst               // call CheckAccess, and allow it if that proceeds
	AskFirst                 // call Authorize, and allow it if that proceeds
)

// LocalAccess says whether Redis would serve the client. While Redis is down, what it last
// said counts. The failure is that of the client's latest attempt to reach Redis, if any.
func (c *Client) LocalAccess(hasDedicated bool, failure error) LocalAccess {
	b := c.backend
	down := b.Router.Topology() == nil || (failure != nil && !upstream.Denied(failure))
	lacksPassword := b.WantsPassword && !c.Auth && !b.Config.Upstream.LoginClients
	switch {
	case c.access == NeedsPassword:
		return Deny
	case c.access == Admitted && (hasDedicated || c.hasValidGrant()):
		return Allow
	case down && c.IsBarred():
		return DenyAndClose
	case down && lacksPassword:
		return Deny
	case down:
		return Allow
	case c.access == Unchecked:
		return CheckFirst
	}
	return AskFirst
}
