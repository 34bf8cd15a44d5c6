// Package advice estimates, from live traffic, what each eviction policy and
// cache size would achieve, and which keys are read most.
package advice

import (
	"time"

	"github.com/nearside/nearside/internal/config"
)

// Advisor watches reads and invalidations. It is safe for concurrent use.
type Advisor struct{}

// New returns an Advisor for a cache with the given settings.
func New(config.Cache) *Advisor { return &Advisor{} }

// Configure applies new settings.
func (a *Advisor) Configure(config.Cache) {}

// Tap passes reads to an Advisor. One goroutine owns it at a time.
type Tap struct{}

// NewTap returns a Tap.
func (a *Advisor) NewTap() Tap { return Tap{} }

// Wants reports whether the read of the key with this hash should go to Read.
func (t *Tap) Wants(hash uint64) bool { return false }

// Read is one read of one key.
type Read struct {
	Key    []byte // lent for the call
	Hash   uint64
	Hit    bool
	Size   int           // of the reply, in bytes
	Expiry time.Duration // when the key expires upstream, on internal/clock; 0 is never
	Now    time.Duration
}

// Read records a read that Wants asked for.
func (t *Tap) Read(Read) {}

// Invalidated records that a key changed upstream.
func (a *Advisor) Invalidated(key []byte, hash uint64) {}

// Flushed records that the cache was emptied.
func (a *Advisor) Flushed() {}

// HotKey is a key and an estimate of its recent reads.
type HotKey struct {
	Key   string
	Reads uint64
}

// HotKeys returns up to n keys, the most read first.
func (a *Advisor) HotKeys(n int) []HotKey { return nil }

// Report returns the advice for the traffic so far.
func (a *Advisor) Report() Report { return Report{} }
