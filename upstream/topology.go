package upstream

import (
	"slices"

	"github.com/nearside/nearside/internal/hashslot"
)

// Topology is one unchanging view of where commands go. A change makes a new
// one, so comparing pointers shows it.
type Topology struct {
	// Primaries is never empty. On a Cluster it is in the order of their lowest
	// slots, which a failover keeps, and with it the meaning of a SCAN cursor.
	Primaries []*Node

	owners *[hashslot.Count]*Node // nil unless it is a Cluster
	// blocks has the owner of each block of slots that has only one. Unlike owners,
	// it stays in the processor's cache.
	blocks [hashslot.Count / slotsPerBlock]*Node
}

const slotsPerBlock = 128

func clusterTopology(owners *[hashslot.Count]*Node) *Topology {
	t := &Topology{owners: owners}
	for i := range t.blocks {
		block := owners[i*slotsPerBlock:][:slotsPerBlock]
		if !slices.ContainsFunc(block, func(n *Node) bool { return n != block[0] }) {
			t.blocks[i] = block[0]
		}
	}
	return t
}

// IsCluster reports whether keys are spread over slots.
func (t *Topology) IsCluster() bool { return t.owners != nil }

// Owner returns the primary of a slot. For hashslot.None, or a slot that has no
// primary, it returns the first one that is up.
func (t *Topology) Owner(slot int) *Node {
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
		if n.outage.Load() == nil && !n.overdue.Load() {
			return n
		}
	}
	return t.Primaries[0]
}

// Has reports whether a node is one of the primaries.
func (t *Topology) Has(n *Node) bool { return slices.Contains(t.Primaries, n) }
