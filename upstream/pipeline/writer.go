package pipeline

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/redisconn"
)

// A batch is sealed at either of these limits, since its replies are kept whole before they are applied.
const (
	maxBatchReplies = 256
	// MaxBatchBytes is for the sum of its loads' Expected.
	MaxBatchBytes = 256 << 10
)

// maxBatchRequests is the size in bytes at which a batch's requests leave, while the processor's cache still has them.
const maxBatchRequests = 256 << 10

var timeRequest = resp.Command("TIME")

// Sealer tells a Writer how to end a batch.
type Sealer interface {
	// Sequence returns the latest sequence number.
	Sequence() uint64
	// PlanTimestamp reports whether a batch should have TIME. It is asked only if other
	// connections must catch up with the batch's replies.
	PlanTimestamp(now time.Duration) bool
	// MayPing reports whether Redis can be expected to answer PING.
	MayPing() bool
	// Heartbeat returns a request that changes nothing, for a batch that has no other.
	Heartbeat() []byte
}

// Writer gathers the calls of one round of events into a batch, and sends it.
type Writer struct {
	host   wire.Host
	conn   *redisconn.Conn
	queue  *Queue
	sealer Sealer

	out         wire.Outbox // requests that have yet to be written
	token       []byte      // scratch
	batchWanted bool        // the next batch is to be sent, even if it stays empty
	flushDue    bool        // the host has been asked to call flush
	flushFunc   func()      // flush, kept so that asking allocates nothing

	lastSent time.Duration // when the latest batch was sealed
}

// NewWriter returns the writer of a connection.
func NewWriter(host wire.Host, conn *redisconn.Conn, queue *Queue, sealer Sealer) *Writer {
	w := &Writer{host: host, conn: conn, queue: queue, sealer: sealer}
	w.flushFunc = w.flush
	return w
}

// Send adds a call to the next batch. Its requests are copied, after a prefix that may be empty.
func (w *Writer) Send(call Call, load Load, prefix, requests []byte) {
	w.Give(call, load, prefix, requests, nil)
}

// Give is Send that saves the copy of requests which lie in a buffer, as wire.Conn.Give does.
func (w *Writer) Give(call Call, load Load, prefix, requests []byte, in *wire.Buffer) {
	w.out.Write(prefix)
	w.out.Give(requests, in)
	w.queue.push(call, load)
	w.SendSoon()

	next := &w.queue.next
	if next.replies >= maxBatchReplies || next.expected >= MaxBatchBytes || w.out.Len() >= maxBatchRequests {
		w.seal()
		w.write() // so that Redis starts on it
	}
}

// SendSoon has a batch leave at the end of this round of events, even if it has no calls.
func (w *Writer) SendSoon() {
	w.batchWanted = true
	if !w.flushDue {
		w.flushDue = true
		w.host.Soon(w.flushFunc)
	}
}

// SendTimestamp is SendSoon for a batch with TIME.
func (w *Writer) SendTimestamp() {
	w.queue.next.hasTimestamp = true
	w.SendSoon()
}

// LastSent returns when the latest batch left.
func (w *Writer) LastSent() time.Duration { return w.lastSent }

func (w *Writer) flush() {
	w.flushDue = false
	if w.conn.Closed() {
		return
	}
	if w.batchWanted {
		w.seal()
	}
	w.write()
}

// seal ends the next batch with the proxy's own requests.
func (w *Writer) seal() {
	now := w.host.Now()
	b := &w.queue.next
	b.sent = now
	b.sequence = w.sealer.Sequence()
	if b.orders > 0 {
		planned := w.sealer.PlanTimestamp(now)
		b.hasTimestamp = b.hasTimestamp || planned
	}
	b.token = redisconn.NewToken(w.host)
	if b.hasTimestamp {
		w.out.Write(timeRequest)
	}
	switch {
	// safeguard: unknown-token
	case w.queue.needsUnknownToken() || (b.replies > 0 && !w.sealer.MayPing()):
		b.ending = unknownToken
		w.token = b.token.Append(w.token[:0], redisconn.AsUnknownCommand)
		w.out.Write(w.token)
	// safeguard: batch-end
	case b.replies > 0:
		b.ending = pingToken
		w.token = b.token.Append(w.token[:0], redisconn.AsPing)
		w.out.Write(w.token)
	case b.hasTimestamp:
		b.ending = noToken
	default:
		b.ending = noToken
		w.out.Write(w.sealer.Heartbeat())
	}
	w.queue.sealNext()
	w.conn.Asked(now)
	w.lastSent = now
	w.batchWanted = false
}

func (w *Writer) write() { w.out.MoveTo(w.conn.Socket()) }
