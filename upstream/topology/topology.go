package topology

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/upstream"
)

// Topology says where commands go. It never changes: the Router publishes a new one
// instead, so comparing two pointers shows whether anything has moved.
type Topology struct {
	// Primaries is never empty. On a Cluster it is in the order of the nodes' lowest slots.
	// A failover keeps that order, and so keeps the meaning of a SCAN cursor.
	Primaries []*upstream.Node

	owners *slotOwners // nil unless it is a Cluster

	// blockOwners has the owner of each block of slots that belongs to one node alone, and nil
	// for the other blocks. It is small enough to stay in the processor's cache, and owners is not.
	blockOwners [hashslot.Count / slotsPerBlock]*upstream.Node
}

// slotOwners has the primary of each slot, or nil for a slot that has none.
type slotOwners [hashslot.Count]*upstream.Node

const slotsPerBlock = 128

// singleTopology sends every command to one node.
func singleTopology(node *upstream.Node) *Topology {
	return &Topology{Primaries: []*upstream.Node{node}}
}

// clusterTopology sends each command to the owner of its slot. It keeps owners, and returns
// nil if no slot has an owner.
func clusterTopology(owners *slotOwners) *Topology {
	t := &Topology{owners: owners}
	listed := map[*upstream.Node]bool{}
	for _, node := range owners {
		if node != nil && !listed[node] {
			listed[node] = true
			t.Primaries = append(t.Primaries, node)
		}
	}
	if len(t.Primaries) == 0 {
		return nil
	}
	for i := range t.blockOwners {
		block := owners[i*slotsPerBlock:][:slotsPerBlock]
		divided := slices.ContainsFunc(block, func(node *upstream.Node) bool { return node != block[0] })
		if !divided {
			t.blockOwners[i] = block[0]
		}
	}
	return t
}

// IsCluster reports whether keys are spread over slots.
func (t *Topology) IsCluster() bool { return t.owners != nil }

// Owner returns the primary of a slot. For hashslot.None, and for a slot that has no
// primary, it returns the first primary that answers.
func (t *Topology) Owner(slot int) *upstream.Node {
	if !t.IsCluster() {
		return t.Primaries[0]
	}
	if slot != hashslot.None {
		if node := t.blockOwners[slot/slotsPerBlock]; node != nil {
			return node
		}
		if node := t.owners[slot]; node != nil {
			return node
		}
	}
	for _, node := range t.Primaries {
		if !node.Down() && !node.Overdue {
			return node
		}
	}
	return t.Primaries[0]
}

// Serves reports whether this is a Cluster in which the node is the slot's primary. Every
// node of a Cluster serves hashslot.None.
func (t *Topology) Serves(node *upstream.Node, slot int) bool {
	if !t.IsCluster() {
		return false
	}
	return slot == hashslot.None || t.owners[slot] == node
}

// Has reports whether a node is one of the primaries.
func (t *Topology) Has(node *upstream.Node) bool { return slices.Contains(t.Primaries, node) }

// NodeAt returns the node to which a command with that target is sent.
func (t *Topology) NodeAt(target Target) *upstream.Node {
	if target.Node != nil {
		return target.Node
	}
	return t.Owner(target.Slot)
}

// SlotOf returns the slot of a command's keys, which may be hashslot.None or hashslot.Mixed.
func (t *Topology) SlotOf(spec *command.Spec, args [][]byte) int {
	if !t.IsCluster() {
		return hashslot.None
	}
	if spec.Cache == command.OneKey && len(args) > 1 {
		return hashslot.Of(args[1]) // most hits come this way, which allocates no list of keys
	}
	return hashslot.OfAll(spec.AppendKeys(nil, args))
}

// Target is where a command belongs.
type Target struct {
	// Slot is hashslot.None without keys or on a single server, and hashslot.Mixed if the keys
	// are in several slots.
	Slot int
	// Node is nil unless the command must go to that node, whichever owns the slot.
	Node *upstream.Node
}

// AnyNode is the target of a command that any node can answer.
var AnyNode = Target{Slot: hashslot.None}

// AtNode returns the target of a command that one node alone must answer.
func AtNode(node *upstream.Node) Target { return Target{Slot: hashslot.None, Node: node} }
