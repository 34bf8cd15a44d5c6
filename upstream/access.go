package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
)

// passLife is how long Redis's word on a login is taken without asking again.
const passLife = 2 * auditEvery

// Pass shows that a node has just accepted a client's credentials. It is void
// once a line closes, so that changing a password and killing its connections
// locks a client out. The zero Pass shows nothing.
type Pass struct {
	node   *Node
	logins uint64
	until  time.Duration
}

// NewPass returns the pass that a login will have earned if the node accepts it
// next.
func (n *Node) NewPass() Pass {
	return Pass{node: n, logins: n.logins.Load(), until: clock.Now() + passLife}
}

// Stands reports whether nothing has voided the pass but, perhaps, its age.
func (p Pass) Stands() bool { return p.node != nil && p.logins == p.node.logins.Load() }

func (p Pass) holds(n *Node) bool { return p.node == n && p.Stands() && clock.Now() < p.until }

// verdict is Redis's answer to a client without a password.
type verdict struct {
	pass    Pass
	refusal error // nil if it was let in
}

// Anonymous returns nil if the node serves clients that give no password, and an
// error for which Denied is true if it does not.
func (n *Node) Anonymous() error {
	if v := n.anonymous.Load(); v != nil && v.pass.holds(n) {
		return v.refusal
	}
	if err := n.reachable(); err != nil {
		return err
	}
	n.checking.Lock()
	defer n.checking.Unlock()
	if v := n.anonymous.Load(); v != nil && v.pass.holds(n) {
		return v.refusal
	}
	if o := n.outage.Load(); o != nil {
		return o.err // met by whoever held the lock
	}
	return n.askAnonymously()
}

// askAnonymously renews the verdict.
func (n *Node) askAnonymously() error {
	v := &verdict{pass: n.NewPass()}
	reply, err := n.Ask(Login{}, resp.Command("HELLO", "2"), true)
	if err == nil && isUnknownCommand(reply) {
		reply, err = n.Ask(Login{}, pingRequest, true)
	}
	if err != nil {
		return err
	}
	if reply.HasCode("NOAUTH") {
		v.refusal = &Refusal{Reply: reply, credentials: true}
	}
	n.anonymous.Store(v)
	return v.refusal
}

// Verify has Redis check a login's credentials.
func (n *Node) Verify(login Login) error {
	if !login.Auth {
		return n.Anonymous()
	}
	_, err := n.Ask(login.credentials(), nil, true)
	return err
}

// LoginsChanged voids every Pass and the verdict on anonymous clients.
func (n *Node) LoginsChanged() { n.logins.Add(1) }
