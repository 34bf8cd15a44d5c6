package upstream

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
)

const (
	// A line without clients closes after the first of these, or the second if it has
	// entries and is one of few.
	lingerEmpty = 5 * time.Second
	lingerFull  = 30 * time.Second
	// Of more lines than beatingLines, only those that were read lately get heartbeats.
	beatingLines = 16
	beatsFor     = 2 * time.Second
	quietBeat    = 30 * time.Second
)

// lineState is where a line is in its life: dialling → auditing → open → closed.
type lineState uint8

const (
	dialling lineState = iota
	auditing           // it waits for the audit from which its mirror starts
	open
	closed
)

// SharedConn is the one connection that carries the ordinary commands of all clients
// of a node, user and database, and the invalidations for what they have read.
type SharedConn struct {
	Cache *coherence.Partition

	node    *Node
	account *UserPool
	db      int
	link    *link
	state   lineState
	waiters []func(error) // until it is open

	clients        int
	left, closedAt time.Duration // when the latest client left, and when it closed

	mode      trackingMode
	tracked   bool          // the latest survey asked for tracking
	surveying bool          // another is out
	resurvey  time.Duration // when one is due; 0 if none is

	writer    lineWriter
	reader    lineReader
	heat      heat
	warm      warmKeys
	sampler   sampler
	ownership ownership

	latestHold *Hold // of its own replies; nil if there has been none
}

// OpenShared opens the line for a login's database, or joins the wait for it. With
// ErrNoConnection, the client may still borrow a connection.
func (a *UserPool) OpenShared(login Login, done func(error)) {
	if l := a.lines[login.DB]; l != nil {
		l.waiters = append(l.waiters, done)
		return
	}
	n := a.node
	l := &SharedConn{node: n, account: a, db: login.DB, waiters: []func(error){done}, Cache: n.env.Store.NewPartition(n.Coherence, &a.grants, &n.table.budget)}
	l.writer.line, l.reader.line, a.lines[l.db] = l, l, l
	l.writer.flush = l.writer.send
	l.warm.room.Store(maxWarmKeys)
	l.dial(Login{Credentials: login.Credentials, DB: login.DB, SelectedAs: login.SelectedAs, RESP3: true, Name: "nearside-line"})
	if n.env.Host.Now()-a.reviewed > auditEvery || a.reviewed == 0 {
		a.reviewed = 0
		n.auditor.start()
	}
}

func (l *SharedConn) dial(login Login) {
	n, a := l.node, l.account
	track := n.mayTrack()
	e := &errand{login: login, dial: true, shared: true, client: true}
	e.requests, e.count = l.surveyRequests(track)
	e.done = func(o outcome) {
		switch {
		case o.err != nil:
			l.ended(o.err)
		case !o.replies[askMulti].IsError() && lasting(o.replies[askExec]) && !a.stuckInMulti:
			a.stuckInMulti = true
			o.link.close(errClosed)
			l.dial(login)
		default:
			now := n.env.Host.Now()
			l.link, o.link.user, l.state, l.left = o.link, l, auditing, now
			n.lines = append(n.lines, l)
			l.judgeSurvey(o.replies, track && l.RESP3(), now)
			l.Cache.Answered(o.sent, 0)
			n.order.observe(now - o.sent)
			l.openIfReady()
		}
	}
	n.run(e)
}

func (l *SharedConn) openIfReady() {
	if l.state == auditing && l.account.reviewed != 0 {
		l.state = open
		l.tell(nil)
	}
}

func (l *SharedConn) tell(err error) {
	waiters := l.waiters
	l.waiters = nil
	for _, done := range waiters {
		done(err)
	}
}

// Node returns the line's server.
func (l *SharedConn) Node() *Node { return l.node }

// Open reports whether the line carries commands. One that has closed never opens again.
func (l *SharedConn) Open() bool { return l.state == open }

// RESP3 reports whether the line's replies are in RESP3. They are unless the server refuses it.
func (l *SharedConn) RESP3() bool { return l.link.login.RESP3 }

// MixedNulls reports whether the server's LPOP and RPOP with a count give both of
// RESP2's nulls, which RESP3 cannot tell apart.
func (l *SharedConn) MixedNulls() bool { return l.node.Ordered() && l.node.server.olderThan(6, 2, 7) }

// Stalled returns for how long the line has owed replies, and sent nothing.
func (l *SharedConn) Stalled(now time.Duration) time.Duration {
	if l.link.asked == 0 {
		return 0
	}
	return now - l.link.asked
}

// AnswersPing reports whether Redis has just answered the line's user a PING, as far as hits count on that.
func (l *SharedConn) AnswersPing(now time.Duration) bool {
	if l.account.noPing || l.Refusing() {
		return false
	}
	return l.Cache.Leased(now, l.node.env.Config.Cache.MaxStaleness)
}

// ServedStale has the mirror emptied when Redis next answers.
func (l *SharedConn) ServedStale() { l.reader.servedStale = true }

func (l *SharedConn) beats(now time.Duration) bool {
	return len(l.node.lines) <= beatingLines || now-l.heat.read < beatsFor
}

func (l *SharedConn) tick(now time.Duration) {
	linger, beat := lingerEmpty, l.node.env.tick()/2
	if l.Cache.Occupied() && len(l.node.lines) <= beatingLines {
		linger = lingerFull
	}
	switch {
	case !l.Open():
		return
	case l.clients == 0 && now-l.left > linger && l.writer.calls.Len() == 0 && !l.node.ServesStale(now):
		l.link.close(errClosed)
		return
	case l.mode == modeRefused && l.writer.calls.Len() == 0:
		l.link.close(errModeRefused)
		return
	case !l.beats(now):
		beat = quietBeat
	case !l.Cache.Tracking && !l.node.env.Config.Cache.AnyStale():
		beat = keepAliveAfter
	}
	if l.needsCatchUp() && l.beats(now) {
		l.askOwnership()
	}
	if request := l.link.renewal(); request != nil {
		l.SendOwn(request, 1, func([]resp.Reply, error) {})
	} else if now-l.writer.sent >= beat && l.Stalled(now) < quietBeat {
		l.writer.touch()
	}
	l.retune(now)
	l.warm.touch(l, now)
	l.sampler.tick(l, now)
}

func (l *SharedConn) receive(now time.Duration) { l.reader.receive(now) }

// ended ends the line's hits, and then fails the calls in flight.
func (l *SharedConn) ended(cause error) {
	n, wasOpen := l.node, l.state != dialling
	l.state, l.closedAt = closed, n.env.Host.Now()
	delete(l.account.lines, l.db)
	n.lines = slices.DeleteFunc(n.lines, func(other *SharedConn) bool { return other == l })
	if wasOpen && !errors.Is(cause, errClosed) && n.env.Config.Cache.AnyStale() && l.Cache.Occupied() {
		l.Cache.KeepStale()
		n.stranded = append(n.stranded, l)
		n.ask(&errand{login: Login{Credentials: n.PollCredentials()[0]}, dial: true}, func(outcome) {}) // to learn whether Redis is there
	} else {
		l.Cache.Close()
	}
	if wasOpen && cause != errClosed { //nolint:errorlint // only the bare one is routine
		n.log.Warn("a line closed, and its part of the cache was emptied",
			zap.String("user", l.account.name), zap.Int("db", l.db), zap.Error(cause))
	}
	if wasOpen {
		l.tell(nil) // they will open another
	}
	l.tell(cause)
	for l.writer.calls.Len() > 0 {
		l.writer.calls.Pop().Done(nil, cause)
	}
	for _, b := range l.writer.batches.All() {
		b.endBarriers(cause)
	}
	n.order.review(l)
}

// collector is a call that gathers copies of its replies.
type collector struct {
	replies []resp.Reply
	done    func([]resp.Reply, error)
}

func (c *collector) Reply(r resp.Reply) { c.replies = append(c.replies, bytes.Clone(r)) }

func (c *collector) Done(_ *Hold, err error) { c.done(c.replies, err) }

// SendOwn sends requests that change nothing and read no key that is not cached, and hands all
// their replies to done.
func (l *SharedConn) SendOwn(requests []byte, count int, done func([]resp.Reply, error)) {
	l.Send(&collector{done: done}, Load{Replies: count, Tracking: Indifferent}, nil, requests)
}

// User returns the line's user.
func (l *SharedConn) User() *UserPool { return l.account }
