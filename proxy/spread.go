package proxy

import (
	"strconv"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// gather collects the replies to the parts of one command, which are released in
// order, and makes one reply of them.
type gather struct {
	parts   int
	replies []resp.Reply
	merge   func([]resp.Reply) resp.Reply
}

// add returns nil until the last part is in.
func (g *gather) add(reply resp.Reply) resp.Reply {
	if g.replies = append(g.replies, keep(reply)); len(g.replies) < g.parts {
		return nil
	}
	return g.merge(g.replies)
}

// spread sends a command to the node or nodes that its row calls for.
func (s *session) spread(t *upstream.Topology, spec *command.Spec, req *resp.Request) {
	send := s.toNodeAlone
	if spec.Route == command.Read || spec.Route == command.Write {
		send = s.toNode
	}
	how := spec.Cluster
	if !spec.Fits(len(req.Args)) || (how == command.SplitOK && len(req.Args)%2 == 0) {
		send(spec, req, s.nowhere(), nil) // for Redis's error
		return
	}
	switch at := s.placeOf(t, spec, req.Args); {
	case how == command.Cursor:
		s.scan(t, spec, req)
	case how >= command.ViewSlots:
		// Redis is asked all the same, since it knows whether the client may ask.
		send(spec, req, at, &gather{parts: 1, merge: func(r []resp.Reply) resp.Reply { return s.clusterView(how, r[0]) }})
	case how >= command.AllSame:
		g := &gather{parts: len(t.Primaries), merge: mergeAll(how)}
		for _, node := range t.Primaries {
			send(spec, req, place{slot: hashslot.None, node: node, pinned: true}, g)
		}
	case at.slot != hashslot.Mixed:
		send(spec, req, at, nil)
	case how == command.BySlot:
		s.answer(resp.AppendError(nil, crossSlot))
	default:
		s.split(spec, req.Args)
	}
}

// split sends one command for each slot of a command's keys.
func (s *session) split(spec *command.Spec, args [][]byte) {
	width := 1
	if spec.Cluster == command.SplitOK {
		width = 2
	}
	var slots, partOfKey []int
	var parts [][][]byte
	partOfSlot := map[int]int{}
	for i := 1; i < len(args); i += width {
		slot := hashslot.Of(args[i])
		part, seen := partOfSlot[slot]
		if !seen {
			part = len(parts)
			partOfSlot[slot], slots, parts = part, append(slots, slot), append(parts, [][]byte{args[0]})
		}
		parts[part], partOfKey = append(parts[part], args[i:i+width]...), append(partOfKey, part)
	}
	g := &gather{parts: len(parts), merge: mergeAll(command.AllSame)}
	switch spec.Cluster {
	case command.SplitSum:
		g.merge = mergeAll(command.AllSum)
	case command.SplitValues:
		g.merge = unlessError(func(replies []resp.Reply) resp.Reply { return interleave(replies, partOfKey) })
	default:
	}
	caching := s.cluster.caching
	for i, part := range parts {
		s.cluster.caching = caching
		at := place{slot: slots[i], node: s.topology.Owner(slots[i])}
		s.toNode(spec, &resp.Request{Args: part, Raw: resp.AppendCommand(nil, part...)}, at, g)
	}
}

// nodeBits is how many of a cursor's low bits number the primary being scanned.
const nodeBits = 10

// scan walks the primaries one after another.
func (s *session) scan(t *upstream.Topology, spec *command.Spec, req *resp.Request) {
	cursor, err := strconv.ParseUint(string(req.Args[1]), 10, 64)
	if err != nil {
		s.toNode(spec, req, s.nowhere(), nil)
		return
	}
	index := min(int(cursor%(1<<nodeBits)), len(t.Primaries)-1)
	args := append([][]byte{req.Args[0], strconv.AppendUint(nil, cursor>>nodeBits, 10)}, req.Args[2:]...)
	g := &gather{parts: 1, merge: unlessError(func(replies []resp.Reply) resp.Reply {
		next, _ := strconv.ParseUint(string(replies[0].At(0).Text()), 10, 64)
		if next == 0 {
			next = uint64((index + 1) % len(t.Primaries))
		} else {
			next = next<<nodeBits | uint64(index)
		}
		reply := resp.AppendBulk(resp.AppendHeader(nil, resp.Array, 2), strconv.FormatUint(next, 10))
		return append(reply, replies[0].At(1)...)
	})}
	at := place{slot: hashslot.None, node: t.Primaries[index], pinned: true}
	s.toNode(spec, &resp.Request{Args: args, Raw: resp.AppendCommand(nil, args...)}, at, g)
}
