package upstream

import (
	"cmp"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// maxUnneeded bounds the checks for clients that get only hits. After so many of those in a row,
// a new login starts no check of its own, and the periodic ones have to do.
const maxUnneeded = 64

// maxChecks is how many checks of one login may be out at once.
const maxChecks = 8

// checks is the requests that have Redis judge one set of credentials.
type checks struct {
	out    int
	newest *loginCheck // nil once it has ended
	next   *loginCheck // starts when one of those ends; nil if none is wanted

	dialling bool // a connection is being opened, so that more can be out at once
	unneeded int  // logins since the last whose client needed more than hits
}

// loginCheck is one of them.
type loginCheck struct {
	started time.Duration
	waiters []func(*UserPool, error)
}

// Verify has Redis judge credentials, in a check that starts no earlier than since.
func (n *Node) Verify(c Credentials, since time.Duration, done func(*UserPool, error)) {
	v := n.logins.find(c)
	if v.last == 0 {
		v.note(n.env.Host.Now())
	}
	joined := v.join(since)
	joined.waiters = append(joined.waiters, done)
	if v.next != nil && v.newest != nil && v.account != nil && v.out < maxChecks {
		n.logins.hurry(v)
	}
	n.logins.startNext(v)
}

// hurry starts the next check beside those that are out. A dial would take longer than waiting
// for them, so without an idle connection it only provides one for the next time.
func (ls *logins) hurry(v *verdict) {
	switch {
	case v.account.pool.hasQuiet():
		ls.check(v, nil)
	case !v.dialling:
		v.dialling = true
		ls.node.ask(&errand{login: Login{Credentials: v.account.credentials}, dial: true, client: true}, func(outcome) { v.dialling = false })
	}
}

// VerifyAhead starts a check for a client that is being let in from memory, so that its first
// write seldom waits.
func (n *Node) VerifyAhead(c Credentials, since time.Duration) {
	v := n.logins.byCredentials[c]
	if v == nil || v.account == nil || n.Down() {
		return
	}
	v.unneeded++
	if v.unneeded <= maxUnneeded && v.accepted < since {
		v.join(since)
		n.logins.startNext(v)
	}
}

// NoteVerifyNeeded notes that such a client has gone on to ask for more than hits.
func (n *Node) NoteVerifyNeeded(c Credentials) {
	if v := n.logins.byCredentials[c]; v != nil {
		v.unneeded = 0
	}
}

// AcceptedSince reports whether Redis has accepted the credentials in a request that was
// sent at that moment or later.
func (n *Node) AcceptedSince(c Credentials, since time.Duration) bool {
	v := n.logins.byCredentials[c]
	return v != nil && v.accepted != 0 && v.accepted >= since
}

// join returns a check that is out and has started no earlier than since, or else asks for the next.
func (cs *checks) join(since time.Duration) *loginCheck {
	if cs.newest != nil && cs.newest.started >= since {
		return cs.newest
	}
	if cs.next == nil {
		cs.next = new(loginCheck)
	}
	return cs.next
}

func (ls *logins) startNext(v *verdict) {
	if v.next != nil && v.newest == nil {
		ls.check(v, nil)
	}
}

// check asks Redis about a verdict, and about the greetings that go with it.
func (ls *logins) check(v *verdict, greetings []*greeting) {
	c := cmp.Or(v.next, new(loginCheck))
	c.started = ls.node.env.Host.Now()
	v.next = nil
	v.newest = c
	v.out++

	e := &errand{login: Login{Credentials: v.credentials}, verify: true, count: len(greetings), foreign: len(greetings) > 0}
	for _, g := range greetings {
		e.requests = append(e.requests, g.request...)
	}
	e.auth = ls.inPlaceOfReset(v)
	ls.node.ask(e, func(o outcome) {
		if o.link != nil && e.auth != nil {
			o.link.login.Credentials = v.credentials
		}
		a := ls.record(e.login.Credentials, o)
		for i, reply := range o.replies {
			if !o.outOfStep {
				greetings[i].learn(reply, o.sent)
			}
		}
		v.out--
		if v.newest == c {
			v.newest = nil
		}
		for _, done := range c.waiters {
			done(a, o.err)
		}
		ls.startNext(v)
	})
}

// inPlaceOfReset returns a request that shows whether Redis still wants no password, where that
// would otherwise take a new connection for want of RESET. While the default user is nopass,
// AUTH accepts any password for it.
func (ls *logins) inPlaceOfReset(v *verdict) []byte {
	n := ls.node
	wasOpen := v.credentials == Credentials{} && v.account != nil
	if !wasOpen || !n.server.noReset || !n.Ordered() || n.env.hasCertificate() {
		return nil
	}
	anything := n.env.newToken()
	return resp.Command("AUTH", "default", string(anything[:]))
}
