package proxy

import "sync/atomic"

// churn spots the keys that change before they are read again, so that their
// reads can be forwarded without the cost of a fill. Such a key would not stay in
// the cache under any policy. A cell holds a key's tag, its fills in a row that
// were invalidated unused, and whether it has been read since it last changed.
// Races and collisions only misjudge whether a fill pays.
type churn [1 << 18]atomic.Uint32

const (
	maxStrikes = 8
	strikeMask = 0xf
	readBit    = 0x10
)

func (c *churn) cell(hash uint64) (cell *atomic.Uint32, tag, state uint32) {
	cell, tag = &c[hash%uint64(len(c))], uint32(hash>>32)&^0xff
	if held := cell.Load(); held&^0xff == tag {
		state = held & 0xff
	}
	return cell, tag, state
}

func (c *churn) invalidated(hash uint64, cached, wasHit bool) {
	cell, tag, state := c.cell(hash)
	switch {
	case cached && !wasHit:
		cell.Store(tag | min(state&strikeMask+1, maxStrikes))
	case state == 0:
	case cached:
		cell.Store(0)
	default:
		cell.Store(tag | state&^readBit)
	}
}

// futile reports whether the key's fills have not been paying.
func (c *churn) futile(hash uint64) bool {
	_, _, state := c.cell(hash)
	return state&strikeMask == maxStrikes
}

// skips is asked on a miss. A second read with no change in between shows that a
// fill pays again.
func (c *churn) skips(hash uint64) bool {
	cell, tag, state := c.cell(hash)
	switch state {
	case maxStrikes:
		cell.Store(tag | state | readBit)
		return true
	case maxStrikes | readBit:
		cell.Store(0)
	}
	return false
}
