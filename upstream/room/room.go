// Package room shares out a connection on which all clients stand in one queue.
//
// Whatever is in flight delays all that is sent after it. So bulk traffic has a fixed amount of
// room, and those who find none wait in one queue, and take turns. The package guarantees that
// they are served in the order of their arrival, and that nothing polls: a turn begins when room
// is given back. What counts as bulk is for the caller to say.
package room

import (
	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// Size is how many bytes of bulk traffic fill a connection, both ways together. It is a third
	// of a second on a link of 50 Mbit/s.
	Size = 2 << 20
	// turnSize is how many bytes a waiter may send, before it is the next one's turn.
	turnSize = 256 << 10
)

// Claim is what a request takes of a Room while it is in flight. Both amounts are in bytes.
type Claim struct {
	Bulk int // of its traffic
	// Output is the most that Redis is taken to buffer for its reply.
	Output int
}

// Room is the claims on one connection, and those who wait to make one.
type Room struct {
	host    wire.Host
	claimed Claim

	waiters waitlist.List[func()]
	turning bool // a call of nextTurn is due
	turnEnd int  // the Bulk at which the turn in progress ends; 0 if there is none

	forNoOutput waitlist.List[func()]
}

// New returns an empty room.
func New(host wire.Host) Room { return Room{host: host} }

// IsFree reports whether a bulk request may be sent now. One that is may be of any size.
func (r *Room) IsFree() bool {
	if r.claimed.Bulk < r.turnEnd {
		return true
	}
	return r.waiters.Empty() && r.claimed.Bulk < Size
}

// Output returns the sum of the claims' Output.
func (r *Room) Output() int { return r.claimed.Output }

// Take counts a request that is being sent.
func (r *Room) Take(claim Claim) {
	r.claimed.Bulk += claim.Bulk
	r.claimed.Output += claim.Output
}

// GiveBack undoes Take, once the request has been answered or has failed.
func (r *Room) GiveBack(claim Claim) {
	r.claimed.Bulk -= claim.Bulk
	r.claimed.Output -= claim.Output
	if r.claimed.Output == 0 {
		wakeAll(&r.forNoOutput)
	}
	if !r.waiters.Empty() && !r.turning {
		r.turning = true
		r.host.Soon(r.nextTurn)
	}
}

// Await is for one who has found the room not free. When its turn begins, wake is called. The
// turn lasts until whatever that has asked the host to call Soon has run.
func (r *Room) Await(wake func()) { r.waiters.Add(wake) }

// AwaitNoOutput has wake called when Output, which must not be 0, has become so.
func (r *Room) AwaitNoOutput(wake func()) { r.forNoOutput.Add(wake) }

// WakeAll wakes every waiter without giving it a turn, so that it can look for another way.
func (r *Room) WakeAll() {
	wakeAll(&r.waiters)
	wakeAll(&r.forNoOutput)
}

func wakeAll(waiters *waitlist.List[func()]) {
	for _, wake := range waiters.Take() {
		wake()
	}
}

// nextTurn ends the turn in progress, and begins the next if there is room for one.
func (r *Room) nextTurn() {
	if r.waiters.Empty() || r.claimed.Bulk >= Size {
		r.turnEnd = 0
		r.turning = false
		return
	}
	r.turnEnd = r.claimed.Bulk + turnSize
	wake := r.waiters.TakeFirst(1)[0]
	wake()
	r.host.Soon(r.nextTurn)
}
