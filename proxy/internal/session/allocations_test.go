//go:build !race

// Under the race detector, a sync.Pool drops some of its items on purpose.

package session

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestAHitAllocatesNothing(t *testing.T) {
	r := start(t, at(redistest.Start(t)), "")
	client, s := r.dial()
	client.Run("SET k v", "HSET h f v", "ZADD z 1 a")
	reads := []string{"GET k", "GET none", "MGET k none", "TTL k", "HGET h f", "HGETALL h", "ZRANGE z 0 -1 WITHSCORES", "EXISTS k h"}
	r.warm(client, reads...)
	const runs = 500
	batch, out, before := redistest.Requests(reads...), make([]byte, 0, 4096), r.hits()
	var allocations float64
	r.driver.Do(func() {
		r.keepHot(s)
		// A run holds several batches, since the average is rounded down and only some hits are sampled.
		allocations = testing.AllocsPerRun(runs/100, func() {
			for range 100 {
				s.AnswerHits(batch, out)
			}
		})
	})
	if hits := r.hits() - before; allocations > 0 || hits != uint64((runs+100)*len(reads)) {
		t.Errorf("%v allocations in 100 batches, and %d hits", allocations, hits)
	}
}
