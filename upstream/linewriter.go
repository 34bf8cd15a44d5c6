package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/fifo"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// A batch is sealed at either of these, since it is held whole before it is applied.
	maxBatchReplies = 256
	maxBatchBytes   = 256 << 10
	// SharedBudget bounds the replies that a line expects at one time, since Redis's output
	// limits count it as one client.
	SharedBudget = 4 << 20
)

var timeRequest = resp.Command("TIME")

// Call receives the outcome of requests on a line.
type Call interface {
	// Reply is called for each reply in turn. It is lent until Done returns.
	Reply(resp.Reply)
	// Done is called once: after the last reply and every invalidation up to the next,
	// or with the reason why the line closed first. If hold is not nil, the reply
	// has to wait for it.
	Done(hold *Hold, err error)
}

// Load is what requests put on a line. With no replies, they are a barrier.
type Load struct {
	Replies  int
	Expected int // bytes of those
	Writes   bool
	Script   bool
	Orders   bool // later reads on other lines must not be older than its replies
	Tracking Tracking
}

type call struct {
	Call
	Load
}

// batch is the requests that leave together. It ends in one of the proxy's own, whose
// reply shows that the line is in step, and comes behind the batch's invalidations.
type batch struct {
	calls, replies, expected int
	orders                   bool
	stamped                  bool // TIME is the last request but the token's

	token token
	check check
	sent  time.Duration
	mark  uint64

	asksOwnership bool
	barriers      []Call // that have joined it in flight
}

func (b *batch) endBarriers(err error) {
	for _, c := range b.barriers {
		c.Done(nil, err)
	}
}

// check is how a batch ends.
type check uint8

const (
	byPing    check = iota // PING with the token
	byUnknown              // the token as a command
	byNothing              // it holds only the proxy's own PING or TIME
)

// lineWriter gathers a line's requests into batches.
type lineWriter struct {
	line    *SharedConn
	calls   fifo.Queue[call]
	batches fifo.Queue[batch] // sealed, and not yet applied
	next    batch
	out     []byte
	due     bool   // flush has been asked for
	wanted  bool   // the next batch is, even if it stays empty
	flush   func() // kept, so that asking allocates nothing
	sent    time.Duration

	expected, writes, scripts int // of the calls in flight
	scriptSent                time.Duration
}

// Send queues requests, behind a prefix that may be empty. The line must be open.
func (l *SharedConn) Send(c Call, load Load, prefix, requests []byte) {
	if !l.Open() {
		l.node.env.Host.Soon(func() { c.Done(nil, errClosed) })
		return
	}
	if load.Replies > 0 {
		l.selectTracking(load.Tracking)
	}
	l.writer.queue(c, load, prefix, requests)
}

func (w *lineWriter) queue(c Call, load Load, prefix, requests []byte) {
	w.out = append(append(w.out, prefix...), requests...)
	w.calls.Push(call{c, load})
	b := &w.next
	b.calls++
	b.replies += load.Replies
	b.expected += load.Expected
	b.orders = b.orders || load.Orders
	if load.Script && w.scripts == 0 {
		w.scriptSent = w.line.node.env.Host.Now()
	}
	w.count(load, 1)
	if w.touch(); b.replies >= maxBatchReplies || b.expected >= maxBatchBytes {
		w.seal()
		w.emit() // so that Redis starts on it, and out stays small enough to keep
	}
}

func (w *lineWriter) count(load Load, sign int) {
	if w.expected += sign * load.Expected; load.Writes {
		w.writes += sign
	}
	if load.Script {
		w.scripts += sign
	}
}

// Expected returns the bytes of the replies that the line waits for.
func (l *SharedConn) Expected() int { return l.writer.expected }

// StuckInScript reports whether the line has gone quiet with a script on it. Redis
// answers BUSY on every connection but that one.
func (l *SharedConn) StuckInScript(now time.Duration) bool {
	const patience = 50 * time.Millisecond
	return l.writer.scripts > 0 && now-max(l.link.heard, l.writer.scriptSent) > patience
}

// touch sees to it that a batch leaves soon.
func (w *lineWriter) touch() {
	if w.wanted = true; !w.due {
		w.due = true
		w.line.node.env.Host.Soon(w.flush)
	}
}

func (w *lineWriter) seal() {
	l, b := w.line, &w.next
	n := l.node
	b.sent, b.mark = n.env.Host.Now(), n.Coherence.Sequence()
	if b.orders && n.order.wantsStamp(l, l.account, b.sent) {
		b.stamped = true
	}
	b.token = n.env.newToken()
	if b.stamped {
		w.out = append(w.out, timeRequest...)
	}
	switch {
	// safeguard: unknown-token
	case l.reader.unproven() || (b.replies > 0 && (l.reader.refusing || l.account.noPing)):
		b.check = byUnknown
		w.out = b.token.appendUnknown(w.out)
	// safeguard: batch-end
	case b.replies > 0:
		b.check = byPing
		w.out = b.token.appendPing(w.out)
	case b.stamped:
		b.check = byNothing
	default:
		b.check = byNothing
		w.out = append(w.out, l.link.heartbeat()...)
	}
	w.batches.Push(*b)
	l.link.await(b.sent)
	w.sent, w.next, w.wanted = b.sent, batch{}, false
}

func (w *lineWriter) send() {
	if w.due = false; w.line.state == closed {
		return
	}
	if w.wanted {
		w.seal()
	}
	w.emit()
}

func (w *lineWriter) emit() {
	wire.Send(w.line.link.conn, w.out)
	if w.out = w.out[:0]; cap(w.out) > wire.Large {
		w.out = nil
	}
}

// frames returns how many replies the batch gets in all.
func (b *batch) frames() int {
	if b.stamped && b.check != byNothing {
		return b.replies + 2
	}
	// safeguard: batch-frames
	return b.replies + 1
}
