// Package clock is the monotonic clock of every deadline and lease. A moment is
// the time since the process started, so it needs no wall clock to agree with
// Redis's and fits in one word.
//
// It counts the time for which the host was suspended, though Go's monotonic clock does
// not. The system has a clock that does, but reading it takes a system call. So it is read
// only when the wall clock has moved against the monotonic one, as it does at every resume.
// Setting the wall clock therefore costs one such reading, and moves nothing.
package clock

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	tolerance = time.Millisecond // a shorter suspension may go uncounted until the next one
	maxTries  = 8                // to read two clocks with no pause between them
)

// origin lies in the past, so that zero is never a valid moment.
var origin = time.Now().Add(-time.Second)

var process = newClock(func() time.Duration { return time.Since(origin) }, sinceBoot)

// Now returns the present moment. It is always positive.
func Now() time.Duration {
	now := time.Now()
	return process.moment(now.Sub(origin), time.Duration(now.UnixNano()))
}

// clock adds the time spent suspended to a monotonic clock that leaves it out.
type clock struct {
	awake      func() time.Duration // stands still during a suspension
	continuous func() time.Duration // runs on during a suspension, but takes a system call
	firstLead  time.Duration        // how far continuous was ahead of awake at the start

	// These are written under mu, suspended first. So whoever finds wallLead
	// up to date finds suspended up to date too.
	mu        sync.Mutex
	suspended atomic.Int64 // the total time spent suspended; it never falls
	wallLead  atomic.Int64 // how far the wall clock was ahead of awake when suspended was last measured
}

func newClock(awake, continuous func() time.Duration) *clock {
	c := &clock{awake: awake, continuous: continuous}
	c.firstLead = c.lead()
	return c
}

// moment turns one reading of the awake clock and the wall clock into a moment. If the two have moved
// against each other, the host may have been suspended, and it measures that first.
func (c *clock) moment(awake, wall time.Duration) time.Duration {
	wallLead := wall - awake
	moved := wallLead - time.Duration(c.wallLead.Load())
	if moved.Abs() > tolerance {
		c.measure(wallLead)
	}
	return awake + time.Duration(c.suspended.Load())
}

// measure brings the total time spent suspended up to date.
func (c *clock) measure(wallLead time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	suspended := int64(c.lead() - c.firstLead)
	c.suspended.Store(max(suspended, c.suspended.Load()))
	c.wallLead.Store(int64(wallLead))
}

// lead returns how far the continuous clock is ahead of the awake one. A pause between the
// two readings would make that seem less, so they are then taken again.
func (c *clock) lead() (lead time.Duration) {
	for range maxTries {
		before := c.awake()
		continuous := c.continuous()
		after := c.awake()
		lead = continuous - after
		if after-before < tolerance/10 {
			break
		}
	}
	return lead
}
