package netio

import (
	"container/heap"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/clock"
)

const (
	never      = time.Duration(math.MaxInt64)
	alarmUnset = 0  // is no moment, since the clock is always positive
	notWaiting = -1 // is the index of a timer that has fired or been stopped
)

// timers are the calls of After, with one alarm. The alarm is only ever brought forward, so
// Stop and most calls of After cost no system call. The price is that it may ring for nothing.
//
// Every method but setAlarm is called under Driver.mu.
type timers struct {
	waiting timerHeap
	alarmAt atomic.Int64 // the moment at which the alarm is to ring, or alarmUnset

	// setting keeps an older setting of the alarm from replacing a newer one.
	setting sync.Mutex
	// ringIn has Driver.runTimers called after a delay, in place of the last setting.
	ringIn func(delay time.Duration)
}

// add returns a new timer that is due at a moment.
func (ts *timers) add(due time.Duration, f func()) *timer {
	t := &timer{heap: &ts.waiting, due: due, run: f}
	heap.Push(&ts.waiting, t)
	return t
}

// bringAlarmForward moves alarmAt if that is too late for the earliest timer. It returns true if
// it did, and the caller then calls setAlarm.
func (ts *timers) bringAlarmForward() bool {
	if len(ts.waiting) == 0 {
		return false
	}
	earliest := int64(ts.waiting[0].due)
	alarmAt := ts.alarmAt.Load()
	if alarmAt != alarmUnset && alarmAt <= earliest {
		return false
	}
	ts.alarmAt.Store(earliest)
	return true
}

// setAlarm sets the alarm to alarmAt. It may be a system call, so it is made outside Driver.mu.
func (ts *timers) setAlarm() {
	ts.setting.Lock()
	defer ts.setting.Unlock()
	alarmAt := time.Duration(ts.alarmAt.Load())
	if alarmAt != alarmUnset {
		ts.ringIn(max(alarmAt-clock.Now(), 1)) // a delay of 0 would turn a timerfd off
	}
}

// alarmRang records that the alarm is no longer set.
func (ts *timers) alarmRang() { ts.alarmAt.Store(alarmUnset) }

func (ts *timers) anyDue(now time.Duration) bool {
	return len(ts.waiting) > 0 && ts.waiting[0].due <= now
}

// takeEarliest removes the earliest timer, and returns its function.
func (ts *timers) takeEarliest() func() {
	earliest := ts.waiting[0]
	earliest.Stop()
	return earliest.run
}

func (ts *timers) stopAll() {
	for len(ts.waiting) > 0 {
		ts.waiting[0].Stop()
	}
}

// startGoAlarm starts an alarm on Go's timers, which can be a millisecond late, and returns the
// function that sets it.
func startGoAlarm(d *Driver) (ringIn func(time.Duration)) {
	alarm := time.NewTimer(never)
	d.spawn(func(w *worker) {
		defer alarm.Stop()
		for {
			select {
			case <-d.ctx.Done():
				return
			case <-alarm.C:
				d.runTimers(w)
				w.finish()
			}
		}
	})
	return func(delay time.Duration) { alarm.Reset(delay) }
}

// timer is a wire.Timer.
type timer struct {
	heap  *timerHeap
	index int // in heap, or notWaiting
	due   time.Duration
	run   func()
}

// Stop implements wire.Timer.
func (t *timer) Stop() {
	if t.index != notWaiting {
		heap.Remove(t.heap, t.index)
	}
}

// timerHeap is a heap.Interface with the earliest timer first.
type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	t.index = notWaiting
	(*h)[last] = nil
	*h = (*h)[:last]
	return t
}
