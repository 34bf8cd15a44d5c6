// Package shared serves a client's requests from the cache, or on the connection that all
// clients of one user and database share.
//
//	any       client.go    whether the cache or the connection takes a request, and when
//	a hit     hits.go      the reply is copied from the cache; run.go does that for a run of reads
//	a miss    read.go      the read goes to Redis as a fill, and its reply is stored
//	a write   write.go     its invalidations are applied before the client gets its reply
//
// It guarantees that a read sees the cache as of its own place among its client's commands
// (inflight.go), and that no write is sent twice. Whether an entry may be served is for package
// coherence to say, and the connection itself belongs to package upstream.
package shared

import (
	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/freelist"
	"github.com/nearside/nearside/proxy/internal/order"
)

// Common is what all the clients of a backend use of this package.
type Common struct {
	Sizes   *Sizes
	Refills *Refills

	backend *backend.Backend
	order   *order.Policy
	reads   *readCalls
	writes  freelist.List[writeCall]
	misses  advice.Tap // tells the advisor of the reads that Redis has answered
	keys    [][]byte   // scratch
}

// NewCommon returns the common part for a backend.
func NewCommon(b *backend.Backend, policy *order.Policy) *Common {
	sizes := new(Sizes)
	reads := &readCalls{backend: b}
	return &Common{
		Sizes:   sizes,
		Refills: newRefills(b, policy, sizes, reads),
		backend: b,
		order:   policy,
		reads:   reads,
		misses:  b.Advisor.NewTap(),
	}
}
