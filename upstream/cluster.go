package upstream

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/status"
)

// cluster follows a Cluster's slots. Redis announces no moved slot, so every node
// is asked four times in each max-staleness. A node whose slots have changed in
// any way has its mirrors emptied, and only a poll that is this recent lets a
// node's lines serve hits.
type cluster struct {
	upstream *Upstream
	wake     chan struct{}
	trouble  atomic.Pointer[string] // why no node's view is of use

	// Owned by the polling goroutine.
	login    Login
	refusals int                // rounds in which every node refused the login
	pollers  map[string]*poller // by address

	mu      sync.Mutex // held while the topology changes
	members []member
	moving  map[*Node]string
}

// joinCluster learns the slots from a node that has said it is in a Cluster.
func (u *Upstream) joinCluster(seed *Node, login Login) (*Topology, error) {
	if own := u.housekeeper(); own.Auth {
		login = own
	}
	c := &cluster{upstream: u, login: login, wake: make(chan struct{}, 1), pollers: map[string]*poller{}}
	p := c.poller(seed.address.Addr)
	first := p.ask(u.ctx)
	if first.err == nil && !slices.ContainsFunc(first.members, func(m member) bool { return len(m.slots) > 0 }) {
		first.err = errors.New("no slot has a primary")
	}
	c.mu.Lock() // so that whoever loses the race below finds the topology set
	won := first.err == nil && u.cluster.CompareAndSwap(nil, c)
	if won {
		c.apply(first.members, first.asked)
		go c.follow()
	} else {
		_ = p.client.Close()
	}
	c.mu.Unlock()
	if c = u.cluster.Load(); c == nil {
		return nil, fmt.Errorf("cannot learn the Cluster's slots with CLUSTER NODES: %w", first.err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return u.topology.Load(), nil
}

// apply takes the Cluster to be as the members say it was at the given moment.
func (c *cluster) apply(members []member, at time.Duration) {
	u := c.upstream
	if !reflect.DeepEqual(members, c.members) {
		c.members = members
		var owners [hashslot.Count]*Node
		nodes, moving := map[*member]*Node{}, map[*Node]string{}
		for slot, m := range claims(members) {
			if m != nil && nodes[m] == nil {
				nodes[m] = u.node(tcp(m.address))
				moving[nodes[m]] = m.moving
			}
			owners[slot] = nodes[m]
		}
		for n, slots := range moving {
			if slots != c.moving[n] {
				n.clear(status.CauseTopology)
			}
		}
		c.moving = moving
		c.publish(&owners)
	}
	for _, n := range u.allNodes() {
		n.vouch(at)
		if c.isDeposed(n) {
			u.forget(n)
		}
	}
}

// isDeposed reports whether a node has no part in the Cluster's writes any more:
// it has no slots and is taking none in.
func (c *cluster) isDeposed(n *Node) bool {
	if c.upstream.topology.Load().Has(n) {
		return false
	}
	for _, m := range c.members {
		if m.address == n.address.Addr && m.moving != "" {
			return false
		}
	}
	// One that still answers is given time to redirect what is in flight, and keeps
	// its subscribers. One that does not would only make its clients wait.
	for _, l := range n.openLines() {
		if !l.idle() && clock.Now()-l.Heard() > 4*maxTick {
			return true
		}
	}
	return n.outage.Load() != nil
}

// publish makes the owners the topology, and empties the mirrors of each node
// that gains or loses a slot.
func (c *cluster) publish(owners *[hashslot.Count]*Node) {
	old := c.upstream.topology.Load()
	next := clusterTopology(owners)
	listed, changed := map[*Node]bool{nil: true}, map[*Node]bool{}
	for slot, n := range owners {
		if !listed[n] {
			listed[n], next.Primaries = true, append(next.Primaries, n)
		}
		if old != nil && old.owners != nil && old.owners[slot] != n {
			changed[n], changed[old.owners[slot]] = true, true
		}
	}
	if len(next.Primaries) == 0 || (old != nil && len(changed) == 0) {
		return
	}
	for n := range changed {
		if n != nil {
			n.clear(status.CauseTopology)
		}
	}
	c.upstream.topology.Store(next)
}

// Redirected returns the node that a MOVED or ASK from another node names. After
// MOVED it is the slot's owner.
func (u *Upstream) Redirected(from *Node, slot int, endpoint string, moved bool) *Node {
	c := u.cluster.Load()
	colon := strings.LastIndexByte(endpoint, ':')
	if c == nil || colon < 0 || slot < 0 || slot >= hashslot.Count {
		return from
	}
	host := endpoint[:colon]
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(from.address.Addr)
	}
	address := net.JoinHostPort(host, endpoint[colon+1:])
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.members, func(m member) bool { return m.ip == address || m.name == address }); i >= 0 {
		address = c.members[i].address
	}
	n := u.node(tcp(address))
	if t := u.topology.Load(); moved && t.owners[slot] != n {
		owners := *t.owners
		owners[slot] = n
		c.publish(&owners)
		// The next poll has the last word, even if it says what the last one did.
		c.members = append(slices.Clip(c.members), member{address: address})
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	return n
}
