package model

// A Cluster here is primaries alone. Each node has its own view of who owns a slot, as in
// Redis, and the views differ during a move until the nodes have heard from each other.
// The bus is no connection: whoever runs the model says when one node hears from another.

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

const (
	crossSlot   = "CROSSSLOT Keys in request don't hash to the same slot"
	tryAgain    = "TRYAGAIN Multiple keys request during rehashing of slot"
	clusterDown = "CLUSTERDOWN The cluster is down"
)

// Member names a node of a Cluster.
type Member struct {
	ID      string
	Address string // as host:port
}

// cluster is what all of the nodes share. Its slices are indexed by node.
type cluster struct {
	members []Member
	servers []*Server
}

// shard is one node's view of its Cluster. Nodes are known by their index.
type shard struct {
	*cluster
	self      int
	epochs    []int       // by node
	moved     map[int]int // the owner of each slot that has ever changed hands
	migrating map[int]int // by slot, to the node that is taking it in
	importing map[int]int // by slot, from the node that is giving it away
}

// FormCluster makes new servers the nodes of a Cluster, with equal shares of the slots.
func FormCluster(servers []*Server, members []Member) {
	c := &cluster{members: members, servers: slices.Clone(servers)}
	var epochs []int
	for i := range servers {
		epochs = append(epochs, i+1)
	}
	for i, s := range servers {
		s.shard = &shard{
			cluster:   c,
			self:      i,
			epochs:    slices.Clone(epochs),
			moved:     map[int]int{},
			migrating: map[int]int{},
			importing: map[int]int{},
		}
	}
}

// Home returns the node on which a slot starts, in a Cluster of so many nodes.
func Home(slot, nodes int) int {
	node := 0
	for slot >= firstSlot(node+1, nodes) {
		node++
	}
	return node
}

func firstSlot(node, nodes int) int { return node * hashslot.Count / nodes }

// Node returns the server's index in its Cluster, or 0 if it is in none.
func (s *Server) Node() int {
	if s.shard == nil {
		return 0
	}
	return s.shard.self
}

// passTo makes a new process the node, as its nodes.conf does.
func (sh *shard) passTo(next *Server) {
	next.shard = &shard{
		cluster:   sh.cluster,
		self:      sh.self,
		epochs:    slices.Clone(sh.epochs),
		moved:     maps.Clone(sh.moved),
		migrating: maps.Clone(sh.migrating),
		importing: maps.Clone(sh.importing),
	}
	sh.servers[sh.self] = next
}

func (sh *shard) owner(slot int) int {
	node, moved := sh.moved[slot]
	if moved {
		return node
	}
	return Home(slot, len(sh.members))
}

func (sh *shard) redirect(code string, slot, node int) string {
	return fmt.Sprintf("%s %d %s", code, slot, sh.members[node].Address)
}

// Hear takes in another node's claims, as from a message on the bus. The higher epoch wins a slot.
func (s *Server) Hear(from *Server) {
	mine := s.shard
	theirs := from.shard
	epoch := theirs.epochs[theirs.self]
	mine.epochs[theirs.self] = epoch
	for slot, node := range theirs.moved {
		_, importing := mine.importing[slot]
		if node != theirs.self || importing {
			continue
		}
		if mine.epochs[mine.owner(slot)] < epoch {
			mine.moved[slot] = node
		}
	}
	s.redirectBlocked()
}

// Peek returns what a key of database 0 holds here, whoever owns its slot.
func (s *Server) Peek(key string) Value {
	v := s.dbs[0][key]
	if v == nil {
		return Value{}
	}
	return *v
}

// KeysInSlot returns the names of a slot's keys, in order.
func (s *Server) KeysInSlot(slot int) []string {
	var keys []string
	for key := range s.dbs[0] {
		if hashslot.Of([]byte(key)) == slot {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Migrate moves a key to another node. As with MIGRATE, both nodes tell those who watch
// or track it. The observer is not told, since the key's value stays the same.
func (s *Server) Migrate(key string, to *Server) {
	v := s.expireIfDue(0, []byte(key))
	if v == nil {
		return
	}
	delete(s.dbs[0], key)
	s.signalChange(0, key)
	to.dbs[0][key] = v
	to.signalChange(0, key)
	to.listsGrew = true
	to.serveBlocked()
}

// clusterRefusal returns the error for a request that this node may not run, or "".
func (c *client) clusterRefusal(cmd *command, args [][]byte) string {
	s := c.server
	sh := s.shard
	if sh == nil {
		return ""
	}
	keys := c.routingKeys(cmd, args)
	slot := hashslot.OfAll(keys)
	switch {
	case slot == hashslot.None:
		return ""
	case slot == hashslot.Mixed:
		return crossSlot
	case s.ClusterDown:
		return clusterDown
	}
	owner := sh.owner(slot)
	target, migrating := sh.migrating[slot]
	_, importing := sh.importing[slot]
	switch {
	case migrating && owner == sh.self:
		missing := s.countMissing(keys)
		if missing == len(keys) {
			return sh.redirect("ASK", slot, target)
		}
		if missing > 0 {
			return tryAgain
		}
	case importing && c.asking:
		if areSeveral(keys) && s.countMissing(keys) > 0 {
			return tryAgain
		}
	case owner != sh.self:
		return sh.redirect("MOVED", slot, owner)
	}
	return ""
}

// routingKeys returns the keys that decide which node may run a request. Those of EXEC are its transaction's.
func (c *client) routingKeys(cmd *command, args [][]byte) [][]byte {
	if cmd.name != "exec" {
		return slices.Collect(cmd.keys(args))
	}
	var keys [][]byte
	for _, queued := range splitRequests(c.queued[:c.keptLength]) {
		keys = append(keys, Keys(queued)...)
	}
	return keys
}

// areSeveral reports whether a request names more than one key, not counting repeats.
func areSeveral(keys [][]byte) bool {
	return slices.ContainsFunc(keys, func(key []byte) bool { return string(key) != string(keys[0]) })
}

// countMissing counts an expired key as missing, and leaves it where it is.
func (s *Server) countMissing(keys [][]byte) int {
	missing := 0
	for _, key := range keys {
		v := s.dbs[0][string(key)]
		if v == nil || s.hasExpired(v) {
			missing++
		}
	}
	return missing
}

// redirectBlocked ends the waits for keys whose slot has gone to another node.
func (s *Server) redirectBlocked() {
	sh := s.shard
	for _, c := range slices.Clone(s.blocked) {
		slot := hashslot.Of(c.blockedPop.keys[0])
		_, importing := sh.importing[slot]
		if importing || sh.owner(slot) == sh.self {
			continue
		}
		c.unsent = resp.AppendError(c.unsent, sh.redirect("MOVED", slot, sh.owner(slot)))
		c.unblock()
		s.host.Soon(c.resume)
	}
}
