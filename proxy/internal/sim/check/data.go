package check

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/nearside/nearside/internal/resp"
)

// judgeReads judges a read, or the EXEC of a transaction that only reads.
func (s *Session) judgeReads(r *request, reply resp.Reply) {
	g := reading{r, s.sights[:0]}
	shaped := r.kind != exec || (reply[0] == resp.Array && reply.Len() == len(r.body))
	if r.kind != exec {
		shaped = g.add(r, reply)
	}
	for i, read := range r.body {
		if element := reply.At(i); shaped && s.judgeAccess(r, read, element) {
			shaped = g.add(read, element)
		}
	}
	if s.sights = g.sights; !shaped {
		s.fail(SameBytes, r, reply, "that has the wrong shape")
		return
	}
	if s.truth.isCluster() && r.kind == mget { // it is split, and atomic in each slot alone
		for _, part := range g.bySlot() {
			s.judgeSnapshot(part, reply)
		}
	} else if len(g.sights) > 0 {
		s.judgeSnapshot(g, reply)
	}
	for _, x := range g.sights {
		if slices.Contains(s.watches, x.key) {
			x.reply = bytes.Clone(x.reply)
			x.field = bytes.Clone(x.field)
			s.watched = append(s.watched, watchedRead{x, r.sent})
		}
	}
}

// judgeSnapshot places the reads of one slot at a step, and notes that this has been shown.
func (s *Session) judgeSnapshot(g reading, reply resp.Reply) {
	in := g.sights[0].key.slot
	node := g.node()
	floor := g.shown.of(node)
	floor.raise(s.lane(in).floor)
	step := g.place(floor.step)
	if step < 0 {
		promise, why := g.blame(floor)
		s.fail(promise, g.request, reply, why)
		return
	}
	plain := g.kind != exec || len(s.watches) == 0
	s.show(showing{step: step, kind: g.kind, scope: s.truth.scopeFor(g.order(), plain), node: node, slot: in})
}

// redisReply returns what Redis has answered a write, in the session's protocol.
func (s *Session) redisReply(r *request) []byte {
	var replies []resp.Reply
	for _, w := range r.writes {
		replies = append(replies, w.call.Reply)
	}
	want := JoinReplies(replies)
	switch {
	case string(want) == "_\r\n" && (r.kind == exec || r.kind == blpop):
		return []byte(s.null("*-1\r\n"))
	case !s.resp3:
		return bytes.ReplaceAll(want, []byte("_\r\n"), []byte("$-1\r\n"))
	}
	return want
}

// overtook reports whether a write ran ahead of an earlier request that it must follow.
// On a Cluster, one without keys follows those of all slots.
func (s *Session) overtook(w *write) bool {
	if w.deposed {
		return false
	}
	in := s.truth.slotOfAll(w.keys)
	if in != nil {
		return w.step <= s.lane(in).reached
	}
	for _, l := range s.lanes {
		if w.step <= l.reached {
			return true
		}
	}
	return false
}

// judgeWrite judges the reply to a request that Redis has run.
func (s *Session) judgeWrite(r *request, reply resp.Reply) {
	want := s.redisReply(r)
	for _, w := range r.writes {
		switch {
		case w.call.User != s.user:
			s.fail(NoNewAccess, r, reply, "it ran as "+w.call.User)
		case w.call.DB != s.db && string(r.args[0]) != "ACL" && string(r.args[0]) != "PUBLISH": // neither has a database
			s.fail(SameBytes, r, reply, fmt.Sprint("it ran in database ", w.call.DB))
		case !bytes.Equal(reply, want):
			s.fail(SameBytes, r, reply, "Redis said "+Describe(want))
		case s.overtook(w):
			s.fail(WritesAreSeen, r, reply, "it overtook an earlier request")
		}
		w.answered = s.truth.now()
		w.call.Reply = nil
		s.showRun(r, w.keys, w.step, w.node)
		w.keys = nil // they are the request's, which is used again
	}
	if r.kind != exec {
		return
	}
	for _, x := range s.watched {
		stood := len(x.key.versions) - 1
		for x.key.versions[stood].from >= r.writes[0].step {
			stood--
		}
		if g := (reading{request: r}); !reply.IsNull() && !g.shows(&x.sight, stood, x.sent) {
			s.fail(NeverBehind, r, reply, "the watched key no longer held "+Describe(x.reply))
		}
	}
	s.endTransaction()
}

// confirmation returns Redis's reply to SUBSCRIBE or UNSUBSCRIBE, and applies it.
func (s *Session) confirmation(r *request) string {
	channel := string(r.args[1])
	if r.kind == subscribe {
		s.heard[channel] = &subscription{confirmed: s.truth.now()}
	} else {
		delete(s.heard, channel)
	}
	want := []byte("*3\r\n")
	if s.resp3 {
		want[0] = resp.Push
	}
	return string(resp.AppendInt(resp.AppendBulk(resp.AppendBulk(want, bytes.ToLower(r.args[0])), channel), int64(len(s.heard))))
}

// judgeMessage checks that a subscriber misses no message, and hears none twice.
func (s *Session) judgeMessage(frame resp.Reply) {
	sub, m := s.heard[string(frame.At(1).Text())], s.truth.messages[string(frame.At(2).Text())]
	switch {
	case sub == nil || m == nil || (frame[0] == resp.Push) != s.resp3:
		s.truth.Fail(SameBytes, "%s heard %s, which Redis did not send", s.name, Describe(frame))
	case m.previous != sub.latest && (sub.latest != nil || m.previous.at > sub.confirmed):
		s.truth.Fail(SameBytes, "%s heard %s out of turn", s.name, Describe(frame))
	default:
		sub.latest = m
		s.show(showing{step: m.step, kind: heard, scope: s.truth.scopeFor(s.truth.cache.Order, false), node: unknownNode})
	}
}
