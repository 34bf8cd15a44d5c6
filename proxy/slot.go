package proxy

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// slotState is how far a command on a line has got.
//
//	waiting ──hit──────────────────→ done
//	   ↓ no hit, or a write has to go
//	  sent ──reply──→ (held) ──────→ done
//	   ├─ a read's line closed, or the command was redirected or never sent → retry → done
//	   └─ a write's line closed ───→ lost, and the client is disconnected
type slotState uint8

const (
	done    slotState = iota
	waiting           // a read that will take the hit test when its turn comes
	sent
	held // a write's reply waits for the barriers on other lines
	retry
	lost
)

// slot is one place in a client's order of replies: a read, or a run of writes.
// The session's lock guards it, except that a sent write's reply belongs to the
// line's reader.
type slot struct {
	session    *session
	next       *slot // in the session's order
	lane       *lane
	nextInLane *slot
	state      slotState

	spec     *command.Spec // of the first command
	request  []byte
	commands int
	shape    resp.Shape
	effects  effects
	fetch    *fetch  // the read's current call; replies to any other are ignored
	gather   *gather // takes the reply, if this is one part of a command
	silent   bool    // the proxy's own read, whose reply nobody gets
	fenced   bool    // a barrier was sent after the read arrived
	shadow   shadowRole
	place    place

	resp3 bool // the reply stays in RESP3
	reply []byte
}

// place is where on a Cluster a command belongs.
type place struct {
	slot   int            // hashslot.None for a command without keys
	node   *upstream.Node // the one to ask first
	pinned bool           // no other node will do
}

// add appends a RESP3 reply in the slot's protocol.
func (sl *slot) add(reply resp.Reply) {
	if sl.resp3 || resp.SameInRESP2(reply) {
		sl.reply = keepOrAppend(sl.reply, reply)
	} else {
		sl.reply = resp.AppendRESP2(sl.reply, reply, sl.shape)
	}
}

func (sl *slot) isWrite() bool { return sl.spec.Route == command.Write }

// settle ends the slot's time on its lane.
func (sl *slot) settle(state slotState) {
	s := sl.session
	if sl.state == waiting {
		sl.lane.waiting--
	}
	sl.lane.leaveShadow(sl)
	if state == retry && sl.silent {
		state = done
	}
	if s.cluster != nil {
		s.cluster.leaveSlot(sl.place.slot, state == retry)
	}
	if state == retry {
		s.retries++
	}
	sl.state, sl.fetch = state, nil
	s.unsettled--
}
