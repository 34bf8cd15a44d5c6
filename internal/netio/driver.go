// Package netio drives the state machines of internal/wire with real sockets, and
// with pipes for clients in the same process. It knows nothing of what the bytes
// mean, and leaves it to the handlers to bound what they queue.
//
// Callbacks run under one lock, and Quick.Answer under its shared side. They only
// queue: whoever ran a callback makes its system calls, after unlocking. Priority
// connections alone are read under the lock, and priority.go says why.
//
// On Linux, plain sockets belong to epoll loops. TLS, and every socket on other
// systems or under NEARSIDE_DRIVER=goroutines, has a goroutine that reads it.
//
// Locks are taken in this order: Driver.mu, a link's own, conn.mu, Driver.life.
// Nothing is locked under prioritySet.mu.
package netio

import (
	"context"
	crand "crypto/rand"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/wire"
)

const (
	readSize = 64 << 10    // the most bytes that a connection delivers in one turn
	farewell = time.Second // how long Driver.Close waits for last replies
)

// Driver is a wire.Host.
type Driver struct {
	log      *zap.Logger
	loops    *loops        // nil if goroutines move all the bytes
	patience time.Duration // with a closed connection that makes no progress
	ctx      context.Context
	cancel   context.CancelFunc

	mu      sync.RWMutex // the lock of the callbacks
	touched []*conn      // what the running callback has left to flush
	soon    []task
	timers  timers
	random  *rand.ChaCha8
	closed  bool
	ports   []*port
	collect func() // may be nil

	refusing atomic.Bool // by SetAccepting
	priority prioritySet

	life    sync.Mutex // guards conns, and orders running.Go before cancel
	conns   map[*conn]struct{}
	running sync.WaitGroup
}

var _ wire.Host = (*Driver)(nil)

// task is a callback, and the connection to abort if it panics.
type task struct {
	c *conn
	f func()
}

// New returns a running Driver.
func New(log *zap.Logger) *Driver {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // never fails
	d := &Driver{log: log, patience: 10 * time.Second, random: rand.NewChaCha8(seed), conns: map[*conn]struct{}{}}
	d.priority.members = map[int]*priorityReader{}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if os.Getenv("NEARSIDE_DRIVER") != "goroutines" {
		d.loops = startLoops(d)
	}
	if d.loops == nil {
		d.timers.setAlarm = d.goAlarm()
	}
	return d
}

// Now implements wire.Host.
func (d *Driver) Now() time.Duration { return clock.Now() }

// Soon implements wire.Host.
func (d *Driver) Soon(f func()) {
	if !d.closed {
		d.soon = append(d.soon, task{f: f})
	}
}

// Random implements wire.Host.
func (d *Driver) Random() uint64 { return d.random.Uint64() }

// SetCollector has collect called before a handler makes a huge buffer. A program that owns
// its process passes runtime.GC. It is called in a callback.
func (d *Driver) SetCollector(collect func()) { d.collect = collect }

// BeforeHugeBuffer implements wire.Collector.
func (d *Driver) BeforeHugeBuffer() {
	if d.collect != nil {
		d.collect()
	}
}

// Do runs f as a callback and waits for it. It must not be called from one. It
// still works after Close, when After, Soon and Dial do nothing.
func (d *Driver) Do(f func()) {
	t := turn{d: d}
	t.call(nil, f)
	t.finish()
}

// Close ends every listener, connection, timer and goroutine, and tells no handler.
// A connection that its handler has closed gets a moment to send its backlog.
func (d *Driver) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	d.Linger(ctx)
	d.Do(func() {
		d.life.Lock()
		d.cancel()
		d.life.Unlock()
		for _, c := range d.all() {
			c.Abort()
		}
		d.timers.stop()
		d.closed, d.soon = true, nil
	})
	d.loops.stop()
	d.running.Wait()
}

// Linger waits until the connections that their handlers have closed have sent their
// backlogs or been given up, or until ctx ends.
func (d *Driver) Linger(ctx context.Context) {
	for ctx.Err() == nil && slices.ContainsFunc(d.all(), (*conn).parting) {
		time.Sleep(time.Millisecond)
	}
}

func (d *Driver) all() []*conn {
	d.life.Lock()
	defer d.life.Unlock()
	return slices.Collect(maps.Keys(d.conns))
}

// spawn starts a goroutine that Close waits for, unless Close has come first.
func (d *Driver) spawn(f func(*turn)) bool {
	d.life.Lock()
	defer d.life.Unlock()
	if d.ctx.Err() != nil {
		return false
	}
	d.running.Go(func() {
		t := turn{d: d}
		f(&t)
		t.finish()
	})
	return true
}

// guard calls f, and aborts c if f panics. The panic's value may hold a user's data.
func (d *Driver) guard(c *conn, f func()) {
	defer func() {
		if recover() == nil {
			return
		}
		d.log.Error("a callback panicked", zap.Stack("stack"))
		switch {
		case c == nil:
		case c.priority != nil: // its handler must know before any client is answered
			d.guard(nil, func() { c.end(wire.ErrPanic) })
		default:
			c.kill()
			d.spawn(func(t *turn) { c.fail(t, wire.ErrPanic) })
		}
	}()
	f()
}

// turn is one goroutine's means to run callbacks. The turn that finds Driver.soon
// empty and adds to it is the one that must run it.
type turn struct {
	d       *Driver
	owes    bool
	touched []*conn           // spare, to swap with the Driver's
	soon    []task            // likewise
	unread  []*priorityReader // spare, for catchUp

	// A loop sends its hits at the end of each round. The kernel's code and the proxy's
	// then each run for longer, and push less of the other out of the processor's caches.
	inRounds bool
	answered []*conn
}

// call runs f as a callback of c, which may be nil, and then does what f asked for.
func (t *turn) call(c *conn, f func()) {
	d := t.d
	d.mu.Lock()
	waiting := len(d.soon) > 0
	d.guard(c, f)
	t.owes = t.owes || !waiting && len(d.soon) > 0
	t.touched, d.touched = d.touched, t.touched[:0]
	for _, c := range t.touched {
		c.touched = false
	}
	earlier := d.timers.advance()
	d.mu.Unlock()

	for _, c := range t.touched {
		c.flush(t)
	}
	clear(t.touched)
	if earlier {
		d.timers.arm()
	}
}

// post has f run with the calls of Soon. A flush uses it in place of call, so that
// a handler which writes whenever it has drained neither recurses nor holds a loop.
func (t *turn) post(c *conn, f func()) {
	t.d.mu.Lock()
	defer t.d.mu.Unlock()
	t.owes = t.owes || len(t.d.soon) == 0
	t.d.soon = append(t.d.soon, task{c, f})
}

// runSoon makes the calls that are waiting. Those that they add are owed afresh.
func (t *turn) runSoon() {
	t.call(nil, func() {
		t.soon, t.d.soon = t.d.soon, t.soon[:0]
		for _, task := range t.soon {
			t.d.guard(task.c, task.f)
		}
		clear(t.soon)
		t.owes = len(t.d.soon) > 0
	})
}

// endRound sends the round's hits, and runs what is owed.
func (t *turn) endRound() {
	for _, c := range t.answered {
		c.flush(t)
	}
	clear(t.answered)
	if t.answered = t.answered[:0]; t.owes {
		t.runSoon()
	}
}

// finish runs what is owed, once other goroutines have had the chance to add to it.
func (t *turn) finish() {
	for t.owes {
		runtime.Gosched()
		t.runSoon()
	}
}
