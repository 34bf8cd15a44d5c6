package upstream

import "time"

// inUseFor is how long after its last use a cached answer is kept fresh.
const inUseFor = 10 * time.Second

// usage says whether a cached answer is wanted often enough to be kept fresh. Once is not enough.
type usage struct {
	last, previous time.Duration // the latest two uses; 0 where there has been none
}

func (u *usage) note(now time.Duration) {
	u.previous = u.last
	u.last = now
}

// noteFirst notes a use unless there has been one. It is for a use that a lookup may have noted already.
func (u *usage) noteFirst(now time.Duration) {
	if u.last == 0 {
		u.last = now
	}
}

// restart keeps the answer from being refreshed until it is wanted again.
func (u *usage) restart() { u.previous = 0 }

func (u *usage) inUse(now time.Duration) bool { return u.previous != 0 && now-u.last < inUseFor }
