package upstream

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
)

// UserPool is one user of a node, with the connections that are logged in as that user.
type UserPool struct {
	node        *Node
	name        string
	credentials Credentials // the latest that Redis accepted
	lines       map[int]*SharedConn
	pool        pool
	links       int // of all kinds
	passes      int
	epoch       uint64        // counts the events that void every Pass
	needed      time.Duration // when it last had a pass or lent a connection

	barred       error // why it can open no connection, for now
	barredUntil  time.Duration
	greetings    []*greeting
	probeWaiters map[string][]func() // by the command that probes

	grants   coherence.Grants
	rules    string        // what ACL GETUSER last said
	reviewed time.Duration // when an audit last tried
	abilities
	unblocking unblocking
	keyScope   keyScope

	// RefusedMarkers is for package session: a bit for each kind of WAIT's marker that the user is refused.
	RefusedMarkers uint8
}

// accounts is a node's, in a fixed order.
type accounts struct {
	all   []*UserPool
	byKey map[accountKey]*UserPool
}

// accountKey tells a node's users apart.
type accountKey struct{ user, password string }

// keyOf takes the password for a part of the name on a server where it may choose the tenant,
// as it chooses the namespace on Kvrocks.
func (n *Node) keyOf(c Credentials) accountKey {
	if n.server.foreign && c.UserName() == "default" {
		return accountKey{user: "default", password: c.Password}
	}
	return accountKey{user: c.UserName()}
}

// UserPoolOf returns the account of a user who has been let in, or nil.
func (n *Node) UserPoolOf(c Credentials) *UserPool { return n.accounts.byKey[n.keyOf(c)] }

// account returns the account of credentials that Redis has just accepted.
func (n *Node) account(c Credentials) *UserPool {
	a := n.UserPoolOf(c)
	if a == nil {
		a = &UserPool{node: n, name: c.UserName(), lines: map[int]*SharedConn{}, probeWaiters: map[string][]func(){}, needed: n.env.Host.Now()}
		n.accounts.all = append(n.accounts.all, a)
		n.accounts.byKey[n.keyOf(c)] = a
	}
	if a.links == 0 {
		a.credentials = c
	}
	return a
}

// indexAccounts follows a change of the accounts, or of what tells them apart.
func (n *Node) indexAccounts() {
	clear(n.accounts.byKey)
	for _, a := range n.accounts.all {
		n.accounts.byKey[n.keyOf(a.credentials)] = a
	}
}

// pooledPerAccount is how many connections an account in use keeps: one shows if its user is
// killed, and the other serves a client while that one is on an errand.
const pooledPerAccount = 2

func (n *Node) tendAccounts(now time.Duration) {
	const neededFor = time.Minute
	as := &n.accounts
	before := len(as.all)
	as.all = slices.DeleteFunc(as.all, func(a *UserPool) bool {
		if a.passes > 0 || len(a.lines) > 0 {
			a.needed = now
		}
		keep := pooledPerAccount
		if now-a.needed > neededFor && len(as.all) > 1 {
			keep = 0
		}
		a.pool.tend(keep, now)
		return keep == 0 && a.links == 0
	})
	if len(as.all) < before {
		n.indexAccounts()
	}
}

// AuthGrant shows that a node has accepted a client's credentials. It stands until the
// user's line, or its last connection, closes. So a client outlives a change of its
// password, as on Redis, and killing the user's connections locks it out.
type AuthGrant struct {
	account *UserPool
	epoch   uint64
	line    *SharedConn
}

// NewGrant returns a pass for credentials that Verify or Welcome has just accepted.
// It must be dropped.
func (a *UserPool) NewGrant() AuthGrant {
	a.passes++
	return AuthGrant{account: a, epoch: a.epoch}
}

// Valid reports whether the pass is valid. The zero Pass is not.
func (p *AuthGrant) Valid() bool { return p.account != nil && p.epoch == p.account.epoch }

// User returns the pass's account.
func (p *AuthGrant) User() *UserPool { return p.account }

// Drop gives the pass back.
func (p *AuthGrant) Drop() {
	if p.join(nil); p.account != nil {
		p.account.passes--
	}
	*p = AuthGrant{}
}

func (p *AuthGrant) join(l *SharedConn) {
	if p.line != nil {
		p.line.clients--
		p.line.left = p.account.node.env.Host.Now()
	}
	if p.line = l; l != nil {
		l.clients++
	}
}

// Joined returns the line that the pass last used, if it is open and for that database.
// It changes nothing.
func (p *AuthGrant) Joined(db int) *SharedConn {
	if l := p.line; l != nil && l.db == db && l.Open() && p.Valid() {
		return l
	}
	return nil
}

// SharedConn returns the line for a database, or nil if it has yet to be opened.
func (p *AuthGrant) SharedConn(db int) *SharedConn {
	if p.Joined(db) == nil {
		if l := p.account.lines[db]; l != nil && l.Open() {
			p.join(l)
		}
	}
	return p.Joined(db)
}

// Some servers, Redis 8.8.0 among them, copy the line breaks in a script's error
// into the reply, which then reads as several. Versions do not tell, since
// distributions patch theirs. The probe raises an error with a lone CR, which cannot
// end a frame.
const scriptProbe = `error('nearside\rprobe')`

// Scripts reports whether a script's error is sure to be one frame, so that a line may
// carry scripts, and whether ProbeScripts has found that out yet.
func (a *UserPool) Scripts() (carries, known bool) { return a.scripts == able, a.scripts != untried }

// ProbeScripts asks the server. Any answer but a passing state, such as BUSY, settles
// the matter. The probe is read-only if the script that needs it is, since CLIENT PAUSE
// WRITE would hold up any other.
func (a *UserPool) ProbeScripts(readOnly bool, done func()) {
	eval := "EVAL"
	if readOnly {
		eval = "EVAL_RO"
	}
	if a.probeWaiters[eval] = append(a.probeWaiters[eval], done); len(a.probeWaiters[eval]) > 1 {
		return
	}
	a.node.ask(&errand{login: Login{Credentials: a.credentials}, slow: true, requests: resp.Command(eval, scriptProbe, "0"), count: 1}, func(o outcome) {
		if o.err == nil && lasting(o.replies[0]) {
			a.scripts = abilityIf(bytes.Contains(o.replies[0], []byte("nearside probe")))
		}
		waiters := a.probeWaiters[eval]
		delete(a.probeWaiters, eval)
		for _, done := range waiters {
			done()
		}
	})
}

// TryQueued returns what Redis says to a request inside MULTI, which it does not carry out.
func (a *UserPool) TryQueued(login Login, request []byte, done func(resp.Reply, error)) {
	n := a.node
	n.run(&errand{login: login, anyDB: true, client: true, requests: resp.Command("MULTI"), count: 1, done: func(o outcome) {
		switch {
		case o.err != nil:
			done(nil, o.err)
		case o.replies[0].IsError():
			o.link.release()
			done(o.replies[0], nil)
		default:
			o.link.exchange(slices.Concat(request, resp.Command("DISCARD")), 2, 2*n.env.Config.Upstream.Timeout, func(replies []resp.Reply, err error) {
				if err != nil {
					done(nil, err)
					return
				}
				if string(replies[1]) == resp.OK {
					o.link.unproven = true
					o.link.release()
				} else {
					o.link.close(errClosed)
				}
				done(replies[0], nil)
			})
		}
	}})
}

// TryLogin returns what Redis says to a login from a client of this user, and forgets it.
func (a *UserPool) TryLogin(request []byte, done func(resp.Reply, error)) {
	n := a.node
	n.run(&errand{login: Login{Credentials: a.credentials}, anyDB: true, client: true, done: func(o outcome) {
		if o.err != nil {
			done(nil, o.err)
			return
		}
		o.link.exchange(request, 1, 2*n.env.Config.Upstream.Timeout, func(replies []resp.Reply, err error) {
			o.link.close(errClosed)
			done(append(replies, nil)[0], err)
		})
	}})
}
