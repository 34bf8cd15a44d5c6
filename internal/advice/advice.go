// Package advice estimates, from live traffic, what each eviction policy would
// achieve at several cache sizes, and which keys and prefixes are read most.
//
// It takes two samples. A random share of all reads gives the totals, the hot
// keys and the prefixes. Every read of a hashed share of the keys goes through
// a miniature cache for each policy and size, which runs the real policy code.
//
// Whatever the traffic, an Advisor holds under 16 MB and simulates for 1.4% of
// one core. It starts no goroutine: the work is done inside the calls.
package advice

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/keypattern"
)

// Counts are halved this often, so that recent traffic weighs most.
const (
	hotHalfLife    = time.Minute
	adviceHalfLife = 10 * time.Minute
)

// Advisor watches reads and invalidations. It is safe for concurrent use.
type Advisor struct {
	// The gates are shares of everything. They are written under mu, and seldom.
	readGate atomic.Uint64 // of reads, by the dice
	keyGate  atomic.Uint64 // of keys whose reads are wanted; 0 while the study rests
	dropGate atomic.Uint64 // of keys whose invalidations are wanted
	_        [64]byte      // keeps the gates off the cache line of mu

	taps atomic.Uint64 // seeds the dice

	waits    waits
	patterns patterns

	mu     sync.Mutex // guards all below
	cfg    config.Cache
	now    time.Duration // the latest moment seen
	stride stride
	hot    hotKeys
	window window
	order  orderSample
	study  *study // nil while advice is off
}

// New returns an Advisor for a cache with the given settings.
func New(cfg config.Cache) *Advisor {
	a := &Advisor{stride: stride{length: 1}}
	a.patterns.learner = keypattern.NewLearner(keypattern.Many)
	a.Configure(cfg)
	return a
}

// Configure applies new settings. The estimates start afresh if the settings
// that they rest on have changed; the policy in force is not one of those.
func (a *Advisor) Configure(cfg config.Cache) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if cfg.Order != a.cfg.Order || !slices.Equal(cfg.Rules, a.cfg.Rules) {
		a.order.forget() // those replies may no longer make reads wait
	}
	a.cfg = cfg
	switch terms := termsOf(cfg); {
	case !cfg.Advice:
		a.study = nil
	case a.study == nil || a.study.sample.terms != terms:
		a.study = newStudy(terms)
	}
	a.setGates()
}

// setGates needs a.mu.
func (a *Advisor) setGates() {
	var keys, drops uint64
	if s := a.study; s != nil {
		drops = s.sample.gate()
		if s.pace.phase != resting {
			keys = drops
		}
	}
	storeChanged(&a.readGate, everything/a.stride.length)
	storeChanged(&a.keyGate, keys)
	storeChanged(&a.dropGate, drops)
}

// storeChanged leaves the cache line alone unless the value is new.
func storeChanged(gate *atomic.Uint64, value uint64) {
	if gate.Load() != value {
		gate.Store(value)
	}
}

// advance moves the time on, and ages the counts. It needs a.mu.
func (a *Advisor) advance(now time.Duration) {
	if now <= a.now {
		return
	}
	if n := now/hotHalfLife - a.now/hotHalfLife; n > 0 {
		a.hot.halve(int(n))
	}
	if n := now/adviceHalfLife - a.now/adviceHalfLife; n > 0 && a.study != nil {
		a.study.halve(int(n))
	}
	a.now = now
	a.stride.adapt(now)
}

// Invalidated records that a key changed upstream. The name is only lent.
func (a *Advisor) Invalidated(key []byte, hash uint64) {
	drops := a.dropGate.Load()
	if drops == 0 {
		return
	}
	gate := a.readGate.Load()
	counted := passes(rand.Uint64(), gate)
	if !counted && !passes(hash, drops) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.study; s != nil {
		if counted {
			s.prefixes.of(key).Invalidations += everything / gate
		}
		s.invalidate(hash)
	}
}

// Flushed records that the cache was emptied.
func (a *Advisor) Flushed() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.study != nil {
		a.study.sample.flush()
	}
}

// HotKeys returns up to n keys, the most read first. It works with advice off.
func (a *Advisor) HotKeys(n int) []HotKey {
	a.mu.Lock()
	a.advance(clock.Now())
	a.setGates()
	keys := a.hot.list()
	a.mu.Unlock()
	return hottest(keys, n)
}

// Report returns the advice for recent traffic.
func (a *Advisor) Report() Report {
	a.mu.Lock()
	if a.study == nil {
		a.mu.Unlock()
		return Report{Verdict: VerdictOff, Recommendation: "Advice is switched off.", YAML: "cache:\n  advice: true\n"}
	}
	a.advance(clock.Now())
	a.setGates()
	found, prefixes := a.study.findings(a.cfg), a.study.prefixes.list()
	a.mu.Unlock()
	return newReport(&found, prefixes)
}
