package check

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// Session judges one client's connection. It is shown each request as it is sent, and
// each frame as it arrives. Commands are named in upper case.
type Session struct {
	name  string
	truth *Truth
	proxy *Proxy

	body []*request // as the requests that were sent will leave it; nil outside MULTI

	// As the replies have left it.
	login
	grants    *history
	resp3     bool
	aborted   bool // a queued command was refused
	watched   []watchedRead
	watches   []*history
	watchSent time.Duration // of the first of those
	heard     map[string]*subscription

	tried map[credentials]time.Duration // when each was first sent
	lanes map[*slot]*lane

	parser  resp.Parser
	waiting []*request
	next    int // in waiting
	spare   []*request
	sights  []sight
}

type subscription struct {
	confirmed time.Duration
	latest    *message
}

// watchedRead is a read of a watched key, which still holds if EXEC succeeds.
type watchedRead struct {
	sight
	sent time.Duration
}

// Session adds a client that has just connected.
func (p *Proxy) Session(name string) *Session {
	if p.direct { // its connections may reach different servers
		p = p.truth.Direct()
	}
	s := &Session{name: name, truth: p.truth, proxy: p, heard: map[string]*subscription{}, lanes: map[*slot]*lane{}, tried: map[credentials]time.Duration{}}
	s.become(login{user: "default"})
	return s
}

func (s *Session) become(l login) {
	s.login = l
	s.grants = s.truth.user(l.user)
}

// Waiting returns how many requests await their replies.
func (s *Session) Waiting() int { return len(s.waiting) - s.next }

// Oldest describes the request that has waited longest.
func (s *Session) Oldest() string { return Describe(s.waiting[s.next].raw) }

// Sent takes one request.
func (s *Session) Sent(raw []byte) {
	var r *request
	if n := len(s.spare) - 1; n >= 0 {
		r, s.spare = s.spare[n], s.spare[:n]
	} else {
		r = &request{session: s}
	}
	r.raw = append(r.raw[:0], raw...)
	_, _ = s.parser.Next(r.raw) // the simulator's requests are well formed
	r.args = append(r.args[:0], s.parser.Args...)
	r.kind = kindOf(r.args)
	r.sent = s.truth.now()
	r.shown = s.proxy.shown
	r.run = sighting{}
	r.writes = r.writes[:0]
	r.body = nil
	r.queued = s.body != nil && r.kind != exec && r.kind != discard
	s.waiting = append(s.waiting, r)
	switch {
	case r.queued:
		s.body = append(s.body, r)
	case r.kind.reads():
	case r.kind.writes() && s.truth.isCluster():
		for _, part := range Parts(r.args) {
			s.expectWrite(r, resp.AppendCommand(nil, part...), model.Keys(part))
		}
	case r.kind.writes():
		s.expectWrite(r, r.raw, r.keys())
	case r.kind == multi:
		s.body = []*request{}
	case r.kind == exec || r.kind == discard:
		r.body, s.body = s.body, nil
		if r.kind == exec && slices.ContainsFunc(r.body, func(q *request) bool { return q.kind.writes() }) {
			var all []byte
			for _, q := range r.body {
				all = append(all, q.raw...)
			}
			s.expectWrite(r, all, r.keys())
		}
	case r.kind == auth || r.kind == hello:
		s.noteLogin(r)
	default:
		s.truth.expectRun(r)
	}
}

func (s *Session) expectWrite(r *request, raw []byte, keys [][]byte) {
	w := &write{request: string(raw), session: s, keys: keys}
	r.writes = append(r.writes, w)
	s.truth.unanswered[w.request] = w
}

// Received takes one frame. It returns false if that is an error which a fault excuses,
// and which leaves the connection's state in doubt: the client should then close.
func (s *Session) Received(frame resp.Reply) (usable bool) {
	if len(s.heard) > 0 && bytes.HasPrefix(frame[1:], []byte("3\r\n$7\r\nmessage\r\n")) {
		s.judgeMessage(frame)
		return true
	}
	if s.Waiting() == 0 {
		s.truth.Fail(SameBytes, "%s got %s, and had asked nothing", s.name, Describe(frame))
		return false
	}
	r := s.waiting[s.next]
	if s.next++; s.next == len(s.waiting) {
		s.waiting, s.next = s.waiting[:0], 0
	}
	for _, w := range r.writes {
		delete(s.truth.unanswered, w.request)
	}
	s.truth.forgetRuns(func(other *request) bool { return other == r })
	usable = true
	if isFault(frame) {
		s.judgeFault(r, frame)
		usable = !r.queued && (r.kind.reads() || r.kind.writes())
	} else {
		s.proxy.noteReply()
		s.judge(r, frame)
	}
	if !r.queued {
		s.spare = append(append(s.spare, r), r.body...)
	}
	return usable
}

// Disconnected notes that the other end has closed.
func (s *Session) Disconnected() {
	for _, r := range s.waiting[s.next:] {
		for _, w := range r.writes {
			w.orphaned = true
			s.truth.checkJob(w)
		}
	}
	if s.truth.now() >= s.truth.FaultsUntil {
		s.truth.Fail(Served, "%s was disconnected, with %d requests waiting", s.name, s.Waiting())
	}
}

// Closed notes that the client will take no more replies.
func (s *Session) Closed() {
	s.truth.forgetRuns(func(r *request) bool { return r.session == s })
}

func (s *Session) null(resp2 string) string {
	if s.resp3 {
		return "_\r\n"
	}
	return resp2
}

func (s *Session) fail(p Promise, r *request, reply []byte, why string) {
	asked := r.raw
	for _, q := range slices.Backward(r.body) {
		asked = slices.Concat(q.raw, asked)
	}
	s.truth.Fail(p, "%s (user %s, database %d) sent %s at %v and got %s: %s", s.name, s.user, s.db, Describe(asked), s.truth.Clock(r.sent), Describe(reply), why)
}

func isFault(frame resp.Reply) bool {
	return frame.IsError() && (bytes.HasPrefix(frame, []byte("-ERR nearside:")) || bytes.HasPrefix(frame, []byte("-EXECABORT Transaction discarded because of:")) ||
		frame.HasCode("BUSY") || frame.HasCode("READONLY") || frame.HasCode("UNBLOCKED") || frame.HasCode("CLUSTERDOWN") || IsRedirect(frame))
}

func (s *Session) judgeFault(r *request, reply resp.Reply) {
	switch {
	case r.sent >= s.truth.FaultsUntil && !s.isStrayScript(r, reply):
		s.fail(Served, r, reply, "there is no fault")
	case r.ran():
		s.fail(SameBytes, r, reply, "Redis ran it")
	case bytes.HasPrefix(reply, []byte("-ERR nearside:")) && s.proxy.contact == reached && !s.truth.cache.AnyStale():
		s.fail(Served, r, reply, "a lost Redis gives no error, and a library takes one as final")
	}
}

func (s *Session) judge(r *request, reply resp.Reply) {
	want := resp.OK
	switch {
	case r.kind == auth || r.kind == hello:
		s.judgeLogin(r, reply)
		return
	case r.ran():
		s.judgeWrite(r, reply)
		return
	case !s.judgeAccess(r, r, reply):
		s.aborted = s.aborted || r.queued
		return
	case r.queued:
		want = "+QUEUED\r\n"
	case r.kind.reads():
		s.judgeReads(r, reply)
		return
	case r.kind == exec && s.aborted:
		want = "-EXECABORT Transaction discarded because of previous errors.\r\n"
	case r.kind == exec && reply.IsNull() && s.mayHaveLostWatch(r):
		want = s.null("*-1\r\n")
	case len(r.writes) > 0:
		s.fail(SameBytes, r, reply, "Redis has not run it")
	case r.kind == exec:
		s.judgeReads(r, reply)
		want = string(reply)
	case r.kind == watch:
		if len(s.watches) == 0 {
			s.watchSent = r.sent
		}
		for _, key := range r.args[1:] {
			s.watches = append(s.watches, s.truth.key(s.db, key))
		}
	case r.kind == selectDB:
		s.become(r.loginAfter(s.login))
	case r.kind == echo:
		want = string(resp.AppendBulk(nil, r.args[1]))
	case r.kind == ping:
		want = "+PONG\r\n"
	case r.kind == subscribe || r.kind == unsubscribe:
		want = s.confirmation(r)
	case r.kind == other && !reply.IsError():
		want = string(reply)
	}
	if r.run.seen {
		s.showRun(r, r.keys(), r.run.step, r.run.node)
	}
	if string(reply) != want {
		s.fail(SameBytes, r, reply, "Redis says "+Describe([]byte(want)))
	}
	if !r.queued && (r.kind == exec || r.kind == discard || r.kind == unwatch) {
		s.endTransaction()
	}
}

// mayHaveLostWatch reports whether EXEC may fail although Redis has not said so. A WATCH
// that a fault or a slot's move has broken is as good as a change.
func (s *Session) mayHaveLostWatch(exec *request) bool {
	switch {
	case len(s.watches) == 0:
		return false
	case len(exec.writes) == 0: // Redis does not report a transaction that only reads
		return true
	case exec.sent < s.truth.FaultsUntil:
		return true
	}
	return s.watches[0].slot.movedSince(s.watchSent)
}

func (s *Session) endTransaction() {
	s.aborted, s.watches, s.watched = false, s.watches[:0], s.watched[:0]
}
