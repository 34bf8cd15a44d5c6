package upstream

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// Redis decides every login. Its word is remembered for up to a second, so that an
// application which connects for each request need not wait for it each time. What is
// in use is asked again in the background, before that second is over. A client that is let in
// from memory gets only hits, until a check that was sent after its login has been accepted.

const (
	inUseFor    = 10 * time.Second
	maxVerdicts = 1024
)

// verdict is Redis's latest word on some credentials.
type verdict struct {
	credentials Credentials
	account     *UserPool // nil if a password is wanted, and there is none
	epoch       uint64
	sent        time.Duration // of the request; 0 once it has been forgotten
	accepted    time.Duration // likewise, of the latest that was accepted
	usage
	refused time.Duration // when the latest request that was refused was sent
	checks
}

// usage says whether something is asked for often enough to be kept fresh.
type usage struct{ last, before time.Duration }

func (u *usage) note(now time.Duration) { u.last, u.before = now, u.last }

func (u *usage) inUse(now time.Duration) bool { return u.before != 0 && now-u.last < inUseFor }

// logins is a node's verdicts, in a fixed order.
type logins struct {
	node          *Node
	all           []*verdict
	byCredentials map[Credentials]*verdict
	forgotten     time.Duration // when all were last forgotten
	own           AuthGrant     // from when the credentials under upstream were last accepted; it is not counted
}

// renew has the open connections log in with new credentials under upstream, as soon as
// Redis accepts those. A password file may change before the server does.
func (ls *logins) renew(c Credentials) {
	n := ls.node
	if n.closed || c != n.env.OwnCredentials() {
		return
	}
	n.Verify(c, 0, func(a *UserPool, _ error) {
		if a == nil {
			n.env.Host.After(time.Second, func() { ls.renew(c) })
		} else if c == n.env.OwnCredentials() {
			for _, v := range ls.all {
				if v.account == a && v.credentials != c {
					v.usage = usage{last: v.last} // it is checked again only if a client gives it
				}
			}
			a.credentials, a.barredUntil = c, 0
		}
	})
}

// OwnUserPool returns the account of the user under upstream while the proxy is logged in
// as that user, be it with a password that has since changed. Otherwise it returns nil.
func (n *Node) OwnUserPool() *UserPool {
	if own := &n.logins.own; own.Valid() && own.account.name == n.env.OwnCredentials().UserName() {
		return own.account
	}
	return nil
}

// forget has Redis judge every login anew.
func (ls *logins) forget() {
	ls.forgotten = ls.node.env.Host.Now()
	for _, v := range ls.all {
		v.sent = 0
	}
}

func (ls *logins) find(c Credentials) *verdict {
	v := ls.byCredentials[c]
	if v == nil {
		if v = (&verdict{credentials: c}); len(ls.all) < maxVerdicts {
			ls.all, ls.byCredentials[c] = append(ls.all, v), v
		}
	}
	return v
}

// record takes in how an errand that verified credentials has ended.
func (ls *logins) record(c Credentials, o outcome) *UserPool {
	n := ls.node
	if o.err != nil && (!Denied(o.err) || (c.Auth && ls.byCredentials[c] == nil)) {
		return nil
	}
	v := ls.find(c)
	if o.err == nil && o.sent < v.refused {
		return n.account(c) // a later check has overtaken it
	}
	was := v.account
	if v.account, v.sent = nil, o.sent; o.sent <= ls.forgotten {
		v.sent = 0
	}
	if o.err != nil {
		v.refused = o.sent
		v.sent = n.env.Host.Now()
		if was != nil {
			// safeguard: login-refused
			n.env.OnRefused(c)
		}
		return nil
	}
	a := n.account(c)
	if current := ls.byCredentials[a.credentials]; was == nil || current == nil || current.account == nil {
		a.credentials, a.barredUntil = c, 0 // a fresh login renews its user's connections
	}
	if c == n.env.OwnCredentials() {
		ls.own = AuthGrant{account: a, epoch: a.epoch}
	}
	v.account, v.epoch, v.accepted = a, a.epoch, max(v.accepted, o.sent)
	return a
}

// CachedLogin returns Redis's recent word on credentials, if there is one: the account if
// it accepts them, and otherwise nil. A client that is let in on it is provisional.
func (n *Node) CachedLogin(c Credentials, now time.Duration) (a *UserPool, known bool) {
	v := n.logins.byCredentials[c]
	if v == nil {
		return nil, false
	}
	v.note(now)
	if v.sent == 0 || (v.account == nil && c.Auth) {
		return nil, false
	}
	// safeguard: login-life
	fresh := now-v.sent < n.env.wordLife() && (v.account == nil || v.epoch == v.account.epoch)
	if fresh || n.ServesStale(now) {
		return v.account, true
	}
	return nil, false
}

func (ls *logins) tend(now time.Duration) {
	n := ls.node
	if n.Down() || len(n.stranded) > 0 {
		return
	}
	due := n.env.wordLife()/2 - n.env.tick()/2
	ls.all = slices.DeleteFunc(ls.all, func(v *verdict) bool {
		gone := v.out == 0 && now-v.last > time.Hour && (v.account == nil || v.credentials != v.account.credentials)
		if gone = gone || (v.out == 0 && v.account == nil && v.credentials.Auth); gone {
			delete(ls.byCredentials, v.credentials)
		}
		return gone
	})
	for _, v := range ls.all {
		if v.out > 0 {
			continue
		}
		var greetings []*greeting
		if v.account != nil && v.credentials == v.account.credentials {
			greetings = v.account.dueGreetings(now, due)
		}
		if len(greetings) > 0 || (v.inUse(now) && now-v.sent > due) {
			ls.check(v, greetings)
		}
	}
}

// Handshake is one of a client's requests that Redis answers on a pooled connection.
type Handshake struct {
	Role command.Role
	Echo bool // it is ECHO, which pools send to check a connection
	resp.Request
}

// RunHandshakes has Redis answer a run of handshakes in one round trip. Only the first may log
// in, and if that is refused, its reply is the only one. Without a login the client must
// have a pass. done gets the account if the run has logged in.
func (n *Node) RunHandshakes(login Login, run []Handshake, done func([]resp.Reply, *UserPool, error)) {
	e, carried := &errand{login: login, client: true, foreign: true}, run
	if first := run[0]; LogsIn(first.Role, first.Args) {
		e.login, e.auth, e.verify, e.client, carried = login.After(first.Role, first.Args), slices.Clone(first.Raw), true, false, run[1:]
	}
	for _, h := range carried {
		e.requests, e.count = append(e.requests, h.Raw...), e.count+1
	}
	n.ask(e, func(o outcome) {
		var a *UserPool
		for i, h := range carried {
			if o.err == nil && h.Role == command.Plain && !o.replies[i].IsError() {
				o.link.close(errClosed) // whatever that has turned on is not for the next borrower
			}
		}
		if e.auth != nil {
			if refusal := Refused(o.err); refusal != nil {
				if refusal.HasCode("WRONGPASS") {
					n.logins.record(e.login.Credentials, o)
				}
				done([]resp.Reply{refusal}, nil, nil)
				return
			}
			if a = n.logins.record(e.login.Credentials, o); a != nil {
				o.replies = slices.Insert(o.replies, 0, o.auth)
				if v := n.logins.find(e.login.Credentials); v.last == 0 {
					v.note(o.sent)
				}
			}
		}
		if o.err == nil && !o.outOfStep {
			for i, h := range run {
				n.account(e.login.Credentials).CacheHandshake(h, o.replies[i], o.sent)
			}
		}
		done(o.replies, a, o.err)
	})
}
