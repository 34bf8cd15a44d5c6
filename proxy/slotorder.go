package proxy

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/localcache"
)

// While a hash slot moves, its keys are on two nodes, and nothing says so before the
// first redirect. So a command could overtake an earlier one that is redirected:
//
//	SET {a}data → ASK ... DEL {a}lock → done ... SET {a}data on the other node
//
// Commands on one and the same key are redirected alike. Otherwise a write waits for
// the slot's earlier commands, and a read is redone if one of those is redirected.

// slotUse describes a client's unsettled commands in one hash slot.
type slotUse struct {
	commands   int
	key        uint64 // the hash of the one key that they all have, or severalKeys
	redirected bool
}

const severalKeys = 0

func (c *clusterState) onlyKey(spec *command.Spec, args [][]byte) uint64 {
	c.keys = spec.AppendKeys(c.keys[:0], args)
	defer clear(c.keys)
	if len(c.keys) != 1 {
		return severalKeys
	}
	return localcache.NewKey(c.keys[0]).Hash
}

func (c *clusterState) enterSlot(slot int, spec *command.Spec, args [][]byte) {
	if slot == hashslot.None {
		return
	}
	use, key := c.inFlight[slot], c.onlyKey(spec, args)
	if use.commands > 0 && use.key != key {
		key = severalKeys
	}
	use.commands, use.key = use.commands+1, key
	c.inFlight[slot] = use
}

func (c *clusterState) leaveSlot(slot int, redirected bool) {
	use := c.inFlight[slot]
	if use.commands--; use.commands > 0 {
		use.redirected = use.redirected || redirected
		c.inFlight[slot] = use
	} else {
		delete(c.inFlight, slot)
	}
}

// mayOvertake reports whether a write has to wait for its slot's earlier commands.
func (c *clusterState) mayOvertake(slot int, spec *command.Spec, args [][]byte) bool {
	use := c.inFlight[slot]
	return use.commands > 0 && (use.key == severalKeys || use.key != c.onlyKey(spec, args))
}

// behindRedirect reports whether a read has to be redone.
func (sl *slot) behindRedirect() bool {
	c := sl.session.cluster
	return c != nil && c.inFlight[sl.place.slot].redirected
}
