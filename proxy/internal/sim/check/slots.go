package check

// On a Cluster the steps of all nodes are counted together, in the order in which they
// happen. A key has one history, wherever it is, since a move does not change its value.

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// MaxNodes is the most that a Cluster may have.
const MaxNodes = 3

// slot is where some keys are. A single server has one, for all keys.
type slot struct {
	node    int
	settled time.Duration // when its latest move ended; never while one goes on
}

// nodeSince returns the node that has had the slot to itself since a moment, or unknownNode.
func (in *slot) nodeSince(at time.Duration) int {
	if in.movedSince(at) {
		return unknownNode
	}
	return in.node
}

func (in *slot) movedSince(at time.Duration) bool { return in.settled != 0 && in.settled >= at }

// WatchCluster widens a new history to all nodes of a Cluster.
func (t *Truth) WatchCluster(nodes []*model.Server) {
	t.nodes = len(nodes)
	for _, s := range nodes {
		s.Observer = t
	}
}

func (t *Truth) isCluster() bool { return t.nodes > 0 }

// Moving notes that a slot has started to move.
func (t *Truth) Moving(number int) { t.slot(number).settled = never }

// Moved notes that all nodes agree on a slot's new owner.
func (t *Truth) Moved(number, node int) { *t.slot(number) = slot{node: node, settled: t.now()} }

func (t *Truth) slot(number int) *slot {
	if !t.isCluster() {
		number = 0
	}
	in := t.slots[number]
	if in == nil {
		in = &slot{node: model.Home(number, max(t.nodes, 1))}
		t.slots[number] = in
	}
	return in
}

// slotOfAll returns the slot of a request's keys. On a Cluster, that is nil without any.
func (t *Truth) slotOfAll(keys [][]byte) *slot {
	switch {
	case !t.isCluster():
		return t.slot(0)
	case len(keys) == 0:
		return nil
	}
	return t.slot(hashslot.Of(keys[0]))
}

// Parts returns the requests that a Cluster runs in place of an MSET or a DEL, one for each
// slot. Any other request is its own only part.
func Parts(args [][]byte) [][][]byte {
	var width int
	switch string(args[0]) {
	case "MSET":
		width = 2
	case "DEL":
		width = 1
	default:
		return [][][]byte{args}
	}
	var parts [][][]byte
	for item := range slices.Chunk(args[1:], width) {
		i := slices.IndexFunc(parts, func(part [][]byte) bool { return hashslot.Of(part[1]) == hashslot.Of(item[0]) })
		if i < 0 {
			i = len(parts)
			parts = append(parts, [][]byte{args[0]})
		}
		parts[i] = append(parts[i], item...)
	}
	return parts
}

// JoinReplies returns the reply to a write, given those to its parts.
func JoinReplies(replies []resp.Reply) resp.Reply {
	if len(replies) == 1 {
		return replies[0]
	}
	var sum int64
	for _, reply := range replies {
		if reply.IsError() {
			return reply
		}
		n, _ := reply.Int()
		sum += n
	}
	if string(replies[0]) == resp.OK {
		return replies[0]
	}
	return resp.AppendInt(nil, sum)
}

// IsRedirect reports whether a Cluster has sent a command elsewhere, or put it off.
func IsRedirect(reply resp.Reply) bool {
	return reply.HasCode("MOVED") || reply.HasCode("ASK") || reply.HasCode("TRYAGAIN")
}

// isStrayScript reports whether a redirect may reach the client because the keys of its
// script have moved between the script and the probe ahead of it.
func (s *Session) isStrayScript(r *request, reply resp.Reply) bool {
	if string(r.args[0]) != "EVAL" || !IsRedirect(reply) {
		return false
	}
	return s.truth.slotOfAll(r.keys()).movedSince(r.sent)
}
