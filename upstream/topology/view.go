package topology

import "time"

// View is what a round of polls has shown of a Cluster. Its addresses are the ones
// that the Cluster announces, before upstream.address-map.
type View struct {
	// Asked is a moment no later than any of the questions.
	Asked time.Duration
	// Members are the nodes, with each slot under one of them at most. It is empty
	// if no answer could be trusted.
	Members []Member
	// Overdue lists the nodes that do not answer their polls.
	Overdue []string
	// Trouble says why there are no members, if that is known.
	Trouble string
	// Refused says that the nodes answer, but will not describe the Cluster.
	Refused bool
	// Notes name the grants that are missing, and what is lost without each.
	Notes []string
}

// Member is one node of a Cluster.
type Member struct {
	Address string
	Aliases []string // the other names by which a redirect may call it
	Slots   [][2]int // first and last
	Moving  string   // changes with the slots that it is giving away or taking in; empty if none
}
