package check

import (
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// history is all that one key has held, or all the rules that one user has had.
type history struct {
	name      string // of a key
	treatment config.Treatment
	order     config.Order
	slot      *slot
	versions  []version // the first is the key's absence, from step 0
}

type version struct {
	model.Value
	user *model.User

	from     int // the step that made it
	at       time.Duration
	by       *write // nil if no session made it
	stranded bool   // a deposed primary keeps it for ever
	// raced says that it was written between the PTTL and the read of a fill that is not
	// tracked. A proxy then keeps it under the TTL of the version before.
	raced bool
}

func (h *history) newest() *version { return &h.versions[len(h.versions)-1] }

// oldest returns the index of the oldest version that a request may show: the one that
// stood at the step, or at the time, or that a write made which its proxy had answered.
func (h *history) oldest(r *request, step int, at time.Duration) int {
	i := len(h.versions) - 1
	for ; i > 0; i-- {
		if v := &h.versions[i]; v.from <= step || v.at < at || (v.by != nil && v.by.precedes(r)) {
			break
		}
	}
	return i
}

// precedes reports whether promise 3 puts the write before a request that is being answered.
func (w *write) precedes(r *request) bool {
	switch {
	case w.answered == 0, w.session.proxy != r.session.proxy:
		return false
	case r.session.proxy.isDivided(r.sent):
		return false
	}
	return w.session == r.session || w.answered < r.sent
}

// heldUntil returns the last moment, up to now, at which Redis can have read version i.
func (h *history) heldUntil(i int, now time.Duration) time.Duration {
	if i+1 < len(h.versions) && !h.versions[i].stranded {
		return h.versions[i+1].at
	}
	return now
}

// expired reports whether Redis can have found version i expired by now.
func (h *history) expired(i int, now time.Duration) bool {
	v := &h.versions[i]
	return v.Expires != 0 && v.Expires <= h.heldUntil(i, now)
}
