package advice

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	waitsPerSecond = 500 // that the sample aims for
	waitHalfLife   = time.Minute
	maxWaits       = 64
	shownWaits     = 10
	maxCommandSize = 32 // bytes
)

// Wait is a kind of request that makes round trips wait for Redis.
type Wait struct {
	Command string
	Prefix  string  // empty if the command has no key
	Share   float64 // of all round trips
}

// Waited records the request that first made a round trip wait for Redis. It does not
// keep key, which is nil if the command has none.
func (a *Advisor) Waited(command string, key []byte, now time.Duration) {
	// The moment says nothing about the request, so it serves as a random number below 2^32.
	dice := uint64(now) * goldenRatio >> 32
	oneIn := a.waits.skipped.Load() + 1
	if dice*oneIn >= everything {
		return // it is not in the sample
	}
	a.waits.add(command, key, float64(oneIn), now)
	a.patterns.learn(key)
}

// waits counts a random sample of waits by Space-Saving, as hotKeys does.
type waits struct {
	skipped atomic.Uint64 // waits passed over for each one counted
	_       [64]byte      // keeps it off the cache line of mu

	mu     sync.Mutex // guards all below; taken after Advisor.mu
	stride stride
	now    time.Duration // the latest moment seen
	total  float64       // of all waits, those of replaced rows included
	rows   []waitRow     // at most maxWaits
}

type waitRow struct {
	command, prefix string
	rank, count     float64 // count is the part of the rank that is the row's own
}

func (w *waits) add(command string, key []byte, weight float64, now time.Duration) {
	command = command[:min(len(command), maxCommandSize)]
	var prefix []byte
	if key != nil {
		prefix = prefixOf(key)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance(now)
	i := slices.IndexFunc(w.rows, func(r waitRow) bool { return r.command == command && r.prefix == string(prefix) })
	if i < 0 {
		i = w.makeRoom()
		w.rows[i] = waitRow{command: strings.Clone(command), prefix: string(prefix), rank: w.rows[i].rank}
	}
	w.rows[i].rank += weight
	w.rows[i].count += weight
	w.total += weight
}

func (w *waits) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total = 0
	w.rows = nil
}

// advance moves the time on, ages the counts and thins the sample.
func (w *waits) advance(now time.Duration) {
	if times := halvings(w.now, now, waitHalfLife); times > 0 {
		factor := math.Ldexp(1, -times)
		w.total *= factor
		for i := range w.rows {
			w.rows[i].rank *= factor
			w.rows[i].count *= factor
		}
	}
	w.now = max(w.now, now)
	w.stride.take()
	w.stride.aim(waitsPerSecond, w.now)
	storeChanged(&w.skipped, max(w.stride.length, 1)-1)
}

// makeRoom returns the index of a new row, or else of the lowest.
func (w *waits) makeRoom() (lowest int) {
	if len(w.rows) < maxWaits {
		w.rows = append(w.rows, waitRow{})
		return len(w.rows) - 1
	}
	for i, row := range w.rows {
		if row.rank < w.rows[lowest].rank {
			lowest = i
		}
	}
	return lowest
}

// list returns the commonest waits, given the share of round trips that waited.
func (w *waits) list(waited float64) []Wait {
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []Wait
	for _, row := range w.rows {
		const visible = 0.0005 // prints as 0.1%
		if s := waited * share(row.count, w.total); s >= visible {
			list = append(list, Wait{Command: strings.ToUpper(row.command), Prefix: row.prefix, Share: s})
		}
	}
	slices.SortStableFunc(list, func(a, b Wait) int { return cmp.Compare(b.Share, a.Share) })
	return list[:min(len(list), shownWaits)]
}

// request names the kind of request, as in "SET user:*".
func (w Wait) request() string {
	if w.Prefix == "" || w.Prefix == noPrefix {
		return quoteIfOdd(w.Command)
	}
	if w.Prefix == otherPrefixes {
		return quoteIfOdd(w.Command) + " " + otherPrefixes
	}
	return quoteIfOdd(w.Command) + " " + quoteIfOdd(w.Prefix+"*")
}
