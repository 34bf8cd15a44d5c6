package room_test

import (
	"slices"
	"testing"

	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/room"
)

// host runs what is due Soon when it is told to. It has no timers, so a room that polled would panic.
type host struct {
	wire.Host
	due []func()
}

func (h *host) Soon(f func()) { h.due = append(h.due, f) }

func (h *host) run() {
	for len(h.due) > 0 {
		f := h.due[0]
		h.due = h.due[1:]
		f()
	}
}

func TestWaitersTakeTurnsInTheirOrderAsRoomIsGivenBack(t *testing.T) {
	h := new(host)
	r := room.New(h)
	half := room.Claim{Bulk: room.Size / 2}
	var sent []string
	var send func(name string, requests int)
	send = func(name string, requests int) {
		for ; requests > 0 && r.IsFree(); requests-- {
			r.Take(half)
			sent = append(sent, name)
		}
		if requests > 0 {
			r.Await(func() { h.Soon(func() { send(name, requests) }) })
		}
	}

	send("greedy", 5)
	r.Await(func() {}) // it makes no use of its turn
	send("modest", 1)
	r.GiveBack(half)
	send("late", 1) // there is room, but others are waiting
	for range 4 {
		h.run()
		r.GiveBack(half)
	}
	h.run()

	want := []string{"greedy", "greedy", "greedy", "modest", "late", "greedy", "greedy"}
	if !slices.Equal(sent, want) {
		t.Errorf("they were sent in the order %q, want %q", sent, want)
	}
}
