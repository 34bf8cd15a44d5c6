package netio

import (
	"container/heap"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/wire"
)

const never = time.Duration(math.MaxInt64)

// timers are the calls of After, behind one alarm. The alarm is only ever brought
// forward, so Stop and most calls of After cost no system call; it may ring for nothing.
type timers struct {
	waiting timerHeap    // under Driver.mu
	due     atomic.Int64 // when the alarm is to ring, or 0; written under Driver.mu

	arming   sync.Mutex
	setAlarm func(in time.Duration) // replaces the last setting
}

type timer struct {
	in    *timerHeap
	index int // -1 once it has left the heap
	when  time.Duration
	f     func()
}

// After implements wire.Host.
func (d *Driver) After(delay time.Duration, f func()) wire.Timer {
	now := d.Now()
	t := &timer{in: &d.timers.waiting, index: -1, when: now + min(max(delay, 0), never-now), f: f}
	if !d.closed {
		heap.Push(t.in, t)
	}
	return t
}

func (t *timer) Stop() {
	if t.index >= 0 {
		heap.Remove(t.in, t.index)
	}
}

// advance reports whether arm must be called, because the alarm is set too late.
func (ts *timers) advance() bool {
	due := time.Duration(ts.due.Load())
	if len(ts.waiting) == 0 || due != 0 && due <= ts.waiting[0].when {
		return false
	}
	ts.due.Store(int64(ts.waiting[0].when))
	return true
}

func (ts *timers) arm() {
	ts.arming.Lock()
	defer ts.arming.Unlock()
	if due := time.Duration(ts.due.Load()); due != 0 {
		ts.setAlarm(max(due-clock.Now(), 1))
	}
}

// ring makes the calls that are due.
func (ts *timers) ring(t *turn) {
	t.call(nil, func() {
		ts.due.Store(0)
		for now := clock.Now(); len(ts.waiting) > 0 && ts.waiting[0].when <= now; {
			next := ts.waiting[0]
			next.Stop()
			t.d.guard(nil, next.f)
		}
	})
}

func (ts *timers) stop() {
	for len(ts.waiting) > 0 {
		ts.waiting[0].Stop()
	}
}

// goAlarm starts an alarm on Go's timers, which can be a millisecond late.
func (d *Driver) goAlarm() func(time.Duration) {
	alarm := time.NewTimer(never)
	d.spawn(func(t *turn) {
		defer alarm.Stop()
		for {
			select {
			case <-d.ctx.Done():
				return
			case <-alarm.C:
				d.timers.ring(t)
				t.finish()
			}
		}
	})
	return func(in time.Duration) { alarm.Reset(in) }
}

type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	t.index, *h = len(*h), append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.index = nil, (*h)[:last], -1
	return t
}
