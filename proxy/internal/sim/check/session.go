package check

// This file matches a session's replies with its requests, and checks those that are neither data nor a
// matter of access. The checks of data are in session_data.go, and those of promise 7 in session_access.go.

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// Session checks one client's connection. It is given each request as it is sent, and each frame as it
// arrives. Requests must be well formed, with their commands in upper case.
type Session struct {
	name    string
	checker *Checker
	proxy   *Proxy

	// The connection's state as of the requests that have been sent.
	queued     []*request                    // since MULTI; nil outside a transaction
	firstTried map[credentials]time.Duration // when a login with each was first sent

	// The connection's state as of the replies that have arrived.
	login
	rules         *history // of the login's user
	protocol      protocol
	transaction   transaction
	subscriptions map[string]*subscription // by channel
	pipelines     map[*slot]*pipelineOrder

	// The requests from requests[next] on await their replies.
	requests []*request
	next     int

	// These are kept to save allocations.
	parser       resp.Parser
	unused       []*request
	observations []observation
}

// login is the user and the database that a session's commands run with.
type login struct {
	user string
	db   int
}

// transaction is what EXEC's outcome depends on.
type transaction struct {
	aborted      bool // a queued command was refused
	watchedKeys  []*history
	watchSent    time.Duration // of the first WATCH
	watchedReads []watchedRead
}

// watchedRead is a read of a watched key, which must still hold if EXEC succeeds.
type watchedRead struct {
	observation
	sent time.Duration
}

// reset keeps the slices' memory.
func (t *transaction) reset() {
	*t = transaction{watchedKeys: t.watchedKeys[:0], watchedReads: t.watchedReads[:0]}
}

// subscription is a session's to one channel.
type subscription struct {
	confirmed time.Duration
	latest    *message // that it has received; nil before the first
}

// isNext reports whether receiving a message would neither miss one nor repeat one.
func (s *subscription) isNext(m *message) bool {
	if m.previous == s.latest {
		return true
	}
	// The first may follow any that was published before the subscription was confirmed.
	return s.latest == nil && m.previous.at <= s.confirmed
}

func newSession(name string, proxy *Proxy) *Session {
	s := &Session{
		name:          name,
		checker:       proxy.checker,
		proxy:         proxy,
		firstTried:    map[credentials]time.Duration{},
		subscriptions: map[string]*subscription{},
		pipelines:     map[*slot]*pipelineOrder{},
	}
	s.setLogin(login{user: "default"})
	return s
}

func (s *Session) setLogin(l login) {
	s.login = l
	s.rules = s.checker.user(l.user)
}

// Waiting returns how many requests await their replies.
func (s *Session) Waiting() int { return len(s.requests) - s.next }

// OldestWaiting describes the request that has waited longest. There must be one.
func (s *Session) OldestWaiting() string { return Describe(s.requests[s.next].raw) }

// Sent takes one request, and tells the checker what to expect of it in Redis.
func (s *Session) Sent(raw []byte) {
	req := s.newRequest(raw)
	s.requests = append(s.requests, req)
	switch {
	case req.queued:
		s.queued = append(s.queued, req)
	case req.kind.isRead():
		// It may be a hit, which Redis never sees.
	case req.kind.isWrite() && s.checker.isCluster():
		for _, part := range Parts(req.args) {
			s.expectWrite(req, resp.AppendCommand(nil, part...), model.Keys(part))
		}
	case req.kind.isWrite():
		s.expectWrite(req, req.raw, req.keys())
	case req.kind == multi:
		s.queued = []*request{}
	case req.kind.endsMulti():
		req.body = s.queued
		s.queued = nil
		if req.kind == exec && req.bodyWrites() {
			s.expectWrite(req, req.bodyBytes(), req.keys())
		}
	case req.kind.isLogin():
		s.noteLoginSent(req)
	default:
		s.checker.expectOther(req)
	}
}

// newRequest copies and parses a request that is being sent.
func (s *Session) newRequest(raw []byte) *request {
	var req *request
	if last := len(s.unused) - 1; last >= 0 {
		req = s.unused[last]
		s.unused = s.unused[:last]
	} else {
		req = &request{session: s}
	}
	req.raw = append(req.raw[:0], raw...)
	_, _ = s.parser.Next(req.raw) // the simulator's requests are well formed
	req.args = append(req.args[:0], s.parser.Args...)
	req.kind = kindOf(req.args)
	req.queued = s.queued != nil && !req.kind.endsMulti()
	req.sent = s.checker.now()
	req.shown = s.proxy.shown
	req.writes = req.writes[:0]
	req.execution = execution{}
	req.body = nil
	return req
}

func (s *Session) expectWrite(req *request, raw []byte, keys [][]byte) {
	w := &write{request: string(raw), session: s, keys: keys}
	req.writes = append(req.writes, w)
	s.checker.pendingWrites[w.request] = w
}

// Received takes one frame, and checks it. It returns false if the frame leaves the connection's state in
// doubt, as a fault's error to anything but a plain read or write does. The client should then close.
func (s *Session) Received(frame resp.Reply) (usable bool) {
	if len(s.subscriptions) > 0 && IsMessage(frame) {
		s.checkMessage(frame)
		return true
	}
	if s.Waiting() == 0 {
		s.checker.Fail(SameBytes, "%s got %s, and had asked nothing", s.name, Describe(frame))
		return false
	}
	req := s.takeOldest()
	if isFaultError(frame) {
		s.checkFaultError(req, frame)
		usable = !req.queued && (req.kind.isRead() || req.kind.isWrite())
	} else {
		s.proxy.noteReply()
		s.checkReply(req, frame)
		usable = true
	}
	if !req.queued { // a queued request is needed until its EXEC is answered
		s.unused = append(s.unused, req)
		s.unused = append(s.unused, req.body...)
	}
	return usable
}

// ReceivedMalformed takes bytes that are no frame, which nothing excuses.
func (s *Session) ReceivedMalformed(data []byte, why error) {
	s.checker.Fail(SameBytes, "%s got %q: %v", s.name, data, why)
}

// takeOldest removes the request that is being answered. Redis may not run it from then on.
func (s *Session) takeOldest() *request {
	req := s.requests[s.next]
	s.next++
	if s.next == len(s.requests) {
		s.requests = s.requests[:0]
		s.next = 0
	}
	for _, w := range req.writes {
		delete(s.checker.pendingWrites, w.request)
	}
	s.checker.forgetOthers(func(pending *request) bool { return pending == req })
	return req
}

// Disconnected notes that the other end has closed, which only a fault excuses.
func (s *Session) Disconnected() {
	for _, req := range s.requests[s.next:] {
		for _, w := range req.writes {
			w.disconnected = true
			s.checker.checkJobIsKept(w)
		}
	}
	if !s.checker.duringFaults(s.checker.now()) {
		s.checker.Fail(Service, "%s was disconnected, with %d requests waiting", s.name, s.Waiting())
	}
}

// Closed notes that the client will take no more replies.
func (s *Session) Closed() {
	s.checker.forgetOthers(func(req *request) bool { return req.session == s })
}

// fail records that a reply breaks a promise.
func (s *Session) fail(promise Promise, req *request, reply []byte, why string) {
	asked := append(req.bodyBytes(), req.raw...)
	s.checker.Fail(promise, "%s (user %s, database %d) sent %s at %v and got %s: %s",
		s.name, s.user, s.db, Describe(asked), s.checker.Elapsed(req.sent), Describe(reply), why)
}

// checkFaultError checks an error that only a fault can cause.
func (s *Session) checkFaultError(req *request, reply resp.Reply) {
	switch {
	case !s.checker.duringFaults(req.sent) && !s.isRedirectedScript(req, reply):
		s.fail(Service, req, reply, "there is no fault")
	case req.isWriteThatRan():
		s.fail(SameBytes, req, reply, "Redis ran it")
	case isBusyDiscovery(reply): // directly, the client would get BUSY
	case isProxyError(reply) && s.proxy.contact == reached && !s.checker.cache.AnyStale():
		s.fail(Service, req, reply, "a lost Redis gives no error, and a library takes one as final")
	}
}

// isRedirectedScript reports whether a redirect may reach the client without a fault. That is when a script's
// keys have moved between the proxy's redirect probe and the script itself.
func (s *Session) isRedirectedScript(req *request, reply resp.Reply) bool {
	if string(req.args[0]) != "EVAL" || !IsRedirect(reply) {
		return false
	}
	return s.checker.slotOfKeys(req.keys()).movedSince(req.sent)
}

// checkReply checks any reply but a fault's error, and applies it to the session's state.
func (s *Session) checkReply(req *request, reply resp.Reply) {
	if req.kind.isLogin() {
		s.checkLogin(req, reply)
		return
	}
	if req.isWriteThatRan() {
		s.checkWrite(req, reply)
		return
	}
	s.checkAccess(req, req, reply)
	switch {
	case isRefusal(reply):
		if req.queued {
			s.transaction.aborted = true
		}
	case req.queued:
		s.wantReply(req, reply, "+QUEUED\r\n")
	case req.kind.isRead():
		s.checkReads(req, reply)
	case req.kind == exec:
		s.checkExecThatDidNotWrite(req, reply)
		s.transaction.reset()
	case req.kind == retime && s.maySpare(req):
		s.checkSpared(req, reply)
	case req.kind.isWrite():
		s.fail(SameBytes, req, reply, "Redis has not run it")
	default:
		s.checkOther(req, reply)
	}
}

// wantReply fails unless a reply is exactly as given.
func (s *Session) wantReply(req *request, reply resp.Reply, want string) {
	if string(reply) != want {
		s.fail(SameBytes, req, reply, "Redis says "+Describe([]byte(want)))
	}
}

// checkExecThatDidNotWrite checks the reply to an EXEC that has failed, or whose transaction only reads.
func (s *Session) checkExecThatDidNotWrite(req *request, reply resp.Reply) {
	switch {
	case s.transaction.aborted:
		s.wantReply(req, reply, "-EXECABORT Transaction discarded because of previous errors.\r\n")
	case reply.IsNull() && s.mayHaveLostWatch(req):
		s.wantReply(req, reply, s.protocol.nullArray())
	case len(req.writes) > 0:
		s.fail(SameBytes, req, reply, "Redis has not run it")
	default:
		s.checkReads(req, reply)
	}
}

// mayHaveLostWatch reports whether EXEC may give a null although the model has reported no such EXEC. A WATCH
// that a fault or the move of a slot has broken is as good as a change of its key.
func (s *Session) mayHaveLostWatch(req *request) bool {
	tx := &s.transaction
	switch {
	case len(tx.watchedKeys) == 0:
		return false
	case len(req.writes) == 0:
		return true // the model does not report a transaction that only reads
	case s.checker.duringFaults(req.sent):
		return true
	}
	return tx.watchedKeys[0].slot.movedSince(tx.watchSent)
}

// checkOther checks the reply to a request that neither reads nor writes data, and applies it.
func (s *Session) checkOther(req *request, reply resp.Reply) {
	want := resp.OK
	switch req.kind {
	case watch:
		s.addWatches(req)
	case discard, unwatch:
		s.transaction.reset()
	case selectDB:
		s.setLogin(req.loginAfter(s.login))
	case echo:
		want = string(resp.AppendBulk(nil, req.args[1]))
	case ping:
		want = "+PONG\r\n"
	case subscribe:
		s.subscriptions[string(req.args[1])] = &subscription{confirmed: s.checker.now()}
		want = s.confirmation(req)
	case unsubscribe:
		delete(s.subscriptions, string(req.args[1]))
		want = s.confirmation(req)
	case other, info:
		if !reply.IsError() {
			want = string(reply)
		}
	}
	if req.execution.seen {
		s.noteReplyAt(req, req.keys(), req.execution.step, req.execution.node)
	}
	s.wantReply(req, reply, want)
}

func (s *Session) addWatches(req *request) {
	tx := &s.transaction
	if len(tx.watchedKeys) == 0 {
		tx.watchSent = req.sent
	}
	for _, key := range req.args[1:] {
		tx.watchedKeys = append(tx.watchedKeys, s.checker.key(s.db, key))
	}
}

// confirmation returns Redis's reply to a SUBSCRIBE or an UNSUBSCRIBE that has been applied.
func (s *Session) confirmation(req *request) string {
	reply := []byte("*3\r\n")
	if s.protocol == resp3 {
		reply[0] = resp.Push
	}
	reply = resp.AppendBulk(reply, bytes.ToLower(req.args[0]))
	reply = resp.AppendBulk(reply, req.args[1])
	reply = resp.AppendInt(reply, int64(len(s.subscriptions)))
	return string(reply)
}

// checkMessage checks that a subscriber misses no message, and gets none twice.
func (s *Session) checkMessage(frame resp.Reply) {
	sub := s.subscriptions[string(frame.At(1).Text())]
	m := s.checker.messages[string(frame.At(2).Text())]
	inOwnProtocol := (frame[0] == resp.Push) == (s.protocol == resp3)
	switch {
	case sub == nil || m == nil || !inOwnProtocol:
		s.checker.Fail(SameBytes, "%s got %s, which Redis did not send", s.name, Describe(frame))
	case !sub.isNext(m):
		s.checker.Fail(SameBytes, "%s got %s out of order", s.name, Describe(frame))
	default:
		sub.latest = m
		s.noteDelivery(delivery{
			step:  m.step,
			kind:  pubSubMessage,
			scope: s.checker.scopeOf(everyNode, s.checker.cache.Order),
			node:  unknownNode,
		})
	}
}

// noteReplyAt is noteDelivery for the reply to a request that Redis ran at a step.
func (s *Session) noteReplyAt(req *request, keys [][]byte, step, node int) {
	s.noteDelivery(delivery{
		step:  step,
		kind:  req.kind,
		scope: s.checker.scopeOf(req.widestScope(), s.checker.orderOfKeys(keys)),
		node:  node,
		slot:  s.checker.slotOfKeys(keys),
	})
}

// noteDelivery records the step that a delivery shows, which binds this session's later commands and the
// later reads of its proxy's other sessions.
func (s *Session) noteDelivery(d delivery) {
	shown := shownStep{step: d.step, session: s, login: s.login, kind: d.kind, at: s.checker.now()}
	if d.slot != nil {
		s.pipeline(d.slot).add(shown, d.scope)
	}
	s.proxy.shown.add(shown, d.scope, d.node)
}

// pipeline returns the order of the session's commands in a slot, which it starts on first use.
func (s *Session) pipeline(in *slot) *pipelineOrder {
	order := s.pipelines[in]
	if order == nil {
		order = &pipelineOrder{}
		s.pipelines[in] = order
	}
	return order
}
