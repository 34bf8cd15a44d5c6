package localcache

import (
	"time"

	"github.com/nearside/nearside/policy"
)

// This file keeps the books of allkeys-adaptive. Each shard has a tally of hits
// and losses, and each Reader keeps to one of those, so that reads do not meet. Eviction
// collects the tallies. The history of removed keys lies in the index, at the ends of the
// chains, and so takes no memory beyond what the entries are charged.

// adapt makes or discards the books to suit the policy. It needs c.mu.
func (c *Cache) adapt() {
	adaptive := c.policy.Name == policy.AllKeysAdaptive
	if adaptive == (c.pool.Forecast != nil) {
		return
	}
	c.pool.Forecast = nil
	var gate *admission
	if adaptive {
		c.pool.Forecast = new(policy.Forecast)
		gate = new(admission)
	}
	c.admission.Store(gate)
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		s.tally = nil
		if adaptive {
			s.tally = new(policy.SharedTally)
		}
		s.mu.Unlock()
	}
}

// reviseForecast is called before each eviction. It needs c.mu.
func (c *Cache) reviseForecast() {
	f := c.pool.Forecast
	if f == nil || !f.Due() {
		return
	}
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		s.tally.MoveTo(&f.Seen)
		s.mu.Unlock()
	}
	f.Revise(c.entries())
}

// noteLoss records a live entry that is about to be removed.
func (s *shard) noteLoss(e *entry, now time.Duration) {
	if s.tally != nil {
		s.tally.Loss(e.stamp(), now)
		s.remember(e)
	}
}

func (s *shard) remember(e *entry) {
	end := s.endOf(s.index.bucketOf(e.hash))
	*end = ref(policy.History(*end).Remember(e.hash, e.stamp()))
}

// newStamp returns the stamp of an entry that has just joined the index.
func (s *shard) newStamp(e *entry, now time.Duration) policy.Stamp {
	stamp := s.policy.NewStamp(now)
	if s.tally == nil {
		return stamp
	}
	end := s.endOf(s.index.bucketOf(e.hash))
	rest, stamp := policy.History(*end).Recall(e.hash, stamp)
	*end = ref(rest)
	return stamp
}
