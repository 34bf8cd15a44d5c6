package check

import (
	"math"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// never is later than any moment.
const never = time.Duration(math.MaxInt64)

// history is all that one key has held, or all the rules that one user has had.
type history struct {
	versions []version // oldest first; the first is from step 0, when the key or the user was absent

	// Only a key has these.
	name      string
	treatment config.Treatment
	order     config.Order
	slack     time.Duration // its rule's ttl-slack
	slot      *slot
}

// version is what a key held, or a user's rules were, from one step until the next version's.
type version struct {
	model.Value             // of a key
	user        *model.User // of a user; nil while there is no such user

	step int // that made it
	at   time.Duration
	by   *write // nil if no session made it

	// onOldPrimary says that it was the newest at a failover, so that the old primary keeps it for ever.
	onOldPrimary bool
	// insideTimedFill says that it was written between the PTTL and the read of a fill that Redis does not
	// track. A proxy then keeps it under the TTL of the version before.
	insideTimedFill bool
}

func (h *history) newest() *version { return &h.versions[len(h.versions)-1] }

// oldestAllowed returns the index of the oldest version that the reply to a request may show. The reply must
// be no older than the step floor, the moment since, or any write that promise 3 puts before the request.
func (h *history) oldestAllowed(req *request, floor int, since time.Duration) int {
	for i := len(h.versions) - 1; i > 0; i-- {
		v := &h.versions[i]
		if v.step <= floor || v.at < since {
			return i
		}
		if v.by != nil && v.by.precedes(req) {
			return i
		}
	}
	return 0
}

// lastBefore returns the index of the version that a step found in place.
func (h *history) lastBefore(step int) int {
	i := len(h.versions) - 1
	for h.versions[i].step >= step {
		i--
	}
	return i
}

// heldUntil returns the last moment, up to now, at which Redis can have read version i.
func (h *history) heldUntil(i int, now time.Duration) time.Duration {
	if i+1 < len(h.versions) && !h.versions[i].onOldPrimary {
		return h.versions[i+1].at
	}
	return now
}

// mayHaveExpired reports whether Redis can have found version i expired by now.
func (h *history) mayHaveExpired(i int, now time.Duration) bool {
	expires := h.versions[i].Expires
	return expires != 0 && expires <= h.heldUntil(i, now)
}

// swap is a SWAPDB. Redis does not announce it, so proxies have to notice it by polling.
type swap struct {
	at time.Duration
	by *write // nil if no session sent it
}

// topic is where messages have one order: a channel of one server, or of a whole Cluster.
type topic struct {
	server  *model.Server // nil on a Cluster, whose nodes share their messages
	channel string
}

// message is a PUBLISH that Redis has run.
type message struct {
	step     int
	at       time.Duration
	previous *message // of its topic; nil for the first
}
