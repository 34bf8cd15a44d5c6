package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
)

// errand gets a link into a login, from a pool or by a dial, and has Redis confirm
// that in one round trip. Requests that are harmless for any user to run, and safe to
// repeat, can go along.
type errand struct {
	login   Login
	verify  bool   // Redis must judge the credentials, even if a link of that user is at hand
	auth    []byte // the client's own request for that
	anyDB   bool
	dial    bool // it wants a new connection
	shared  bool // which is to be a line
	locked  bool // a link that is not logged in will do, if Redis wants a password
	client  bool // a client with a standing pass waits for it
	probe   bool // it asks whether the node answers, so it goes ahead in an outage, and its failure is proof
	lends   bool // the link is for a client, and must show no other's library name
	foreign bool // its requests are a client's
	keeps   bool // the link may not come back soon
	slow    bool // it may take any time

	requests []byte
	count    int
	// done gets the link, unless there is an error, and must release it or take it over.
	done func(outcome)

	as          Credentials // what it logs in with: the user's latest, or else the login's own
	misses      int         // dials that have reached another process
	started     bool
	triedLatest bool          // of its user's credentials
	failures    int           // of new connections
	until       time.Duration // when it stops waiting for the node
}

// outcome is how an errand ended.
type outcome struct {
	link    *link
	auth    resp.Reply
	replies []resp.Reply
	sent    time.Duration
	err     error
	// outOfStep says that the replies may not be those of the requests.
	outOfStep bool
}

// ErrNoConnection is the kind of error for a node that serves the connections that it
// has, and takes no more.
var ErrNoConnection = errors.New("no new connection can be opened")

var errNodeClosed = fmt.Errorf("%w: its server is no longer in use", ErrUndialable)

func (n *Node) run(e *errand) {
	a, now := n.UserPoolOf(e.login.Credentials), n.env.Host.Now()
	if !e.started {
		if e.started, e.as = true, e.login.Credentials; a != nil && a.links > 0 && !e.verify {
			e.as = a.credentials
		}
	}
	switch {
	case n.closed:
		e.done(outcome{err: errNodeClosed})
		return
	case n.Down() && !e.probe:
		n.health.park(e, outageWait, n.reach.cause)
		return
	}
	barred := n.health.barred(e, now)
	if barred == nil && e.client && a != nil && now < a.barredUntil {
		barred = a.barred
	}
	var l *link
	if !e.keeps || n.hasSpare() || Denied(barred) {
		if l = n.pooledFor(e, a); l == nil && barred != nil && !e.dial && !Denied(barred) {
			l = n.anyPooled(e)
		}
	}
	switch {
	case l != nil:
		n.shakeHands(e, l)
	case barred == nil:
		n.shakeHands(e, n.dial(e))
	case e.dial:
		e.done(outcome{err: errors.Join(ErrNoConnection, barred)})
	default:
		n.health.park(e, barredFor, barred)
	}
}

// hasSpare reports whether a link can be lent for long, and leave one for handshakes and
// housekeeping in case no more can be dialled.
func (n *Node) hasSpare() bool { return len(n.links)-len(n.lines)-n.lent-n.unplaced > 1 }

func (n *Node) pooledFor(e *errand, a *UserPool) (l *link) {
	if e.dial || (e.verify && e.isAnonymous() && n.server.noReset) {
		return nil
	}
	if a != nil && e.verify && e.anyDB {
		l = a.pool.takeQuiet()
	}
	if a != nil && l == nil {
		l = a.pool.take(e.login.DB, false)
	}
	if l == nil && n.mayLogIn(e) {
		l = n.blank.take(0, false)
	}
	return l
}

// anyPooled takes a link from another user, when no more can be dialled.
func (n *Node) anyPooled(e *errand) *link {
	for _, a := range n.accounts.all {
		if len(a.pool) > 0 && n.mayLogIn(e) {
			return a.pool.take(e.login.DB, false)
		}
	}
	return nil
}

// mayLogIn reports whether a link that has been used can be given the errand's user.
func (n *Node) mayLogIn(e *errand) bool {
	return e.as.Auth || e.auth != nil || (e.isAnonymous() && !n.server.noReset)
}

func (e *errand) isAnonymous() bool { return !e.as.Auth && !e.as.Certificate && e.auth == nil }

// step is what a request of a handshake is for.
type step uint8

const (
	stepAuth  step = iota // first in its batch: from Redis 7.2 on, a failed one gets no reply behind another
	stepReset             // has Redis decide anew whether a connection is logged in
	stepWho               // a certificate may have logged it in
	stepDress             // HELLO, and the names
	stepPing              // stands in for HELLO
	stepSelect
	stepInfo  // which process it is
	stepProbe // whether it is part of a Cluster
	stepCarried
	stepProof // a token, behind a client's requests
)

// handshake is a batch that sets up a link.
type handshake struct {
	requests []byte
	steps    []step
	token    token
}

func (h *handshake) add(s step, requests []byte, count int) {
	h.requests = append(h.requests, requests...)
	for range count {
		h.steps = append(h.steps, s)
	}
}

func (n *Node) handshakeFor(e *errand, l *link) (h handshake) {
	logsIn := e.verify || l.account == nil || l.account != n.UserPoolOf(e.as)
	as := *l
	switch {
	case e.auth != nil:
		h.add(stepAuth, e.auth, 1)
	case !logsIn:
	case e.as.Auth:
		h.add(stepAuth, e.as.request(), 1)
	default:
		if e.isAnonymous() && (l.used || n.env.hasCertificate()) {
			h.add(stepReset, resp.Command("RESET"), 1)
			as.login = as.login.After(command.Reset, [][]byte{nil})
		}
		if n.env.hasCertificate() {
			h.add(stepWho, resp.Command("ACL", "WHOAMI"), 1)
		}
	}
	wanted := e.login
	if !e.lends { // nobody will see them
		wanted.LibName = l.login.LibName
		wanted.LibVersion = l.login.LibVersion
	}
	requests, count := as.dress(wanted, !l.placed || e.auth != nil || (logsIn && !e.as.Auth))
	h.add(stepDress, requests, count)
	if logsIn && e.isAnonymous() && (!n.server.met || n.server.noHello) {
		h.add(stepPing, pingRequest, 1)
	}
	if !e.anyDB && as.login.DB != e.login.DB {
		h.add(stepSelect, resp.Command("SELECT", strconv.Itoa(e.login.DB)), 1)
	}
	if a := n.UserPoolOf(e.as); !l.placed && (a == nil || !a.noInfo) {
		h.add(stepInfo, resp.Command("INFO", "server"), 1)
	}
	if !n.server.met && !n.announced {
		h.add(stepProbe, resp.Command(dialect.TopologyProbe...), 1)
	}
	h.add(stepCarried, e.requests, e.count)
	if e.foreign {
		h.token = n.env.newToken()
		h.add(stepProof, n.proofRequest(e, &h.token), 1)
	}
	return h
}

// proofRequest is link.requestFor, for a link that is about to log in.
func (n *Node) proofRequest(e *errand, t *token) []byte {
	if a := n.UserPoolOf(e.as); a != nil && !a.noPing {
		return t.appendPing(nil)
	}
	return t.appendUnknown(nil)
}

func (n *Node) shakeHands(e *errand, l *link) {
	h, reused, sent := n.handshakeFor(e, l), l.used, n.env.Host.Now()
	l.spent = l.spent || e.shared // its survey turns tracking on, even behind a login that is refused
	if len(h.steps) == 0 {
		e.done(outcome{link: l, sent: sent})
		return
	}
	// By default that outlasts the five seconds before a script makes Redis say BUSY.
	patience := 2 * n.env.Config.Upstream.Timeout
	if e.slow || (l.placed && !e.probe) {
		patience = 0 // health.watch tells whether a connection that has served is dead
	}
	if h.steps[0] == stepAuth && l.ignored > 0 {
		h = handshake{} // it only waits for the replies that the link owes
	}
	l.exchange(h.requests, len(h.steps), patience, func(replies []resp.Reply, err error) {
		switch {
		case err == nil && len(h.steps) == 0:
			n.shakeHands(e, l)
		case err == nil:
			n.answered(sent, reused, replies)
			n.judge(e, l, h, replies, sent)
		case n.closed:
			e.done(outcome{err: errNodeClosed})
		case n.health.noteFull(err), errors.Is(err, errClosed), reused && l.placed:
			n.run(e) // on another connection
		case Refused(err) != nil:
			n.answered(sent, reused, nil)
			e.done(outcome{err: err})
		default:
			n.handshakeFailed(e, l, err)
		}
	})
}

// answered notes that the node has answered an errand, if only to refuse it.
func (n *Node) answered(sent time.Duration, reused bool, replies []resp.Reply) {
	n.dropStranded(sent)
	loading := slices.ContainsFunc(replies, func(r resp.Reply) bool { return r.HasCode("LOADING") })
	switch {
	case reused && !n.Down():
	case loading && n.reach.state != reachable && n.reach.everAnswered:
		n.cameBackLoading()
	default:
		n.dialAnswered()
	}
}

// handshakeFailed deals with a new connection that Redis has not answered.
func (n *Node) handshakeFailed(e *errand, l *link, err error) {
	const maxFailures = 3
	// safeguard: silence
	silence := n.isSilence(l, err)
	switch {
	case silence && e.probe:
		e.done(outcome{err: ErrNoAnswer})
	case silence:
		n.health.park(e, outageWait, ErrNoAnswer)
	case e.probe:
		e.done(outcome{err: n.dialFailed(err)})
	case e.failures == maxFailures: // although other dials are answered
		e.done(outcome{err: fmt.Errorf("%w at %s: %w", ErrUndialable, n.Address.Addr, err)})
	case !n.reach.everAnswered:
		e.failures++
		n.health.park(e, outageWait, n.dialFailed(err))
	default: // it may have been a passing fault, such as a cut
		e.failures++
		n.health.park(e, outageWait, ErrNoAnswer)
		n.doubt()
	}
}

// judge follows the link through the handshake's replies, and ends or continues the errand.
func (n *Node) judge(e *errand, l *link, h handshake, replies []resp.Reply, sent time.Duration) {
	o := outcome{link: l, sent: sent}
	var hello, info, probe, denial, refusal resp.Reply
	var parser resp.Parser
	spoilt := false // nobody can tell whom the link is logged in as
	rest, reset, failedReset, who := h.requests, false, false, ""
	for i, s := range h.steps {
		size, _ := parser.Next(rest) // well formed
		reply, role := replies[i], command.Lookup(parser.Args).Role
		if rest = rest[size:]; IsHandshake(role) && !reply.IsError() {
			l.follow(role, parser.Args)
		}
		switch {
		case s == stepAuth:
			if o.auth = reply; reply.IsError() {
				denial, spoilt = reply, MayHaveLoggedIn(role, parser.Args, reply)
			} else if !AcceptsLogin(role, reply) {
				denial, spoilt = resp.AppendError(nil, "ERR nearside: Redis left the login unanswered"), true
			}
		case s == stepProof:
			l.unproven = !h.token.isIn(reply)
			l.refusesPing = refusesAnyPing(reply)
			o.outOfStep = l.unproven && !l.refusesPing
			l.spent = l.spent || o.outOfStep
		case s == stepCarried:
			o.replies = append(o.replies, reply)
			reset = reset || (role == command.Reset && !reply.IsError())
		case reply.HasCode("NOAUTH") && denial == nil:
			denial = reply
		case s == stepReset && lasting(reply):
			n.server.noReset, failedReset = true, l.placed
		case s == stepWho && !reply.IsError():
			who = string(reply.Text())
		case role == command.Hello:
			hello = reply
		case s == stepSelect && reply.IsError():
			refusal = reply
		case s == stepInfo:
			info = reply
		case s == stepProbe:
			probe = reply
		}
	}
	if denial == nil && e.isAnonymous() && who != "" && who != "default" {
		denial = resp.AppendError(nil, "NOAUTH Authentication required.")
	}
	switch {
	case failedReset:
		l.release()
		n.run(e)
		return
	case denial != nil:
		if spoilt {
			l.close(errClosed)
		}
		n.denied(e, l, denial, who != "")
		return
	case l.account == nil && !reset:
		l.login.Credentials = e.as
		l.join(n.account(e.as))
	}
	a := n.account(e.as)
	if a.noInfo = a.noInfo || (info != nil && lasting(info)); e.as.Certificate && who != "" {
		a.name = who
	}
	if !l.placed && !n.place(l, hello, info, probe, e) {
		return
	}
	if refusal != nil {
		n.refusedDatabase(e, l, refusal)
		return
	}
	e.done(o)
}

// denied deals with credentials, or their absence, that Redis has refused.
func (n *Node) denied(e *errand, l *link, reply resp.Reply, byCertificate bool) {
	if e.auth == nil && isUnknownCommand(reply) {
		reply = resp.AppendError(nil, "ERR unknown command 'AUTH'") // Redis's own text quotes the password
	}
	err := &Refusal{Reply: reply, credentials: lasting(reply) || reply.HasCode("WRONGPASS")}
	if e.isAnonymous() {
		l.join(nil)
	}
	switch {
	case e.isAnonymous() && byCertificate:
		l.close(errClosed) // it would serve as the certificate's user
	case e.locked && e.isAnonymous():
		e.done(outcome{link: l})
		return
	default:
		l.release()
	}
	a := n.UserPoolOf(e.login.Credentials)
	hasLinks := a != nil && a.links > 0
	e.triedLatest = e.triedLatest || (hasLinks && e.as == a.credentials)
	switch {
	case e.as != e.login.Credentials && e.auth == nil:
		e.as = e.login.Credentials
		n.run(e)
	case e.client && err.credentials && hasLinks && !e.triedLatest:
		// Its user has been accepted since it started.
		e.as = a.credentials
		e.triedLatest = true
		n.run(e)
	case e.client && err.credentials && hasLinks:
		// Its password has changed. It carries on with the connections that are open.
		a.barred, a.barredUntil = err, n.env.Host.Now()+barredFor
		n.run(e)
	default:
		e.done(outcome{err: err})
	}
}

// refusedDatabase has the link select the database as the user who did, if the present one may not.
func (n *Node) refusedDatabase(e *errand, l *link, reply resp.Reply) {
	chooser := e.login.SelectedAs
	if !reply.HasCode("NOPERM") || chooser.UserName() == e.login.UserName() {
		l.release()
		e.done(outcome{err: &Refusal{Reply: reply}})
		return
	}
	first := &errand{login: Login{Credentials: chooser, DB: e.login.DB, SelectedAs: chooser}, as: chooser, started: true, verify: true}
	first.done = func(o outcome) {
		if o.err != nil {
			e.done(outcome{err: &Refusal{Reply: reply}})
		} else {
			n.shakeHands(e, o.link)
		}
	}
	n.shakeHands(first, l)
}

// Ask runs harmless requests as a user, on a pooled connection in any database.
func (n *Node) Ask(c Credentials, requests []byte, count int, done func([]resp.Reply, error)) {
	n.ask(&errand{login: Login{Credentials: c}, requests: requests, count: count}, func(o outcome) { done(o.replies, o.err) })
}

// ask runs an errand whose link goes back to the pool.
func (n *Node) ask(e *errand, done func(outcome)) {
	e.anyDB = true
	e.done = func(o outcome) {
		if o.link != nil {
			o.link.release()
		}
		done(o)
	}
	n.run(e)
}
