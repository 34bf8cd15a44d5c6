package discovery

// What a Cluster's nodes say is merged here, with no clock and no connection, so that the
// simulator can ask in its own way and still draw the same conclusions.

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/topology"
)

// NodeView is one node's answer to a poll.
type NodeView struct {
	members []member // from CLUSTER SLOTS, if CLUSTER NODES was refused
	asked   time.Duration
	err     error
	noSlots bool // CLUSTER SLOTS was refused
}

// ParseNodeView reads the replies of the node at an address to CLUSTER NODES and CLUSTER SLOTS.
func ParseNodeView(address string, asked time.Duration, nodes, slots resp.Reply) NodeView {
	members := parseMembers(string(nodes.Text()), address)
	chooseEndpoints(members, slots, address)
	return NodeView{members: members, asked: asked}
}

// FailedNodeView stands for a poll that has ended in an error.
func FailedNodeView(err error) NodeView { return NodeView{err: err} }

// Round is the outcome of asking each of a Picture's addresses.
type Round struct {
	Configured []string // upstream.url and upstream.seeds
	Started    time.Duration
	Answers    map[string]NodeView // by address; one that is still awaited is left out
	Overdue    []string            // the nodes that do not answer their polls
}

// Picture is what the rounds so far have shown of a Cluster. The zero Picture knows nothing.
type Picture struct {
	members []member // the last that could be trusted
	last    topology.View
}

// Addresses returns the nodes to ask in the next round, in order.
func (p *Picture) Addresses(configured []string) []string {
	addresses := slices.Clone(configured)
	for _, m := range p.members {
		addresses = append(addresses, m.address)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// Counts reports whether an answer belongs in a round. One that has come late does if it
// is still recent, or there is no other to route by.
func (p *Picture) Counts(v NodeView, now, interval time.Duration) bool {
	return v.err != nil || p.members == nil || v.asked > now-3*interval
}

// verdicts sorts a round's answers by how far they can be trusted.
type verdicts struct {
	ours []NodeView // of the Cluster that is known
	anew []NodeView // of another, at a configured address

	// Why there are no more. Each is empty unless an answer has given that reason.
	doubt, refusal, failure string
}

func (p *Picture) judge(round Round) verdicts {
	var all verdicts
	for _, address := range slices.Sorted(maps.Keys(round.Answers)) {
		v := round.Answers[address]
		if lasting(v.err) {
			all.refusal = "the Cluster refuses CLUSTER NODES (put credentials with +cluster|nodes under upstream, and reload): " + v.err.Error()
		}
		switch {
		case lasting(v.err) && !hasQuorum(v.members):
		case v.err != nil && !lasting(v.err):
			all.failure = fmt.Sprintf("no node answers CLUSTER NODES: %s: %s", address, withTLSRemedy(v.err))
		case !slices.ContainsFunc(v.members, member.hasSlots):
			all.failure = "no slot has a primary"
		case !hasQuorum(v.members):
			all.doubt = "no node that answers reaches most of the Cluster's primaries"
		case sameCluster(v.members, p.members):
			all.ours = append(all.ours, v)
		case slices.Contains(round.Configured, address):
			all.anew = append(all.anew, v)
		}
	}
	return all
}

// Merge takes in the answers that can be trusted. A Cluster that has been built anew is
// taken from the configured addresses alone.
func (p *Picture) Merge(round Round) topology.View {
	const because = "nothing is served from the cache, because "
	complete := len(round.Answers) == len(p.Addresses(round.Configured))
	all := p.judge(round)
	ours := all.ours
	if len(ours) == 0 {
		ours = all.anew
	}
	result := topology.View{Asked: round.Started, Overdue: round.Overdue}
	var trusted [][]member
	for _, v := range ours {
		if v.err == nil {
			trusted = append(trusted, v.members)
			result.Asked = min(result.Asked, v.asked)
		}
		if v.noSlots {
			result.MissingGrants = []string{"nodes are dialled by IP address, whatever the Cluster prefers: put credentials with +cluster|slots under upstream"}
		}
	}
	switch {
	case len(trusted) > 0:
		p.members = newest(trusted)
		result.Members = resolve(p.members)
	case all.doubt != "":
		result.Problem = because + all.doubt
	case all.refusal != "":
		result.Problem = because + all.refusal
		result.Refused = true
		// CLUSTER SLOTS shows no epochs, failures or moves: enough to route by, not to cache.
		if len(ours) > 0 {
			p.members = ours[0].members
			result.Asked = min(result.Asked, ours[0].asked)
			result.Members = resolve(p.members)
		}
	case all.failure != "" && complete:
		result.Problem = because + all.failure
	default: // answers are still to come
		result.Problem = p.last.Problem
		result.Refused = p.last.Refused
		result.MissingGrants = p.last.MissingGrants
	}
	p.last = result
	return result
}
