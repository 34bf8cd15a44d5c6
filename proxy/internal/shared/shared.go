// Package shared serves a client's requests from the cache, or on the connection that all
// clients of one user and database share.
//
//	any       client.go    whether the cache or the connection takes a request; share.go says when
//	a hit     hits.go      the reply is copied from the cache; run.go does that for a run of reads
//	a miss    read.go      the read goes to Redis as a fill, and its reply is stored
//	a write   write.go     its invalidations are applied before the client gets its reply
//
// transaction.go is a transaction of reads. ahead.go and warm.go send the fills that no client has asked for yet.
//
// It guarantees that a read sees the cache as of its own place among its client's commands
// (inflight.go), and that no write is sent twice. Whether an entry may be served is for package
// coherence to say, and the connection itself belongs to package upstream.
package shared

import (
	"time"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/freelist"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
)

// Common is what all the clients of a backend use of this package.
type Common struct {
	*bounds
	ReadAhead *ReadAhead
	WarmStart *WarmStart

	backend *backend.Backend
	order   *order.Policy
	reads   *readCalls
	own     *ownReads
	writes  freelist.List[writeCall]
	misses  advice.Tap // tells the advisor of the reads that Redis has answered
	keys    [][]byte   // scratch
	spans   request.SpanParser

	noDivertUntil time.Duration // see noDivertFor
}

// bounds is what decides whether a reply may be asked for, by a client or by the proxy itself.
type bounds struct {
	Sizes      Sizes
	limits     memoryLimits
	redisLimit outputLimit
}

// NewCommon returns the common part for a backend.
func NewCommon(b *backend.Backend, policy *order.Policy) *Common {
	bounds := &bounds{limits: newMemoryLimits(b.Config)}
	reads := &readCalls{backend: b}
	own := &ownReads{backend: b, order: policy, bounds: bounds, calls: reads}
	ahead := newReadAhead(b, own)
	return &Common{
		bounds:    bounds,
		ReadAhead: ahead,
		WarmStart: newWarmStart(b, ahead),
		backend:   b,
		order:     policy,
		reads:     reads,
		own:       own,
		misses:    b.Advisor.NewTap(),
	}
}

// Tick does the periodic work of reading ahead.
func (c *Common) Tick(now time.Duration) {
	c.ReadAhead.learner.Tick(now)
	c.WarmStart.tick(now)
}

// Configure follows a change of the backend's settings.
func (c *Common) Configure() { c.limits = newMemoryLimits(c.backend.Config) }

func (c *Common) mayDivert() bool { return c.backend.Now >= c.noDivertUntil }
