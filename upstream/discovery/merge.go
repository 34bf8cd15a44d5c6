package discovery

// This file decides which of a Cluster's nodes to believe, and merges what they say. It reads
// no clock and has no connection, so the simulator draws the same conclusions as the proxy.

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/topology"
)

// NoHitsBecause begins the Problem of every View that has one.
const NoHitsBecause = "nothing is served from the cache, because "

const missingSlotsGrant = "nodes are dialled by IP address, whatever the Cluster prefers: " +
	"put credentials with +cluster|slots under upstream"

// NodeView is one node's answer to a poll.
type NodeView struct {
	// members come from CLUSTER NODES, or from CLUSTER SLOTS if the former was refused.
	members []member
	// asked is when the poll began.
	asked time.Duration
	// err is why there is no reply to CLUSTER NODES.
	err          error
	slotsRefused bool
}

// ParseNodeView reads the replies of the node at an address to CLUSTER NODES and CLUSTER SLOTS.
func ParseNodeView(address string, asked time.Duration, nodes, slots resp.Reply) NodeView {
	return NodeView{members: parseMembers(nodes, slots, address), asked: asked}
}

// FailedNodeView stands for a poll that has ended in an error.
func FailedNodeView(err error) NodeView { return NodeView{err: err} }

// Round is the outcome of polling every node once.
type Round struct {
	Configured []string            // upstream.url and upstream.seeds
	Started    time.Duration       // when the round began
	Answers    map[string]NodeView // by address; a node whose answer is still awaited is left out
	Overdue    []string            // the nodes that do not answer their polls
}

// Merger turns each round of polls into a View. Its zero value knows nothing of the Cluster.
type Merger struct {
	members []member // from the latest round that could be trusted
	last    topology.View
}

// Addresses returns the nodes to poll in the next round, in order.
func (m *Merger) Addresses(configured []string) []string {
	addresses := slices.Clone(configured)
	for _, member := range m.members {
		addresses = append(addresses, member.address)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// IsUsable reports whether an answer belongs in the round that ends now. It may be the late
// answer to an earlier round.
func (m *Merger) IsUsable(answer NodeView, now, interval time.Duration) bool {
	switch {
	case answer.err != nil:
		return true // an error confirms no slot, so its age does no harm
	case m.members == nil:
		return true // there is nothing else to route by
	}
	return answer.asked > now-3*interval
}

// Merge takes in a round, and returns what is known of the Cluster after it.
func (m *Merger) Merge(round Round) topology.View {
	complete := len(round.Answers) == len(m.Addresses(round.Configured))
	sorted := m.sortAnswers(round)
	believed := sorted.sameCluster
	if len(believed) == 0 {
		believed = sorted.otherCluster // the Cluster has been built anew, or this is the first round
	}

	view := topology.View{Asked: round.Started, Overdue: round.Overdue}
	var descriptions [][]member // the believed replies to CLUSTER NODES
	for _, answer := range believed {
		if answer.err == nil {
			descriptions = append(descriptions, answer.members)
			view.Asked = min(view.Asked, answer.asked)
		}
		if answer.slotsRefused {
			view.MissingGrants = []string{missingSlotsGrant}
		}
	}

	switch {
	case len(descriptions) > 0:
		m.members = mergeMembers(descriptions)
		view.Members = assignSlots(m.members)
	case sorted.noQuorum != "":
		view.Problem = NoHitsBecause + sorted.noQuorum
	case sorted.refusal != "":
		view.Problem = NoHitsBecause + sorted.refusal
		view.Refused = true
		// CLUSTER SLOTS shows no epochs, failures or migrations. It is enough to route by, not to cache by.
		if len(believed) > 0 {
			m.members = believed[0].members
			view.Asked = min(view.Asked, believed[0].asked)
			view.Members = assignSlots(m.members)
		}
	case sorted.failure != "" && complete:
		view.Problem = NoHitsBecause + sorted.failure
		view.TimedOut = sorted.timedOut
	default:
		// Answers are still to come, so what was said last stands.
		view.Problem = m.last.Problem
		view.Refused = m.last.Refused
		view.TimedOut = m.last.TimedOut
		view.MissingGrants = m.last.MissingGrants
	}
	m.last = view
	return view
}

// sortedAnswers is a round's answers, sorted by how far they can be believed.
type sortedAnswers struct {
	sameCluster  []NodeView // they describe the Cluster that is known
	otherCluster []NodeView // they describe another, and come from a configured address

	// These say why other answers are not believed. Each is empty unless an answer has given that reason.
	noQuorum, refusal, failure string

	timedOut bool // a poll has run out of time
}

func (m *Merger) sortAnswers(round Round) sortedAnswers {
	var sorted sortedAnswers
	for _, address := range slices.Sorted(maps.Keys(round.Answers)) {
		answer := round.Answers[address]
		refused := isLasting(answer.err)
		if refused {
			sorted.refusal = "the Cluster refuses CLUSTER NODES " +
				"(put credentials with +cluster|nodes under upstream, and reload): " + answer.err.Error()
		}
		switch {
		case refused && !hasQuorum(answer.members):
			// CLUSTER SLOTS has shown nothing either, and the refusal says all.
		case answer.err != nil && !refused:
			sorted.failure = fmt.Sprintf("no node answers CLUSTER NODES: %s: %s", address, withTLSRemedy(answer.err))
			sorted.timedOut = sorted.timedOut || errors.Is(answer.err, os.ErrDeadlineExceeded)
		case !slices.ContainsFunc(answer.members, member.hasSlots):
			sorted.failure = "no slot has a primary"
		case !hasQuorum(answer.members):
			sorted.noQuorum = "no node that answers reaches most of the Cluster's primaries"
		case isSameCluster(answer.members, m.members):
			sorted.sameCluster = append(sorted.sameCluster, answer)
		case slices.Contains(round.Configured, address):
			sorted.otherCluster = append(sorted.otherCluster, answer)
		}
	}
	return sorted
}

// hasQuorum reports whether the node that has given a description reaches most of the
// primaries. One that does not may have been replaced without knowing, and still answers PING.
func hasQuorum(description []member) bool {
	var reached, failing int
	for _, member := range description {
		switch {
		case !member.hasSlots():
		case member.failing:
			failing++
		default:
			reached++
		}
	}
	return reached > failing
}

// isSameCluster reports whether a description has any of the known members that own slots.
// An address can pass to a node of another Cluster.
func isSameCluster(description, known []member) bool {
	for _, owner := range known {
		isOwner := func(other member) bool { return other.id == owner.id }
		if owner.hasSlots() && slices.ContainsFunc(description, isOwner) {
			return true
		}
	}
	return false
}

// mergeMembers makes one member for each node out of several descriptions of the Cluster.
func mergeMembers(descriptions [][]member) []member {
	var merged []member
	indexByID := map[string]int{}
	for _, description := range descriptions {
		for _, member := range description {
			i, seen := indexByID[member.id]
			switch {
			case !seen:
				indexByID[member.id] = len(merged)
				merged = append(merged, member)
			case member.supersedes(merged[i]):
				merged[i] = member
			}
		}
	}

	// A node that restarts on a new IP address goes on giving the old one for itself. So its
	// address is the one at which a peer reaches it. Going backwards gives the first peer the last word.
	for _, description := range slices.Backward(descriptions) {
		for _, peersWord := range slices.Backward(description) {
			if !peersWord.self && !peersWord.failing {
				merged[indexByID[peersWord.id]].endpoints = peersWord.endpoints
			}
		}
	}
	return merged
}

// slotOwners returns each slot's owner. Where two members claim a slot, as after a failover
// that the old primary has not heard of, the higher epoch wins, as it does in Redis.
func slotOwners(members []member) *[hashslot.Count]*member {
	var owners [hashslot.Count]*member
	for i := range members {
		claimant := &members[i]
		for _, slots := range claimant.slots {
			for slot := slots.First; slot <= slots.Last; slot++ {
				if owners[slot] == nil || claimant.epoch > owners[slot].epoch {
					owners[slot] = claimant
				}
			}
		}
	}
	return &owners
}

// assignSlots lists the members in the order of their addresses, each with the slots that it
// has won. Members that share an address, such as a node and the one that replaced it, become one.
func assignSlots(members []member) []topology.Member {
	byAddress := map[string]*topology.Member{}
	for _, member := range members {
		if byAddress[member.address] == nil {
			byAddress[member.address] = &topology.Member{Address: member.address}
		}
		listed := byAddress[member.address]
		listed.Migrations += member.migrations
		for _, alias := range member.aliases() {
			if !slices.Contains(listed.Aliases, alias) {
				listed.Aliases = append(listed.Aliases, alias)
			}
		}
	}

	owners := slotOwners(members)
	first := 0
	for slot, owner := range owners {
		if slot+1 < hashslot.Count && owners[slot+1] == owner {
			continue // the range goes on
		}
		if owner != nil {
			listed := byAddress[owner.address]
			listed.Slots = append(listed.Slots, topology.SlotRange{First: first, Last: slot})
		}
		first = slot + 1
	}

	var list []topology.Member
	for _, address := range slices.Sorted(maps.Keys(byAddress)) {
		list = append(list, *byAddress[address])
	}
	return list
}
