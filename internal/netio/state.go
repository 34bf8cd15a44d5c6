package netio

// connState is how far a handler has gone in ending its connection. It only moves to the right,
// and may skip.
//
//	open ──CloseWrite──▶ writeClosed ──Close──▶ closing ──▶ aborted
//
// A closing conn is aborted once its backlog has left and the peer has closed too, or once the
// backlog has stood still for Driver.closeTimeout. Abort, Detach and any failure lead to aborted
// from every state.
type connState uint8

const (
	open        connState = iota // bytes pass in both directions
	writeClosed                  // nothing more may be queued, and the peer is told after the backlog
	closing                      // the handler has gone too, so input is read and dropped
	aborted                      // the backlog is dropped, and the endpoint closes its transport
)

// inputState is what becomes of a connection's input.
//
//	inputWanted ◀──SetReading──▶ inputPaused
//	     └──────▶ inputEnded ◀──────┘
type inputState uint8

const (
	inputWanted inputState = iota // it is read and delivered
	inputPaused                   // it waits in the transport
	inputEnded                    // the peer has finished writing, or was turned away
)

// status is the state of a conn. The callbacks change it, and the endpoint follows a copy that
// comes with each update.
type status struct {
	state         connState
	input         inputState
	awaitingDrain bool // the handler has called AwaitDrain, and has yet to be answered
}

// wantsInput reports whether the connection should be read.
func (s status) wantsInput() bool {
	switch {
	case s.state == aborted || s.input == inputEnded:
		return false
	case s.state == closing:
		// The kernel resets a connection that is closed with input unread, and the peer may
		// then lose the last reply.
		return true
	}
	return s.input == inputWanted
}

// endsWithBacklog reports whether nothing but the backlog keeps the connection open.
func (s status) endsWithBacklog() bool {
	return s.state == closing && s.input == inputEnded
}

// endpointState is what an endpoint can do with its transport.
//
//	           a short send
//	sending ─────────────────▶ stalled
//	   │    ◀─────────────────
//	   │      there is room
//	   └──▶ shut, once the backlog has left and the conn is no longer open
//
// An error leads from any of those to failed. Every state leads to released, when the conn is
// aborted or nothing keeps it open any more.
type endpointState uint8

const (
	sending  endpointState = iota // bytes are offered to the transport as they come
	stalled                       // the transport is full, and will call resumeSending
	shut                          // the peer has been told that nothing more will come
	failed                        // an error is on its way to the conn, which will abort
	released                      // the transport is closed
)
