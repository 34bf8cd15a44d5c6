package topology

import (
	"bytes"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// cluster follows a Cluster's slots. Redis announces no moved slot, so a node whose
// slots have changed in any way has its mirrors emptied, and only a recent View lets a
// node's lines serve hits.
type cluster struct {
	router  *Router
	seed    *upstream.Node
	wake    func()
	members []Member
	moved   bool // a redirect has changed the topology since the latest View
	moving  map[*upstream.Node]string
}

type owners = [hashslot.Count]*upstream.Node

// Learn takes in a round of polls.
func (r *Router) Learn(v View) {
	c := r.cluster
	if c == nil {
		return
	}
	r.Explain(v.Trouble, v.Notes)
	switch {
	case len(v.Members) > 0 && (c.moved || !reflect.DeepEqual(v.Members, c.members)):
		c.apply(v.Members)
	case v.Refused && r.topology == nil: // redirects will show the way
		c.apply([]Member{{Address: c.seed.Address.Addr, Slots: [][2]int{{0, hashslot.Count - 1}}}})
	}
	now := r.env.Host.Now()
	for _, n := range r.nodes {
		n.Overdue = slices.Contains(v.Overdue, n.Address.Addr)
		if len(v.Members) > 0 && !v.Refused {
			n.Coherence.ConfirmSlots(v.Asked)
		}
		if len(v.Members) > 0 && c.isDeposed(n, now) {
			r.forget(n)
		}
	}
}

func (c *cluster) apply(members []Member) {
	var all owners
	moving := map[*upstream.Node]string{}
	for _, m := range members {
		if len(m.Slots) == 0 {
			continue
		}
		n := c.router.node(tcp(m.Address))
		if moving[n] = m.Moving; m.Moving != c.moving[n] {
			n.Clear(status.CauseTopology)
		}
		for _, span := range m.Slots {
			for slot := span[0]; slot <= span[1]; slot++ {
				all[slot] = n
			}
		}
	}
	c.members, c.moving, c.moved = members, moving, false
	c.publish(&all)
}

// isDeposed reports whether a node can be let go: it has no slots and is taking none in.
// One that still answers is given time to redirect what is in flight, and keeps its
// subscribers. One that does not would only make its clients wait.
func (c *cluster) isDeposed(n *upstream.Node, now time.Duration) bool {
	t := c.router.topology
	return t != nil && !t.Has(n) && (n.Down() || n.Silent(now) > time.Second) &&
		!slices.ContainsFunc(c.members, func(m Member) bool { return m.Address == n.Address.Addr && m.Moving != "" })
}

// publish makes the owners the topology, and empties the mirrors of each node
// that gains or loses a slot.
func (c *cluster) publish(all *owners) {
	old := c.router.topology
	next := clusterTopology(all)
	listed, changed := map[*upstream.Node]bool{nil: true}, map[*upstream.Node]bool{}
	for slot, n := range all {
		if !listed[n] {
			listed[n], next.Primaries = true, append(next.Primaries, n)
		}
		if old != nil && old.owners[slot] != n {
			changed[n], changed[old.owners[slot]] = true, true
		}
	}
	if len(next.Primaries) == 0 || (old != nil && len(changed) == 0) {
		return
	}
	for _, n := range c.router.nodes {
		if changed[n] {
			n.Clear(status.CauseTopology)
		}
	}
	c.router.set(next)
}

// Redirect is a Cluster's answer that a command has to go elsewhere, or later.
type Redirect struct {
	Kind     RedirectKind
	slot     int
	endpoint string
}

// RedirectKind is the code of a redirect.
type RedirectKind uint8

// The kinds.
const (
	TryAgain RedirectKind = iota // the command's keys are on two nodes for now
	Ask                          // its keys have migrated, and the slot has not yet
	Moved                        // the slot has another owner
)

// ParseRedirect recognises a redirect for a command in the given slot.
func ParseRedirect(reply resp.Reply, slot int) (r Redirect, ok bool) {
	if len(reply) == 0 || reply[0] != resp.Error {
		return r, false
	}
	switch {
	case reply.HasCode("MOVED"):
		r.Kind = Moved
	case reply.HasCode("ASK"):
		r.Kind = Ask
	}
	words := bytes.Fields(reply.Text())
	if r.Kind == TryAgain || len(words) != 3 {
		return Redirect{}, bytes.HasPrefix(reply, []byte("-TRYAGAIN Multiple keys"))
	}
	n, ok := resp.ParseInt(words[1])
	r.slot, r.endpoint = int(n), string(words[2])
	return r, ok && n >= 0 && n < hashslot.Count && (slot == hashslot.None || slot == r.slot)
}

// Redirected returns the place to which a node has sent a command. That node's mirrors
// may hold an absence that has ended on another, so they are emptied, unless the slot
// was already known to be another's.
func (r *Router) Redirected(from *upstream.Node, to Redirect, at Target) Target {
	if t := r.topology; to.Kind != Moved || t == nil || t.Owner(to.slot) == from {
		from.Clear(status.CauseTopology)
	}
	c, colon := r.cluster, bytes.LastIndexByte([]byte(to.endpoint), ':')
	if c == nil || colon < 0 {
		return Target{Slot: at.Slot}
	}
	host := to.endpoint[:colon]
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(from.Address.Addr)
	}
	address := net.JoinHostPort(host, to.endpoint[colon+1:])
	if i := slices.IndexFunc(c.members, func(m Member) bool { return slices.Contains(m.Aliases, address) }); i >= 0 {
		address = c.members[i].Address
	}
	n := r.node(tcp(address))
	if to.Kind != Moved {
		return Target{Slot: to.slot, Node: n}
	}
	if t := r.topology; t.owners[to.slot] != n {
		all := *t.owners
		all[to.slot] = n
		c.publish(&all)
		c.moved = true // the next View has the last word, even if it says what the last one did
		c.wake()
	}
	return Target{Slot: to.slot}
}
