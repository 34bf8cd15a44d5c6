package ordering

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/internal/wire"
)

// Hold keeps replies from being delivered until some connections have caught up with them.
type Hold struct {
	// Barrier says that it waits for a round trip of its own, and not only for a timestamp.
	Barrier bool

	sequence  uint64              // of the replies
	timestamp coherence.Timestamp // of the TIME that followed them, or zero
	members   []*Member           // that have yet to catch up
	timer     wire.Timer          // gives up on those

	waiters  waitlist.List[Waiter]
	released bool
}

// Waiter is a reply under a Hold.
type Waiter interface{ Released() }

// HoldFor returns a hold that waits for no connection, and is released when so much time has passed.
func HoldFor(host wire.Host, duration time.Duration) *Hold {
	hold := new(Hold)
	host.After(duration, hold.release)
	return hold
}

// Add has a waiter released with the hold, which must still be Active.
func (h *Hold) Add(waiter Waiter) { h.waiters.Add(waiter) }

// Active reports whether the hold has yet to be released.
func (h *Hold) Active() bool { return !h.released }

func (h *Hold) isSatisfied() bool { return len(h.members) == 0 }

func (h *Hold) release() {
	h.released = true
	for _, waiter := range h.waiters.Take() {
		waiter.Released()
	}
}
