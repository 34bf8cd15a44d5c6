package topology

// Redis sends no invalidation when a slot moves to another node. A key that is cached from
// the old owner could then be written on the new one, and the proxy would never hear of it.
// Two rules prevent such a stale hit:
//
//   - A node's cache partitions are emptied when its slots are seen to change in any way.
//   - A node serves hits only for a short time after a View has confirmed its slots.

import (
	"reflect"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// maxIdleSilence is how long a node that has no slots may leave a request unanswered before it is closed.
const maxIdleSilence = time.Second

// cluster is what the Router remembers of a Cluster, besides its Topology.
type cluster struct {
	// seed is the configured node that first said that it is in a Cluster.
	seed *upstream.Node
	// pollSoon asks package discovery for the next View ahead of its time.
	pollSoon func()

	// members are those of the latest View that was applied.
	members []Member
	// migrations has the Member.Migrations of each primary among them.
	migrations map[*upstream.Node]string
	// redirected says that a MOVED has changed the Topology since then. The next View has
	// the last word, even if it says what the one before it did.
	redirected bool
	// answered is false while the polls are under way or time out, so that they have found neither members nor a fault.
	answered bool
}

// membersToApply returns the members by which to route from this View on, or nil if the
// present Topology stands. That Topology is nil until there has been one.
func (c *cluster) membersToApply(view View, present *Topology) []Member {
	switch {
	case len(view.Members) > 0 && c.redirected:
		return view.Members
	case len(view.Members) > 0 && !reflect.DeepEqual(view.Members, c.members):
		return view.Members
	case view.Refused && present == nil:
		// Everything goes to the seed at first, and its redirects show where the slots are.
		return []Member{{Address: c.seed.Address.Addr, Slots: []SlotRange{{First: 0, Last: hashslot.Count - 1}}}}
	}
	return nil
}

// apply opens a node for each member that has slots, and returns each slot's owner. It
// empties the cache of a node on which a migration has begun or ended.
func (c *cluster) apply(members []Member, nodes *nodeSet) *slotOwners {
	owners := new(slotOwners)
	migrations := map[*upstream.Node]string{}
	for _, member := range members {
		if len(member.Slots) == 0 {
			continue
		}
		node := nodes.open(config.TCP(member.Address))
		migrations[node] = member.Migrations
		if member.Migrations != c.migrations[node] {
			node.Clear(status.CauseTopology)
		}
		for _, slots := range member.Slots {
			for slot := slots.First; slot <= slots.Last; slot++ {
				owners[slot] = node
			}
		}
	}
	c.members = members
	c.migrations = migrations
	c.redirected = false
	return owners
}

// resolveAlias returns the address at which the proxy knows the member that a redirect
// names, so that one server does not get two nodes.
func (c *cluster) resolveAlias(address string) string {
	for _, member := range c.members {
		if slices.Contains(member.Aliases, address) {
			return member.Address
		}
	}
	return address
}

// isObsolete reports whether a node can be closed, because it has no part in the Cluster
// and would only make its clients wait.
func (c *cluster) isObsolete(node *upstream.Node, present *Topology, now time.Duration) bool {
	switch {
	case present == nil:
		return false // nothing is known of its part yet
	case present.Has(node):
		return false
	case c.isMigrating(node):
		return false // it is importing its first slot, and ASK leads to it
	}
	// A node that still answers gets time to redirect what is in flight, and keeps its subscribers.
	return node.Down() || node.Silent(now) > maxIdleSilence
}

func (c *cluster) isMigrating(node *upstream.Node) bool {
	return slices.ContainsFunc(c.members, func(member Member) bool {
		return member.Address == node.Address.Addr && member.Migrations != ""
	})
}

// isUnanswered reports whether a View is lacking only because no answer has come: to the polls, as
// when the proxy itself was frozen, or from the node that the proxy has reached.
func (c *cluster) isUnanswered(now time.Duration) bool {
	return !c.answered || c.seed.Down() || c.seed.Silent(now) > 0
}

// gainersAndLosers returns the set of nodes that gain or lose a slot. A slot without an
// owner puts nil in it, so it is empty only if the two tables are equal.
func gainersAndLosers(before, after *slotOwners) map[*upstream.Node]bool {
	changed := map[*upstream.Node]bool{}
	for slot := range after {
		if before[slot] != after[slot] {
			changed[before[slot]] = true
			changed[after[slot]] = true
		}
	}
	return changed
}
