package topology

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/upstream"
)

// Topology is one unchanging view of where commands go. A change makes a new
// one, so comparing pointers shows it.
type Topology struct {
	// Primaries is never empty. On a Cluster it is in the order of their lowest
	// slots, which a failover keeps, and with it the meaning of a SCAN cursor.
	Primaries []*upstream.Node

	owners *[hashslot.Count]*upstream.Node // nil unless it is a Cluster
	// blocks has the owner of each block of slots that has only one. Unlike owners,
	// it stays in the processor's cache.
	blocks [hashslot.Count / slotsPerBlock]*upstream.Node
}

const slotsPerBlock = 128

func clusterTopology(owners *[hashslot.Count]*upstream.Node) *Topology {
	t := &Topology{owners: owners}
	for i := range t.blocks {
		block := owners[i*slotsPerBlock:][:slotsPerBlock]
		if !slices.ContainsFunc(block, func(n *upstream.Node) bool { return n != block[0] }) {
			t.blocks[i] = block[0]
		}
	}
	return t
}

// IsCluster reports whether keys are spread over slots.
func (t *Topology) IsCluster() bool { return t.owners != nil }

// Owner returns the primary of a slot. For hashslot.None, or a slot that has no
// primary, it returns the first one that is up.
func (t *Topology) Owner(slot int) *upstream.Node {
	if t.owners == nil {
		return t.Primaries[0]
	}
	if slot != hashslot.None {
		if n := t.blocks[slot/slotsPerBlock]; n != nil {
			return n
		}
		if n := t.owners[slot]; n != nil {
			return n
		}
	}
	for _, n := range t.Primaries {
		if !n.Down() && !n.Overdue {
			return n
		}
	}
	return t.Primaries[0]
}

// Serves reports whether a node is a slot's primary on a Cluster. Any is that of hashslot.None.
func (t *Topology) Serves(n *upstream.Node, slot int) bool {
	return t.IsCluster() && (slot == hashslot.None || t.owners[slot] == n)
}

// Has reports whether a node is one of the primaries.
func (t *Topology) Has(n *upstream.Node) bool { return slices.Contains(t.Primaries, n) }

// Target is where a command belongs.
type Target struct {
	Slot int            // hashslot.None without keys or on a single server, or hashslot.Mixed
	Node *upstream.Node // if it is not the slot's owner that has to be asked
}

// AnyNode is the place of a command that any node can answer.
var AnyNode = Target{Slot: hashslot.None}

// AtNode is the place of a command that one node alone must answer.
func AtNode(n *upstream.Node) Target { return Target{Slot: hashslot.None, Node: n} }

// NodeAt returns the node to ask.
func (t *Topology) NodeAt(at Target) *upstream.Node {
	if at.Node != nil {
		return at.Node
	}
	return t.Owner(at.Slot)
}

// SlotOf returns a command's slot, which may be hashslot.Mixed.
func (t *Topology) SlotOf(spec *command.Spec, args [][]byte) int {
	switch {
	case !t.IsCluster():
		return hashslot.None
	case spec.Cache == command.OneKey && len(args) > 1: // most hits, spared the list of keys
		return hashslot.Of(args[1])
	}
	return hashslot.OfAll(spec.AppendKeys(nil, args))
}
