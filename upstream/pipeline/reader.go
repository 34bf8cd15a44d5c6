package pipeline

import (
	"errors"
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/redisconn"
)

// A batch's frames are only counted, and stay in the connection's inbox, until its token has come where
// it should. Then they are applied all at once. An error in the token's place, such as BUSY, proves
// nothing, so the frames wait for a later token.

const (
	// maxExcess is by how many bytes a run of batches may exceed what was expected of them, before a
	// connection that has more replies to come is given up. Its reads are then sent elsewhere.
	maxExcess = 32 << 20
	// maxPushesInARow is how many invalidations are applied one by one while calls wait for them.
	// Past that it is quicker to drop every entry.
	maxPushesInARow = 32 << 10
)

var (
	// ErrOutOfStep is why a connection closes whose token has not come where it should.
	ErrOutOfStep = errors.New("its replies were out of step with its requests")

	// ErrTooLarge is why one closes that has passed maxExcess.
	ErrTooLarge = fmt.Errorf("%w: its replies were far larger than expected", redisconn.ErrClosed)
)

// Summary describes a batch whose replies are being handed out.
type Summary struct {
	Sent      time.Duration
	Sequence  uint64              // the latest sequence number when it was sent
	Answered  bool                // some reply is no error
	Orders    bool                // some call's Load has Orders
	Timestamp coherence.Timestamp // of its TIME, or zero
}

// Handler is told what a Reader has read, in wire order.
type Handler interface {
	// Invalidate takes the keys of an invalidation. They are null if every key is meant.
	Invalidate(keys resp.Reply, now time.Duration)
	// InvalidateAgain takes, in its turn, an invalidation that went to Invalidate ahead of its turn.
	InvalidateAgain(keys resp.Reply, now time.Duration)
	// InvalidateAll is called in place of Invalidate when more than maxPushesInARow come in a row.
	InvalidateAll()

	// NoteOwnReply shows the last reply of a batch as it arrives, unless Redis was meant to refuse that request.
	NoteOwnReply(reply resp.Reply)
	// SendToken asks for another batch, since Redis has refused the token of an earlier one.
	SendToken()

	// BeginBatch comes ahead of a batch's replies. It returns the hold that they must wait for, or nil.
	BeginBatch(batch Summary, now time.Duration) *ordering.Hold
	// EndBatch comes after them, and after the invalidations that the batch has caused.
	EndBatch(batch Summary)
	// Applied comes after all the batches that one token has proved.
	Applied(now time.Duration)

	// MaxReplyDepth returns how deep a reply may nest.
	MaxReplyDepth() int
}

// frame is a reply or a push that has been scanned, and is still in the inbox.
type frame struct {
	size       int
	nestedPush bool // it is a reply that has pushes, as Redis 6.2 sends them
	previewed  bool // it is a push that has been applied ahead of its turn
}

// unproven is the frames that wait for a token. They are the first of the connection's unread bytes.
type unproven struct {
	frames []frame
	size   int // of all the frames, in bytes

	// How far preview has got.
	previewedFrames, previewedBytes int
}

// excess is by how much the latest batches in a row have each been larger than expected.
type excess struct {
	earlier int // in bytes, of those that have ended
	batch   int // the bytes of the large replies to the one that is arriving
	largest int // of all their replies
}

// add counts a reply that is larger than a whole batch should be. Many smaller ones are ordinary
// traffic, which is not worth the cache.
func (e *excess) add(reply int) {
	if reply > MaxBatchBytes {
		e.batch += reply
		e.largest = max(e.largest, reply)
	}
}

// bytes returns the excess so far. It leaves out one large reply, which has to be buffered wherever it is read.
func (e *excess) bytes(expected int) int { return e.earlier + e.batch - expected - e.largest }

func (e *excess) endBatch(expected int) {
	if e.batch-expected < MaxBatchBytes {
		*e = excess{}
		return
	}
	e.earlier += e.batch - expected
	e.batch = 0
}

// Reader applies a connection's replies and invalidations in wire order.
type Reader struct {
	conn    *redisconn.Conn
	queue   *Queue
	handler Handler

	unproven     unproven
	excess       excess
	replies      int  // how many have come of the first batch that lacks some
	pushesInARow int  // since the last batch was applied
	refusing     bool // Redis has been answering the proxy's own requests with errors
}

// NewReader returns the reader of a connection.
func NewReader(conn *redisconn.Conn, queue *Queue, handler Handler) *Reader {
	return &Reader{conn: conn, queue: queue, handler: handler}
}

// Refusing reports whether Redis is answering the connection's PINGs with errors.
func (r *Reader) Refusing() bool { return r.refusing }

// Receive takes all the complete frames that have arrived.
func (r *Reader) Receive(now time.Duration) {
	for !r.conn.Closed() {
		size, nestedPush := r.conn.Scan(r.unproven.size)
		if size == 0 {
			break
		}
		content := resp.Reply(r.conn.Unread()[r.unproven.size:][:size])
		isPush := content[0] == resp.Push
		switch {
		case isPush && len(r.unproven.frames) == 0:
			r.applyPush(r.conn.Take(size), now)
		case isPush:
			r.keep(frame{size: size})
		case r.queue.arrived == r.queue.sealed.Len():
			r.conn.Abort(redisconn.ErrUnasked)
		default:
			r.keep(frame{size: size, nestedPush: nestedPush})
			r.countReply(content, now)
		}
	}
	if !r.conn.Closed() {
		// safeguard: preview
		r.preview(now)
	}
}

func (r *Reader) keep(f frame) {
	r.unproven.frames = append(r.unproven.frames, f)
	r.unproven.size += f.size
}

// preview applies the invalidations that wait among the replies of an unfinished batch, so that no hit
// comes while one is on this host. Dropping an entry early is always safe. They are applied again in
// their turn, for the sake of the fills ahead of them.
func (r *Reader) preview(now time.Duration) {
	u := &r.unproven
	for u.previewedFrames < len(u.frames) {
		f := &u.frames[u.previewedFrames]
		content := r.conn.Unread()[u.previewedBytes:][:f.size]
		u.previewedFrames++
		u.previewedBytes += f.size
		if content[0] == resp.Push {
			f.previewed = true
			r.applyPush(content, now)
		}
	}
}

// countReply counts a reply towards its batch, and checks the batch's token if it is the last.
func (r *Reader) countReply(reply resp.Reply, now time.Duration) {
	b := r.queue.sealed.At(r.queue.arrived)
	r.replies++
	if r.replies < b.allReplies() {
		if b.unbounded > 0 { // one reply for each client would take no less memory on other connections
			r.excess.add(len(reply))
		}
		if r.isWorthGivingUp(b) {
			r.conn.Abort(ErrTooLarge)
		}
		return
	}
	r.replies = 0
	r.excess.endBatch(b.expected)
	r.queue.arrived++

	// The handler may send, and that moves the sealed batches.
	ending := b.ending
	token := b.token
	if ending != unknownToken {
		r.refusing = reply.IsError()
		r.handler.NoteOwnReply(reply)
	}
	needsNoProof := ending == noToken && r.queue.arrived == 1
	switch {
	// safeguard: token
	case needsNoProof, token.IsIn(reply):
		r.applyArrived(now)
	case ending == noToken, ending == pingToken && reply.IsError():
		// safeguard: token-at-once
		if r.queue.needsUnknownToken() {
			r.handler.SendToken()
		}
	default:
		r.conn.Abort(ErrOutOfStep)
	}
}

// isWorthGivingUp reports whether to close the connection rather than buffer still more of its replies.
// b is the batch whose replies are arriving.
func (r *Reader) isWorthGivingUp(b *batch) bool {
	switch {
	case r.excess.bytes(b.expected) <= maxExcess:
		return false
	case r.queue.HasWrite():
		return false // a write cannot be sent again
	}
	moreInThisBatch := r.replies < b.replies
	moreBatches := r.queue.sealed.Len() > r.queue.arrived+1
	return moreInThisBatch || moreBatches
}

// applyArrived applies the batches that have all their replies, once a token has proved them.
func (r *Reader) applyArrived(now time.Duration) {
	frames := r.unproven.frames
	proven := r.queue.arrived
	r.queue.arrived = 0
	for ; proven > 0 && !r.conn.Closed(); proven-- {
		b := r.queue.sealed.Pop()
		frames = r.applyBatch(&b, frames, now)
		b.endBarriers(nil)
	}
	r.unproven = unproven{frames: r.unproven.frames[:0]}
	if r.queue.sealed.Len() == 0 {
		r.conn.StopWaiting()
		r.excess = excess{}
	}
	r.handler.Applied(now)
}

// applyBatch hands out one batch's replies, and returns the frames after them.
func (r *Reader) applyBatch(b *batch, frames []frame, now time.Duration) []frame {
	summary := r.summarise(b, frames)
	r.pushesInARow = 0
	frames = r.applyPushes(frames, now)
	if summary.Answered && b.ending == unknownToken {
		r.refusing = false // it had no PING to show that
	}
	hold := r.handler.BeginBatch(summary, now)

	maxDepth := r.handler.MaxReplyDepth()
	for range b.calls {
		// The call stays in the queue until it has all its replies, to be failed if the connection closes.
		oldest := r.queue.oldest()
		call := oldest.call
		for range oldest.load.Replies {
			call.Reply(redisconn.WithinDepth(r.takeReply(frames[0], now), maxDepth))
			frames = r.applyPushes(frames[1:], now)
		}
		r.queue.dropOldest()
		call.Done(hold, nil)
		if r.conn.Closed() {
			return nil
		}
	}
	for range b.allReplies() - b.replies { // TIME and the token
		frames = r.applyPushes(frames, now)
		r.takeReply(frames[0], now)
		frames = frames[1:]
	}
	r.handler.EndBatch(summary)
	return frames
}

// summarise looks ahead through a batch's replies, as far as it has to, and takes none.
func (r *Reader) summarise(b *batch, frames []frame) Summary {
	summary := Summary{Sent: b.sent, Sequence: b.sequence, Orders: b.orders > 0}
	rest := r.conn.Unread()
	replies := 0
	for _, f := range frames {
		reply := resp.Reply(rest[:f.size])
		rest = rest[f.size:]
		if reply[0] == resp.Push {
			continue
		}
		// safeguard: lease-error
		summary.Answered = summary.Answered || !reply.IsError()
		if b.hasTimestamp && replies == b.replies {
			summary.Timestamp = ordering.ParseTimestamp(reply, b.sent)
		}
		replies++
		if replies == b.allReplies() || (summary.Answered && !b.hasTimestamp) {
			break
		}
	}
	return summary
}

// takeReply takes a reply out of the inbox, and applies the pushes that are nested in it.
func (r *Reader) takeReply(f frame, now time.Duration) resp.Reply {
	reply := r.conn.Take(f.size)
	if !f.nestedPush {
		return reply
	}
	reply, pushes := reply.WithoutPushes()
	for _, push := range pushes {
		r.applyPush(push, now)
	}
	return reply
}

// applyPushes applies the pushes with which the frames start, and returns the rest.
func (r *Reader) applyPushes(frames []frame, now time.Duration) []frame {
	for len(frames) > 0 && r.conn.Unread()[0] == resp.Push {
		push := r.conn.Take(frames[0].size)
		switch {
		case !frames[0].previewed:
			r.applyPush(push, now)
		case isInvalidation(push):
			r.handler.InvalidateAgain(push.At(1), now)
		}
		frames = frames[1:]
	}
	return frames
}

func (r *Reader) applyPush(push resp.Reply, now time.Duration) {
	r.pushesInARow++
	switch {
	case r.pushesInARow > maxPushesInARow && r.queue.Len() > 0:
		r.handler.InvalidateAll()
	case isInvalidation(push):
		r.handler.Invalidate(push.At(1), now)
	}
}

func isInvalidation(push resp.Reply) bool {
	// safeguard: invalidations
	return string(push.At(0).Text()) == "invalidate"
}
