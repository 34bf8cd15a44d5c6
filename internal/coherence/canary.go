package coherence

import (
	"time"

	"github.com/nearside/nearside/localcache"
)

// A server may call itself Redis, show no sign of being another, and yet send its
// invalidations late. So one write at a time is watched: one that is sure to change a key
// which is cached. Redis announces that change within the write's own batch.

// canary is the key of that write.
type canary struct {
	hash  uint64
	state canaryState
}

type canaryState uint8

const (
	canaryIdle      canaryState = iota
	canarySent                  // neither the reply nor the invalidation has come
	canaryAnnounced             // the invalidation has
	canaryOverdue               // the reply has, and the invalidation must before the batch ends
)

// WatchWrite reports whether a write that is being sent is the one to be watched. If so,
// WriteAnswered must follow its reply.
func (m *Partition) WatchWrite(key localcache.Key, now time.Duration) bool {
	if m.canary.state != canaryIdle || !m.Tracking {
		return false
	}
	_, cached := m.part.Has(key, nil, now)
	if cached {
		m.canary = canary{hash: key.Hash, state: canarySent}
	}
	return cached
}

// WriteAnswered takes the outcome of the watched write.
func (m *Partition) WriteAnswered(succeeded bool) {
	if succeeded && m.canary.state == canarySent {
		m.canary.state = canaryOverdue
	} else {
		m.canary.state = canaryIdle
	}
}

// EndBatch reports whether the batch has brought the invalidation that it had to.
func (m *Partition) EndBatch() (inOrder bool) {
	if m.canary.state != canaryOverdue {
		return true
	}
	m.canary.state = canaryIdle
	return false
}

// announce notes that the key has been invalidated.
func (c *canary) announce() {
	switch c.state {
	case canarySent:
		c.state = canaryAnnounced
	case canaryOverdue:
		c.state = canaryIdle
	default:
	}
}
