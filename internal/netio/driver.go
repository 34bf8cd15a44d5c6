package netio

import (
	"context"
	crand "crypto/rand"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// readSize is the most bytes that one read takes from a connection.
	readSize = 64 << 10
	// lingerAtClose is how long Driver.Close waits for last replies to leave.
	lingerAtClose = time.Second
)

// Driver is a wire.Host.
type Driver struct {
	log   *zap.Logger
	epoll *epollGroup // nil if every socket is a netSocket
	// closeTimeout is how long the backlog of a closed connection may stand still.
	closeTimeout time.Duration

	// mu is held for each callback, and its shared side for each call of AnswerHits. It guards
	// every conn, and the fields below.
	mu      stripedLock
	conns   map[*conn]struct{} // all that have not been aborted
	changed []*conn            // those that the running callback has changed
	soon    []callback         // the worker that adds the first must run them
	timers  timers
	ports   []*port
	random  *rand.ChaCha8
	collect func() // as SetCollector was told; may be nil
	closed  bool

	refusing atomic.Bool  // as SetAccepting was told
	rations  atomic.Int32 // how many calls of RationReads have begun, and not ended
	priority prioritySet

	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	spawning   sync.Mutex // keeps a goroutine from starting after cancel
	goroutines sync.WaitGroup
}

var (
	_ wire.Host      = (*Driver)(nil)
	_ wire.Collector = (*Driver)(nil)
)

// New returns a running Driver.
func New(log *zap.Logger) *Driver {
	d := newDriver(log)
	if os.Getenv("NEARSIDE_DRIVER") != "goroutines" {
		d.epoll = startEpoll(d)
	}
	if d.epoll != nil {
		d.timers.ringIn = d.epoll.ringIn
	} else {
		d.timers.ringIn = startGoAlarm(d)
	}
	return d
}

// NewSmall is New for connections with little traffic. It starts no loop for each core.
func NewSmall(log *zap.Logger) *Driver {
	d := newDriver(log)
	d.timers.ringIn = startGoAlarm(d)
	return d
}

func newDriver(log *zap.Logger) *Driver {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // never fails
	d := &Driver{
		log:          log,
		closeTimeout: 10 * time.Second,
		conns:        map[*conn]struct{}{},
		random:       rand.NewChaCha8(seed),
	}
	cores := runtime.GOMAXPROCS(0)
	d.mu.init(cores)
	d.priority.mu.maySpin = cores > 1
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// Now implements wire.Host.
func (d *Driver) Now() time.Duration { return clock.Now() }

// After implements wire.Host.
func (d *Driver) After(delay time.Duration, f func()) wire.Timer {
	if d.closed {
		return &timer{index: notWaiting}
	}
	now := d.Now()
	delay = min(max(delay, 0), never-now) // so that the sum cannot overflow
	return d.timers.add(now+delay, f)
}

// runTimers makes the calls of After that are due. The alarm calls it.
func (d *Driver) runTimers(w *worker) {
	w.call(nil, func() {
		d.timers.alarmRang()
		now := d.Now()
		for d.timers.anyDue(now) {
			d.guard(nil, d.timers.takeEarliest())
		}
	})
}

// Soon implements wire.Host.
func (d *Driver) Soon(f func()) {
	if !d.closed {
		d.soon = append(d.soon, callback{run: f})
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
	w := worker{driver: d}
	w.call(nil, f)
	w.finish()
}

// Close ends every listener, connection, timer and goroutine, and tells no handler.
// A connection that its handler has closed gets a moment to send its backlog.
func (d *Driver) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), lingerAtClose)
	defer cancel()
	d.Linger(ctx)
	d.Do(func() {
		d.spawning.Lock()
		d.cancel()
		d.spawning.Unlock()
		for c := range d.conns {
			c.Abort()
		}
		d.timers.stopAll()
		d.soon = nil
		d.closed = true
	})
	if d.epoll != nil {
		d.epoll.stop()
	}
	d.goroutines.Wait()
}

// Linger waits until the connections that their handlers have closed have sent their
// backlogs or been given up, or until ctx ends.
func (d *Driver) Linger(ctx context.Context) {
	for ctx.Err() == nil && d.isSendingLastBytes() {
		time.Sleep(time.Millisecond)
	}
}

func (d *Driver) isSendingLastBytes() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for c := range d.conns {
		if c.isSendingLastBytes() {
			return true
		}
	}
	return false
}

// register has Close abort a new conn, or aborts it at once if Close has come first. It is
// called in a callback.
func (d *Driver) register(c *conn) {
	d.conns[c] = struct{}{}
	if d.closed {
		c.Abort()
	}
}

// spawn starts a goroutine that Close waits for. It returns false if Close has come first.
func (d *Driver) spawn(f func(*worker)) bool {
	d.spawning.Lock()
	defer d.spawning.Unlock()
	if d.ctx.Err() != nil {
		return false
	}
	d.goroutines.Go(func() {
		w := worker{driver: d}
		f(&w)
		w.finish()
	})
	return true
}

// guard calls f inside a callback. If f panics, it aborts c, unless that is nil. The handler is
// told at once, since that of a priority connection must know before any client is answered.
func (d *Driver) guard(c *conn, f func()) {
	err := d.catchPanic(f)
	if err != nil && c != nil {
		_ = d.catchPanic(func() { c.abortAndTell(err) })
	}
}

// catchPanic calls f, and returns wire.ErrPanic if it panics. The panic's value is not logged,
// because it may quote a user's data.
func (d *Driver) catchPanic(f func()) (err error) {
	defer func() {
		if recover() != nil {
			d.log.Error("a callback panicked", zap.Stack("stack"))
			err = wire.ErrPanic
		}
	}()
	f()
	return nil
}
