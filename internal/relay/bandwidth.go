package relay

import (
	"sync"
	"time"
)

// Limit sets the bytes a second that all connections share, each way. Zero is no limit.
// What has yet to pass stays with its sender.
func (r *Relay) Limit(bytesPerSecond int) {
	for i := range r.bandwidth {
		l := &r.bandwidth[i]
		l.mu.Lock()
		l.rate = bytesPerSecond
		l.mu.Unlock()
	}
}

// limiter shares the bandwidth of one direction among all connections.
type limiter struct {
	mu   sync.Mutex
	rate int       // in bytes a second; 0 is no limit
	free time.Time // when it will have carried what it has been given
}

// wait returns when n more bytes have had their turn.
func (l *limiter) wait(n int) {
	const burst = 2 * time.Millisecond // makes up for late wake-ups
	l.mu.Lock()
	if l.rate > 0 {
		if earliest := time.Now().Add(-burst); l.free.Before(earliest) {
			l.free = earliest
		}
		l.free = l.free.Add(time.Duration(n) * time.Second / time.Duration(l.rate))
	}
	free := l.free
	l.mu.Unlock()
	sleepUntil(free)
}
