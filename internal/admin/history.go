package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/status"
)

const (
	sampleEvery = time.Second
	samplesKept = 301 // five minutes of rates
)

// sample is the part of one snapshot that the page draws. The counters run from the start
// of the process, and the page takes rates from the difference between neighbours.
type sample struct {
	Seconds    float64 `json:"seconds"` // of uptime
	Trips      uint64  `json:"trips"`
	Saved      uint64  `json:"saved"`
	Shadow     uint64  `json:"shadow"`
	Added      uint64  `json:"added"`
	Hits       uint64  `json:"hits"`
	StaleHits  uint64  `json:"staleHits"`
	ShadowHits uint64  `json:"shadowHits"`
	Misses     uint64  `json:"misses"`
	UsedMemory int64   `json:"usedMemory"`
	MaxMemory  int64   `json:"maxMemory"`
}

// history keeps the latest samples, so that the charts are full when the page opens.
type history struct {
	mu      sync.Mutex // guards samples
	samples []sample   // oldest first
}

// follow adds a sample every second until ctx ends.
func (h *history) follow(ctx context.Context, source Source) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			h.add(source.Status())
		case <-ctx.Done():
			return
		}
	}
}

func (h *history) add(s status.Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == samplesKept {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	h.samples = append(h.samples, sample{
		Seconds:    s.Uptime.Seconds(),
		Trips:      s.RoundTrips,
		Saved:      s.SavedRoundTrips,
		Shadow:     s.ShadowRoundTrips,
		Added:      s.AddedRoundTrips,
		Hits:       s.Hits,
		StaleHits:  s.StaleHits,
		ShadowHits: s.ShadowHits,
		Misses:     s.Misses,
		UsedMemory: s.UsedMemory,
		MaxMemory:  s.MaxMemory,
	})
}

func (h *history) all() []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}
