package topology

import "time"

// View is what one round of polls has shown of a Cluster. Its addresses are the ones
// that the Cluster announces, before upstream.address-map is applied.
type View struct {
	// Asked is a moment no later than any of the requests whose replies make up the view.
	Asked time.Duration
	// Members are the nodes, with each slot under one of them at most. It is empty
	// if no reply could be trusted.
	Members []Member
	// Overdue lists the addresses of the nodes that do not answer their polls.
	Overdue []string
	// Refused says that the nodes answer, but refuse CLUSTER NODES. Any members then come
	// from CLUSTER SLOTS, which is enough to route by and not enough to cache by.
	Refused bool
	// TimedOut says that there are no members, and that a poll has run out of time.
	TimedOut bool
	// Problem says why nothing can be served from the cache, if that is so and the reason is known.
	Problem string
	// MissingGrants has a sentence for each grant that is missing, with what is lost without it.
	MissingGrants []string
}

// Member is one node of a Cluster.
type Member struct {
	Address string
	// Aliases are the other addresses by which a redirect may name the node.
	Aliases []string
	Slots   []SlotRange
	// Migrations describes the slots that the node is migrating or importing, and is empty
	// if there are none. It is only ever compared.
	Migrations string
}

// SlotRange is the slots from First to Last, both included.
type SlotRange struct{ First, Last int }
