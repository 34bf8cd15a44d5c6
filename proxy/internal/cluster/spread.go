// Package cluster makes a Redis Cluster look like one server.
package cluster

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/topology"
)

// CrossSlot is Redis's error for keys in several slots.
const CrossSlot = "CROSSSLOT Keys in request don't hash to the same slot"

// Part is one node's share of a command.
type Part struct {
	topology.Target
	Request []byte // nil for the command as it is
}

// Merge makes one RESP3 reply of the parts'.
type Merge func([]resp.Reply) resp.Reply

// Spread divides a command as its row calls for, given the slot of its keys. It returns
// no parts for one that goes whole to that slot, or that Redis would refuse for its slots.
func Spread(t *topology.Topology, scans *SavedPositions, spec *command.Spec, args [][]byte, slot int, self func() Self) (parts []Part, merge Merge) {
	switch how := spec.Cluster; {
	case how == command.Cursor:
		return scanner{t, scans}.scan(args)
	case how >= command.ViewSlots:
		// Redis is asked all the same, since it knows whether the client may ask.
		return []Part{{Target: topology.AnyNode}}, func(r []resp.Reply) resp.Reply { return self().disguise(how, r[0]) }
	case how >= command.AllSame:
		for _, node := range t.Primaries {
			parts = append(parts, Part{Target: topology.AtNode(node)})
		}
		return parts, mergeAll(how)
	case slot != hashslot.Mixed || how == command.BySlot:
		return nil, nil
	case how == command.SplitOK && len(args)%2 == 0:
		return []Part{{Target: topology.AnyNode}}, Same // for Redis's error
	}
	return split(spec, args)
}

// split makes one command for each slot of a command's keys.
func split(spec *command.Spec, args [][]byte) (parts []Part, merge Merge) {
	width := 1
	if spec.Cluster == command.SplitOK {
		width = 2
	}
	var partOfKey []int
	var commands [][][]byte
	partOfSlot := map[int]int{}
	for i := 1; i < len(args); i += width {
		slot := hashslot.Of(args[i])
		part, seen := partOfSlot[slot]
		if !seen {
			part = len(parts)
			partOfSlot[slot], parts, commands = part, append(parts, Part{Target: topology.Target{Slot: slot}}), append(commands, [][]byte{args[0]})
		}
		commands[part], partOfKey = append(commands[part], args[i:i+width]...), append(partOfKey, part)
	}
	for i := range parts {
		parts[i].Request = resp.AppendCommand(nil, commands[i]...)
	}
	switch spec.Cluster {
	case command.SplitSum:
		return parts, mergeAll(command.AllSum)
	case command.SplitValues:
		return parts, unlessError(func(replies []resp.Reply) resp.Reply { return interleave(replies, partOfKey) })
	default:
		return parts, Same
	}
}

// KeyPositions is where the keys are of a command that the table lacks.
type KeyPositions struct{ first, last, step int64 }

// ParseKeyPositions reads a reply to COMMAND INFO. A command that is not in it has no keys.
func ParseKeyPositions(reply resp.Reply) (p KeyPositions) {
	p.first, _ = reply.At(0).At(3).Int()
	p.last, _ = reply.At(0).At(4).Int()
	p.step, _ = reply.At(0).At(5).Int()
	return p
}

// Slot returns the slot of a command's keys.
func (p KeyPositions) Slot(args [][]byte) int {
	if p.last < 0 {
		p.last += int64(len(args))
	}
	slot := hashslot.None
	for i := p.first; i > 0 && i <= p.last && i < int64(len(args)); i += max(p.step, 1) {
		slot = hashslot.Join(slot, hashslot.Of(args[i]))
	}
	return slot
}
