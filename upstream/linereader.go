package upstream

import (
	"errors"
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// Replies are matched to requests by position, so one that Redis answers twice would
// give everyone behind it the wrong reply. A batch's frames are therefore only counted
// until its token has come where it should, and applied then, all at once. An error in
// the token's place, such as BUSY, proves nothing: the frames wait for a later token.

const (
	// maxSurprise is how far replies may exceed what was expected of them, before a
	// line that owes more of them is given up. Its reads are then sent elsewhere.
	maxSurprise = 8 << 20
	// storm is how many invalidations in a row are applied one by one while requests
	// wait behind them. Past that it is quicker to empty the mirror.
	storm = 32 << 10
)

var (
	// ErrOutOfStep is why a line closes whose token has not come where it should.
	ErrOutOfStep = errors.New("its replies were out of step with its requests")
	errSurprise  = fmt.Errorf("%w: its replies were far larger than expected", errClosed)
)

// lineReader applies a line's replies and invalidations in wire order.
type lineReader struct {
	line    *SharedConn
	frames  []frame // scanned, and still in the inbox
	scanned int     // their bytes
	ended   int     // batches of which they hold the last reply
	got     int     // replies of the batch after those
	large   int     // frames that were surprises

	// The frames whose invalidations have been applied ahead of their turn, and their bytes.
	previewed, previewedBytes int

	refusing    bool // PING has been getting errors
	pushes      int  // since the last reply
	servedStale bool
}

type frame struct {
	size   int
	nested bool // it holds pushes, as Redis 6.2 sends them
	early  bool // it is a push that has been applied ahead of its turn
}

// unproven reports whether replies wait for a token that has yet to be sent.
func (r *lineReader) unproven() bool {
	batches := r.line.writer.batches.All()
	return r.ended > 0 && batches[len(batches)-1].check != byUnknown
}

func (r *lineReader) receive(now time.Duration) {
	l, in, batches := r.line, &r.line.link.in, &r.line.writer.batches
	for l.state != closed {
		rest := in.Bytes()[r.scanned:]
		n, err := l.link.scanner.Next(rest)
		switch {
		case err != nil:
			l.link.close(err)
		case n == 0:
			// safeguard: preview
			r.preview(now)
			return
		case rest[0] == resp.Push && len(r.frames) == 0:
			r.push(in.Take(n), now)
		case rest[0] != resp.Push && r.ended == batches.Len():
			l.link.close(errUnasked)
		default:
			r.frames, r.scanned = append(r.frames, frame{size: n, nested: l.link.scanner.NestedPush}), r.scanned+n
			if rest[0] != resp.Push {
				r.count(rest[:n], now)
			}
		}
	}
}

// preview applies the invalidations that wait among the replies of an unfinished batch, so
// that no hit comes while one is on this host. Dropping an entry early is always safe. They
// are applied again in their turn, for the fills ahead of them.
func (r *lineReader) preview(now time.Duration) {
	for ; r.previewed < len(r.frames); r.previewed++ {
		f := &r.frames[r.previewed]
		content := r.line.link.in.Bytes()[r.previewedBytes:][:f.size]
		r.previewedBytes += f.size
		if content[0] == resp.Push {
			f.early = true
			r.push(content, now)
		}
	}
}

// count takes note of a reply, and applies the batches that it proves.
func (r *lineReader) count(reply resp.Reply, now time.Duration) {
	l, w := r.line, &r.line.writer
	b := w.batches.At(r.ended)
	if r.got++; r.got < b.frames() {
		if len(reply) > maxBatchBytes {
			r.large++
		}
		if r.large > 1 && r.scanned > w.expected+maxSurprise && w.writes == 0 && (r.got < b.replies || w.batches.Len() > r.ended+1) {
			l.link.close(errSurprise)
		}
		return
	}
	r.ended, r.got = r.ended+1, 0
	if b.check != byUnknown {
		r.refusing = reply.IsError()
		l.node.health.note(reply)
		if reply.HasCode("NOPERM") && !l.account.noPing {
			l.account.noPing = true
			l.NoteOwnReply(reply)
		}
	}
	switch {
	// safeguard: token
	case b.check == byNothing && r.ended == 1, b.token.isIn(reply):
		frames, proven := r.frames, r.ended
		for r.ended = 0; proven > 0 && l.state != closed; proven-- {
			applied := w.batches.Pop()
			frames = r.apply(applied, frames, now)
			applied.endBarriers(nil)
		}
		r.previewed = 0
		r.previewedBytes = 0
		if r.frames, r.scanned, r.large = r.frames[:0], 0, 0; w.batches.Len() == 0 {
			l.link.asked = 0
		}
		l.node.order.review(l)
		l.catchUpIfHot(now)
	case b.check == byNothing || (b.check == byPing && reply.IsError()):
		// safeguard: token-at-once
		if r.unproven() {
			w.touch()
		}
	default:
		l.link.close(ErrOutOfStep)
	}
}

// apply hands out one batch's replies, and returns the frames behind them.
func (r *lineReader) apply(b batch, frames []frame, now time.Duration) []frame {
	l, w, n := r.line, &r.line.writer, r.line.node
	answered, stamp := r.peek(&b, frames)
	r.pushes = 0
	if frames = r.applyPushes(frames, now); answered {
		// safeguard: answered
		l.Cache.Answered(b.sent, b.mark)
		r.refusing = r.refusing && b.check != byUnknown
	}
	if r.servedStale {
		r.servedStale = false
		l.Cache.Clear(status.CauseDisconnect)
	}
	n.env.Latency.Observe(now - b.sent)
	n.order.observe(now - b.sent)
	var hold *Hold
	// safeguard: line-news
	if b.orders {
		hold = n.OrderReads(l, stamp, false, now)
	}
	if hold != nil {
		l.latestHold = hold
	}
	maxDepth := n.env.Config.Limits.MaxReplyDepth
	for range b.calls {
		c := w.calls.At(0).Call // it stays, to be failed if the line closes meanwhile
		for range w.calls.At(0).Replies {
			c.Reply(withinDepth(r.take(frames[0], now), maxDepth))
			frames = r.applyPushes(frames[1:], now)
		}
		w.count(w.calls.At(0).Load, -1)
		w.calls.Drop()
		if c.Done(hold, nil); l.state == closed {
			return nil
		}
	}
	for range b.frames() - b.replies {
		frames = r.applyPushes(frames, now)
		r.take(frames[0], now)
		frames = frames[1:]
	}
	if stamp.Micros != 0 {
		l.Cache.NoteTimestamp(stamp)
	}
	if !l.Cache.EndBatch() {
		// safeguard: late-push
		n.distrust("it has answered a write ahead of the write's invalidation")
	}
	return frames
}

// peek reports whether any of a batch's replies is no error, and returns its stamp if it has one.
func (r *lineReader) peek(b *batch, frames []frame) (answered bool, stamp coherence.Timestamp) {
	rest, replies := r.line.link.in.Bytes(), 0
	for _, f := range frames {
		if reply := resp.Reply(rest[:f.size]); reply[0] != resp.Push {
			// safeguard: lease-error
			answered = answered || !reply.IsError()
			if b.stamped && replies == b.replies {
				stamp = ParseTimestamp(reply, b.sent)
			}
			if replies++; replies == b.frames() || (answered && !b.stamped) {
				break
			}
		}
		rest = rest[f.size:]
	}
	return answered, stamp
}

func (r *lineReader) applyPushes(frames []frame, now time.Duration) []frame {
	for in := &r.line.link.in; len(frames) > 0 && in.Bytes()[0] == resp.Push; frames = frames[1:] {
		if frames[0].early {
			r.pushAgain(in.Take(frames[0].size), now)
		} else {
			r.push(in.Take(frames[0].size), now)
		}
	}
	return frames
}

func (r *lineReader) take(f frame, now time.Duration) resp.Reply {
	reply := resp.Reply(r.line.link.in.Take(f.size))
	if f.nested {
		var pushes []resp.Reply
		reply, pushes = reply.WithoutPushes()
		for _, push := range pushes {
			r.push(push, now)
		}
	}
	return reply
}

// Append appends a reply that is in hand to dst. A large one is not copied if that can be helped.
func (l *SharedConn) Append(dst []byte, reply resp.Reply) []byte { return l.link.in.Append(dst, reply) }

func withinDepth(reply resp.Reply, limit int) resp.Reply {
	if reply.DeeperThan(limit) {
		return resp.AppendError(nil, "ERR nearside: the reply nests deeper than limits.max-reply-depth")
	}
	return reply
}

func (r *lineReader) push(push resp.Reply, now time.Duration) {
	l := r.line
	if r.pushes++; r.pushes > storm && l.writer.calls.Len() > 0 {
		l.node.env.Store.Counts.Invalidations++
		l.Cache.Clear(status.CauseUpstream)
		return
	}
	if !isInvalidation(push) {
		return
	}
	keys := push.At(1)
	// safeguard: flush
	if keys.IsNull() {
		l.node.table.budget.Emptied()
		l.Cache.Clear(status.CauseUpstream)
	}
	for name := range keys.Elements() {
		l.node.table.budget.Invalidated(name.Text())
		if key, entry, found := l.Cache.Invalidate(name.Text(), now); found && coherence.WorthRefill(entry) {
			l.node.env.OnRefillable(l, key, entry)
		}
	}
}

// pushAgain takes in its turn a push that preview has applied.
func (r *lineReader) pushAgain(push resp.Reply, now time.Duration) {
	if !isInvalidation(push) {
		return
	}
	keys := push.At(1)
	// safeguard: flush
	if keys.IsNull() {
		r.line.Cache.Clear(status.CauseUpstream)
	}
	for name := range keys.Elements() {
		// safeguard: after-preview
		r.line.Cache.InvalidateAgain(name.Text(), now)
	}
}

func isInvalidation(push resp.Reply) bool {
	// safeguard: invalidations
	return string(push.At(0).Text()) == "invalidate"
}
