package proxy

import (
	"sync/atomic"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/status"
)

// counters are described in status.Snapshot. Sessions add their hits and writes
// once a batch.
type counters struct {
	hits, misses, shadowHits, selfChecks, mismatches atomic.Uint64
	writes, invalidations                            atomic.Uint64
	rejectedClients, droppedClients                  atomic.Uint64

	uncached [status.Reasons]atomic.Uint64
	flushes  [status.Causes]atomic.Uint64
}

// Status returns the proxy's counters and health.
func (srv *Server) Status() status.Snapshot {
	c, cache := &srv.counters, srv.cache.Stats()
	s := status.Snapshot{
		Uptime: clock.Now() - srv.started,
		Hits:   c.hits.Load(), Misses: c.misses.Load(), ShadowHits: c.shadowHits.Load(),
		SelfChecks: c.selfChecks.Load(), Mismatches: c.mismatches.Load(),
		Writes: c.writes.Load(), Invalidations: c.invalidations.Load(),
		RejectedClients: c.rejectedClients.Load(), DroppedClients: c.droppedClients.Load(),
		CachedKeys: cache.Keys, UsedMemory: cache.UsedMemory, MaxMemory: srv.config.Load().Cache.MaxMemory,
		EvictedKeys: cache.Evicted, ExpiredKeys: cache.Expired, RefusedKeys: cache.Refused,
	}
	for i := range c.uncached {
		s.Uncached[i] = c.uncached[i].Load()
	}
	for i := range c.flushes {
		s.Flushes[i] = c.flushes[i].Load()
	}
	srv.upstream.Report(&s)
	s.Ready = s.Ready && !srv.draining.Load()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	s.Clients = len(srv.sessions)
	return s
}

// HotKeys returns the n keys that have lately been read most.
func (srv *Server) HotKeys(n int) []advice.HotKey { return srv.advisor.HotKeys(n) }

// Advice returns what the traffic so far says about policy and size.
func (srv *Server) Advice() advice.Report { return srv.advisor.Report() }
