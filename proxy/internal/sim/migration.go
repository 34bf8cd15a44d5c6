package sim

import (
	"fmt"

	"github.com/nearside/nearside/internal/hashslot"
)

// migration is a slot on its way between two nodes of a Cluster.
type migration struct {
	sys      *system
	slot     int
	from, to int // nodes, by index
	next     migrationStep
}

// migrationStep is one of the steps that redis-cli takes to move a slot. They come in this order.
type migrationStep uint8

const (
	markImporting migrationStep = iota // the new owner takes commands that follow ASKING
	markMigrating                      // the old owner redirects the commands for keys that it lacks
	moveKeys                           // one key moves; if none is left, the new owner is told that it is
	tellOldOwner
	tellAllNodes
	migrated // there is no more to do
)

// newMigration prepares to move the slot of a key to a node.
func newMigration(sys *system, key string, to int) *migration {
	return &migration{sys: sys, slot: hashslot.Of([]byte(key)), from: sys.ownerOf(key), to: to}
}

func (m *migration) takeStep() {
	switch m.next {
	case markImporting:
		m.sys.checker.BeginSlotMove(m.slot)
		m.setSlot(m.to, "IMPORTING", m.from)
	case markMigrating:
		m.setSlot(m.from, "MIGRATING", m.to)
	case moveKeys:
		keys := m.sys.shards[m.from].KeysInSlot(m.slot)
		if len(keys) > 0 {
			m.moveKey(oneOf(m.sys.world.Rand, keys...))
			return // this step comes again
		}
		m.setSlot(m.to, "NODE", m.to)
	case tellOldOwner:
		m.setSlot(m.from, "NODE", m.to)
	case tellAllNodes:
		m.spreadNewOwner()
	}
	m.next++
}

// setSlot runs CLUSTER SETSLOT on one node, with another, or the same, as its argument.
func (m *migration) setSlot(on int, subcommand string, argument int) {
	m.sys.runCommandOn(m.sys.shards[on], fmt.Sprintf("CLUSTER SETSLOT %d %s %s", m.slot, subcommand, nodeID(argument)))
}

// moveKey acts in a callback of both nodes, since each may have invalidations to send.
func (m *migration) moveKey(key string) {
	from := m.sys.shards[m.from]
	to := m.sys.shards[m.to]
	m.sys.trace.note("MIGRATE moves " + key)
	from.machine.Do(func() {
		to.machine.Do(func() { from.Migrate(key, to.Server) })
	})
}

// spreadNewOwner stands in for the Cluster bus.
func (m *migration) spreadNewOwner() {
	m.sys.trace.note("all nodes know the slot's new owner")
	owner := m.sys.shards[m.to]
	for _, srv := range m.sys.shards {
		srv.machine.Do(func() { srv.Hear(owner.Server) })
	}
	m.sys.slotOwners[m.slot] = m.to
	m.sys.checker.EndSlotMove(m.slot, m.to)
}
