package readahead

import "time"

const (
	// readsPerSecond is how many reads may be sent ahead, beside one for each write and each miss.
	readsPerSecond = 2000
	// maxBurst is how many may be saved up.
	maxBurst = 256
)

// budget is a token bucket that all reads ahead share. It fills with time, and also with the commands
// that clients send to Redis, so that a busy application is not held to the rate of a quiet one. The
// zero budget is full.
type budget struct {
	spent  float64 // as of filled; at most maxBurst
	filled time.Duration
}

// earn adds the token for one of a client's commands.
func (b *budget) earn() { b.spent = max(b.spent-1, 0) }

// take takes a token, and reports whether there was one.
func (b *budget) take(now time.Duration) bool {
	if now > b.filled {
		b.spent = max(b.spent-(now-b.filled).Seconds()*readsPerSecond, 0)
		b.filled = now
	}
	if b.spent+1 > maxBurst {
		return false
	}
	b.spent++
	return true
}
