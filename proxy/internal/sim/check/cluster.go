package check

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

// MaxNodes is the most nodes that a Cluster may have.
const MaxNodes = 3

// slot says where the keys of one hash slot are.
type slot struct {
	node int
	// settled is when its latest move ended: 0 if it has never moved, and never while it is moving.
	settled time.Duration
}

// movedSince reports whether the slot has been moving at any time from a moment on.
func (s *slot) movedSince(at time.Duration) bool { return s.settled != 0 && s.settled >= at }

// nodeSince returns the node that has had the slot to itself since a moment, or unknownNode.
func (s *slot) nodeSince(at time.Duration) int {
	if s.movedSince(at) {
		return unknownNode
	}
	return s.node
}

// Parts returns the requests that a Cluster runs in place of an MSET or a DEL, one for each slot. Any other
// request is its own only part.
func Parts(args [][]byte) [][][]byte {
	var argsPerKey int
	switch string(args[0]) {
	case "MSET":
		argsPerKey = 2
	case "DEL":
		argsPerKey = 1
	default:
		return [][][]byte{args}
	}
	var parts [][][]byte
	for item := range slices.Chunk(args[1:], argsPerKey) {
		number := hashslot.Of(item[0])
		i := slices.IndexFunc(parts, func(part [][]byte) bool { return hashslot.Of(part[1]) == number })
		if i < 0 {
			i = len(parts)
			parts = append(parts, [][]byte{args[0]})
		}
		parts[i] = append(parts[i], item...)
	}
	return parts
}

// JoinReplies returns the reply to a write, given those to its Parts: the first error, or else MSET's OK or
// the sum of DEL's counts.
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
