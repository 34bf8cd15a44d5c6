package check

// This file checks the replies to reads and writes against the history of the data.

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/nearside/nearside/internal/resp"
)

// checkReads checks the reply to a read, or to the EXEC of a transaction that only reads.
func (s *Session) checkReads(req *request, reply resp.Reply) {
	snap := snapshot{req: req, observations: s.observations[:0]}
	var wellShaped bool
	if req.kind == exec {
		wellShaped = s.addTransaction(&snap, reply)
	} else {
		wellShaped = snap.add(req, reply)
	}
	s.observations = snap.observations

	switch {
	case !wellShaped:
		s.fail(SameBytes, req, reply, "that has the wrong shape")
		return
	case req.kind == mget && s.checker.isCluster():
		// It is split, and is atomic only within each slot.
		for _, part := range snap.bySlot() {
			s.checkSnapshot(&part, reply)
		}
	case len(snap.observations) > 0:
		s.checkSnapshot(&snap, reply)
	}
	s.keepWatchedReads(&snap)
}

// addTransaction adds the elements of EXEC's reply to a snapshot, and reports whether all have the right shape.
// Redis checks a user's rules again at EXEC, so an element may be a refusal.
func (s *Session) addTransaction(snap *snapshot, reply resp.Reply) bool {
	req := snap.req
	if reply[0] != resp.Array || reply.Len() != len(req.body) {
		return false
	}
	for i, read := range req.body {
		element := reply.At(i)
		s.checkAccess(req, read, element)
		if isRefusal(element) {
			continue
		}
		wellShaped := snap.add(read, element)
		if !wellShaped {
			return false
		}
	}
	return true
}

// checkSnapshot places the reads of one slot at a step, and notes that this step has been shown.
func (s *Session) checkSnapshot(snap *snapshot, reply resp.Reply) {
	req := snap.req
	node := snap.node()
	floor := req.shown.floor(node)
	floor.advanceTo(s.pipeline(snap.slot()).floor)
	step := snap.place(floor.step)
	if step == noStep {
		promise, why := snap.diagnose(floor)
		s.fail(promise, req, reply, why)
		return
	}
	widest := ownNode
	if req.kind == exec && len(s.transaction.watchedKeys) > 0 {
		widest = everyNode // the client also learns that its watched keys have not changed
	}
	s.noteDelivery(delivery{
		step:  step,
		kind:  req.kind,
		scope: s.checker.scopeOf(widest, snap.order()),
		node:  node,
		slot:  snap.slot(),
	})
}

// keepWatchedReads copies what a snapshot says of watched keys, for checkWatchedReads.
func (s *Session) keepWatchedReads(snap *snapshot) {
	tx := &s.transaction
	for _, o := range snap.observations {
		if slices.Contains(tx.watchedKeys, o.key) {
			o.reply = bytes.Clone(o.reply)
			o.field = bytes.Clone(o.field)
			tx.watchedReads = append(tx.watchedReads, watchedRead{observation: o, sent: snap.req.sent})
		}
	}
}

// checkWrite checks the reply to a write that Redis has run.
func (s *Session) checkWrite(req *request, reply resp.Reply) {
	want := s.redisReply(req)
	for _, w := range req.writes {
		switch {
		case w.call.User != s.user:
			s.fail(NoNewAccess, req, reply, "it ran as "+w.call.User)
		case w.call.DB != s.db && req.usesDatabase():
			s.fail(SameBytes, req, reply, fmt.Sprint("it ran in database ", w.call.DB))
		case !bytes.Equal(reply, want):
			s.fail(SameBytes, req, reply, "Redis said "+Describe(want))
		case s.hasOvertaken(w):
			s.fail(WritesAreSeen, req, reply, "it overtook an earlier request")
		}
		w.answered = s.checker.now()
		s.noteReplyAt(req, w.keys, w.step, w.node)
		// The write stays in the history, which needs neither of these.
		w.call.Reply = nil
		w.keys = nil
	}
	if req.kind != exec {
		return
	}
	if !reply.IsNull() {
		s.checkWatchedReads(req, reply)
	}
	s.transaction.reset()
}

// checkWatchedReads checks that an EXEC which has succeeded found each watched key as the client had read it.
// A stale read between WATCH and EXEC would lose an update.
func (s *Session) checkWatchedReads(req *request, reply resp.Reply) {
	for _, read := range s.transaction.watchedReads {
		// The read is checked as if it had been answered with EXEC, up to which its key may have expired.
		read.received = s.checker.now()
		read.protocol = s.protocol
		found := read.key.lastBefore(req.writes[0].step)
		if !read.fitsVersion(found, read.sent) {
			s.fail(NeverBehind, req, reply, "the watched key no longer held "+Describe(read.reply))
		}
	}
}

// redisReply returns what Redis has answered a write, in the session's protocol. The proxy's own connection
// may have spoken the other one.
func (s *Session) redisReply(req *request) []byte {
	var replies []resp.Reply
	for _, w := range req.writes {
		replies = append(replies, w.call.Reply)
	}
	reply := JoinReplies(replies)
	switch {
	case s.protocol == resp3:
		return reply
	case string(reply) == resp3Null && (req.kind == exec || req.kind == blpop):
		return []byte(resp2.nullArray())
	}
	return bytes.ReplaceAll(reply, []byte(resp3Null), []byte(resp2.nullString()))
}

// hasOvertaken reports whether a write ran ahead of an earlier request of the session that it must follow.
func (s *Session) hasOvertaken(w *write) bool {
	if w.onOldPrimary {
		return false // that server's steps have stopped
	}
	if in := s.checker.slotOfKeys(w.keys); in != nil {
		order := s.pipelines[in]
		return order != nil && w.step <= order.latest
	}
	// On a Cluster, a write without keys follows the requests of all slots.
	for _, order := range s.pipelines {
		if w.step <= order.latest {
			return true
		}
	}
	return false
}
