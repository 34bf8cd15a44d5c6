package policy

import (
	"sync/atomic"
	"time"
)

// SharedTally is a [Tally] that is safe for concurrent use. The zero value is ready.
type SharedTally struct {
	hits, losses [classCount][ageCount]atomic.Uint64
}

// Hit is [Tally.Hit].
func (t *SharedTally) Hit(s Stamp, now time.Duration) { t.hits[s.class()][s.age(now)].Add(1) }

// Loss is [Tally.Loss].
func (t *SharedTally) Loss(s Stamp, now time.Duration) { t.losses[s.class()][s.age(now)].Add(1) }

// MoveTo adds the counts to a tally, and empties this one.
func (t *SharedTally) MoveTo(sum *Tally) {
	for class := range classCount {
		for age := range ageCount {
			sum.hits[class][age] += take(&t.hits[class][age])
			sum.losses[class][age] += take(&t.losses[class][age])
		}
	}
}

func take(count *atomic.Uint64) float32 {
	if count.Load() == 0 {
		return 0 // as most are, and to look costs far less than to swap
	}
	return float32(count.Swap(0))
}
