package request

import (
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// State is how far a request has got. These are all the moves:
//
//	Unsent ─┬─ the proxy answers it ─────────────────────────────▶ Done
//	        ├─▶ AwaitingTurn ── it hits ──────▶ (HeldShared) ────▶ Done
//	        │        ▼ it misses, or a later write forces it out
//	        ├─▶ OnShared ────── its reply ────▶ (HeldShared) ────▶ Done
//	        ├─▶ Bundled ─────── its leader's reply ──────────────▶ Done
//	        └─▶ OnDedicated ─── its reply ────▶ (HeldDedicated) ─▶ Done
//	Message ─────────────────────────────────────────────────────▶ Done
//
// A request in flight goes back to Unsent if it is redirected, or if it is a read whose
// connection closes. It is Lost if it is a write whose connection closes, or if it cannot be
// sent and has to go without a reply.
type State uint8

// The states.
const (
	Unsent State = iota
	// AwaitingTurn is a cached read after the client's earlier commands or a barrier. It has
	// not been sent, and takes the hit test when those are done.
	AwaitingTurn
	OnShared
	OnDedicated
	// Bundled has been sent as part of an earlier request. See bundle.go.
	Bundled
	// HeldShared and HeldDedicated have their reply. It waits until no cache is behind it.
	HeldShared
	HeldDedicated
	// Message is frames that no request has asked for, which wait likewise.
	Message
	// Done has its reply, which goes out when it reaches the head of the queue.
	Done
	// Lost will get no reply. The client is disconnected when it reaches the head of the queue.
	Lost

	stateCount
)

// moves has the states that may follow each state.
var moves = [stateCount]uint16{
	Unsent:        setOf(AwaitingTurn, OnShared, OnDedicated, Bundled, Done, Lost),
	AwaitingTurn:  setOf(OnShared, HeldShared, Done, Unsent),
	OnShared:      setOf(HeldShared, Done, Unsent, Lost),
	OnDedicated:   setOf(HeldDedicated, Done, Unsent, Lost),
	Bundled:       setOf(Done, Unsent),
	HeldShared:    setOf(Done),
	HeldDedicated: setOf(Done),
	Message:       setOf(Message, Done),
	Done:          setOf(Lost), // a provisional reply whose client's login is refused
}

func setOf(states ...State) (set uint16) {
	for _, state := range states {
		set |= 1 << state
	}
	return set
}

// InFlight reports whether a request in that state has its place in a connection's order, and
// no reply yet. One that awaits its turn has that place, although no bytes were sent for it.
func (s State) InFlight() bool { return s == AwaitingTurn || s == OnShared || s == OnDedicated }

// hasReply reports whether a request in that state has all the reply that it will get.
func (s State) hasReply() bool { return s >= HeldShared }

// State returns how far the request has got.
func (r *Request) State() State { return r.state }

// Move changes the request's state. It panics on a move that State does not list, which
// closes the one client rather than give it a wrong reply.
func (r *Request) Move(to State) {
	if moves[r.state]&(1<<to) == 0 {
		panic("a request has made an impossible move")
	}
	r.queue.move(r, to)
}

// Answer completes the request with a reply in the client's protocol, which it copies.
func (r *Request) Answer(reply []byte) Outcome {
	r.Reply = append(r.Reply[:0], reply...)
	return r.Complete()
}

// Skip completes the request with no reply at all.
func (r *Request) Skip() Outcome { return r.Answer(nil) }

// Refuse completes the request with an error.
func (r *Request) Refuse(text string) Outcome { return r.Answer(resp.AppendError(nil, text)) }

// Complete completes the request with the Reply that it has.
func (r *Request) Complete() Outcome {
	r.Move(Done)
	return Answered()
}

// CompleteAfter completes the request when a hold ends, or at once if that is nil.
func (r *Request) CompleteAfter(hold *upstream.Hold) {
	// safeguard: hold
	if hold == nil {
		r.Move(Done)
		return
	}
	if hold.Barrier {
		r.queue.Meter.waitLonger(r)
	}
	switch r.state {
	case Message:
		r.Move(Message) // which counts the bytes that it has gathered
	case OnDedicated:
		r.Move(HeldDedicated)
	default:
		r.Move(HeldShared)
	}
	hold.Add(r)
}

// Released implements upstream.Waiter.
func (r *Request) Released() {
	r.Move(Done)
	r.queue.Wake()
}

// Resend has the request routed anew, once all else in flight has settled. It must be a
// read, or one that Redis is known not to have carried out (promise 6).
func (r *Request) Resend() {
	r.Reply = r.Reply[:0]
	r.Shared.Call = nil
	r.Provisional = false
	if r.Tx != nil {
		r.Tx.forgetReplies()
	}
	r.Move(Unsent)
	if r.LeadsBundle() {
		r.unbundle()
	}
}

// Lose gives the request up, and its client with it.
func (r *Request) Lose(cause string) Outcome {
	r.Move(Lost)
	r.queue.Fail(cause)
	return Answered()
}
