package upstream

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/internal/status"
)

// Mirror is a line's part of the cache.
type Mirror interface {
	// Invalidate drops a key, and any fill of it that is half read. Only the line's
	// reader calls it.
	Invalidate(key []byte)
	// Clear drops everything, and any fill that is half read.
	Clear(status.Cause)
	// Occupied reports whether it holds entries or has fills in flight.
	Occupied() bool
	// Tick is called a few times a second, for background work.
	Tick(now time.Duration)
	// Close is Clear for good.
	Close()
}

// Handler receives the outcome of a Call, on the line's reader. It must not block.
type Handler interface {
	// Reply is called for each reply in turn. One longer than socket.Large may be
	// kept; any other is only lent.
	Reply(resp.Reply)
	// Done is called once: with nil after the last reply, or with the reason why
	// the line closed first. What it returns, if anything, is flushed when the
	// reader has no more to deliver.
	Done(error) Flusher
}

// Flusher has output that was held back to be written in one piece.
type Flusher interface{ Flush() }

// Call is a run of requests that stay together on a line.
type Call struct {
	Handler Handler
	Replies int
	// Linger delays Done until the next reply on the line has arrived, and with it
	// every invalidation that these requests caused. A lingering call with no
	// requests is a barrier.
	Linger bool
	// Sent is a moment no later than the sending.
	Sent time.Duration
}

// Line is the one connection that carries the ordinary commands of all clients
// of a node, user and database, and the invalidations for what they have read.
type Line struct {
	node   *Node
	login  Login
	conn   *socket.Conn
	mirror Mirror

	fieldTTLs, mixedNulls bool

	wake chan struct{} // for the writer
	gone chan struct{} // closed with the line

	closed   atomic.Bool
	tracking atomic.Bool            // changed by the reader, in wire order
	refusal  atomic.Pointer[string] // why it cannot track
	grants   atomic.Pointer[grants]
	vetted   atomic.Pointer[Credentials] // the user's latest that Redis accepted, for housekeeping
	renewed  atomic.Int64                // the lease: when the newest request answered well was sent; 0 if revoked
	revoked  atomic.Int64                // when a barrier was last skipped
	heard    atomic.Int64                // when bytes last arrived
	stalled  atomic.Bool                 // a barrier has timed out, and nothing has arrived since
	finished atomic.Uint64               // calls done
	scripts  atomic.Pointer[bool]        // whether it may carry them; nil until it has been probed
	probing  sync.Mutex

	mu       sync.Mutex
	out      []byte // requests for the writer
	queue    []Call // for the reader
	started  uint64 // calls queued
	due      bool   // the writer has been woken
	needPing bool   // the newest call lingers
	armed    bool   // tracking is on or has been asked for
	err      error  // why it closed

	reader lineReader
}

func newLine(n *Node, login Login, w *wire) *Line {
	l := &Line{
		node: n, login: login, conn: socket.New(w.Conn),
		wake: make(chan struct{}, 1), gone: make(chan struct{}),
	}
	l.reader.line = l
	l.vetted.Store(&login.Credentials)
	l.heard.Store(int64(clock.Now()))
	l.mirror = n.upstream.newMirror(l)
	return l
}

// start returns when the line is ready to cache, or is known not to be.
func (l *Line) start() {
	l.node.audit(l)
	settled := l.arm()
	go l.reader.run()
	go l.write()
	select {
	case <-settled:
	case <-time.After(l.node.upstream.config.Load().Upstream.Timeout):
	}
	go l.watch(settled)
}

// Mirror returns the line's part of the cache.
func (l *Line) Mirror() Mirror { return l.mirror }

func (l *Line) credentials() Login { return Login{Credentials: *l.vetted.Load()} }

// FieldTTLs reports whether the server can expire hash fields.
func (l *Line) FieldTTLs() bool { return l.fieldTTLs }

// MixedNulls reports whether the server's LPOP and RPOP with a count give both of
// RESP2's nulls, which RESP3 cannot tell apart.
func (l *Line) MixedNulls() bool { return l.mixedNulls }

// Closed reports whether the line has ended. It never opens again.
func (l *Line) Closed() bool { return l.closed.Load() }

// Heard returns when the server last sent anything.
func (l *Line) Heard() time.Duration { return duration(l.heard.Load()) }

// Send queues a call and copies its requests. It never blocks. If the line has
// closed it returns false: nothing was sent, and the handler will not be called.
func (l *Line) Send(c Call, requests ...[]byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return false
	}
	// Without tracking there is no invalidation to wait for.
	c.Linger = c.Linger && (l.armed || c.Replies == 0)
	for _, request := range requests {
		l.out = append(l.out, request...)
	}
	l.queue, l.needPing = append(l.queue, c), c.Linger
	l.started++
	if !l.due {
		l.due = true
		l.wake <- struct{}{}
	}
	return true
}

// write sends what has been queued, in batches.
func (l *Line) write() {
	var batch []byte
	for {
		select {
		case <-l.wake:
		case <-l.gone:
			return
		}
		runtime.Gosched() // let the clients that are ready to run join the batch
		l.mu.Lock()
		if l.needPing && l.err == nil {
			l.out = append(l.out, pingRequest...)
			l.queue = append(l.queue, Call{Handler: discard{}, Replies: 1, Sent: clock.Now()})
			l.started++
		}
		batch, l.out = l.out, batch[:0]
		l.due, l.needPing = false, false
		l.mu.Unlock()
		if cap(batch) > 16*socket.Large {
			l.conn.Give(batch)
			batch = nil
		} else {
			l.conn.Write(batch)
		}
	}
}

// close ends the line's hits at once. The reader then fails the calls in flight.
func (l *Line) close(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	l.err = cause
	l.node.LoginsChanged()
	l.renewed.Store(0)
	l.closed.Store(true)
	close(l.gone)
	l.conn.Close()
	if !errors.Is(cause, errClosed) {
		l.node.log.Warn("a line closed, and its part of the cache was emptied",
			zap.String("user", l.login.UserName()), zap.Int("db", l.login.DB), zap.Error(cause))
	}
}

// discard is the handler of a call whose outcome does not matter.
type discard struct{}

func (discard) Reply(resp.Reply) {}

func (discard) Done(error) Flusher { return nil }

// collector is a handler that gathers copies of a call's replies.
type collector struct {
	replies []resp.Reply
	done    func([]resp.Reply, error)
}

func (c *collector) Reply(r resp.Reply) { c.replies = append(c.replies, append(resp.Reply(nil), r...)) }

func (c *collector) Done(err error) Flusher {
	c.done(c.replies, err)
	return nil
}

// Go sends requests and hands all their replies to done, on the line's reader,
// after any invalidations that they caused. It returns false as Send does.
func (l *Line) Go(requests []byte, count int, done func([]resp.Reply, error)) bool {
	return l.Send(Call{Handler: &collector{done: done}, Replies: count, Linger: true, Sent: clock.Now()}, requests)
}
