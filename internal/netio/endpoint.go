package netio

// transport moves an endpoint's bytes: it is an epollSocket, a netSocket or a pipe. Its endpoint
// calls it from the loop, and never after close. No method waits for the peer.
type transport interface {
	// send takes as much of p as it can at once.
	send(p []byte) (int, error)
	// awaitRoom follows a short send. The transport then calls resumeSending when it has room.
	// Meanwhile it may take bytes from the backlog itself, and tell recordSend.
	awaitRoom() error
	// setReading starts or stops the delivery of input. A new transport is not reading.
	setReading(on bool) error
	// closeWrite tells the peer that nothing more will come. If that fails, the next read says so.
	closeWrite()
	close()
}

// gatherer is a transport that can send many chunks at once.
type gatherer interface {
	// sendChunks is send for the start of a backlog. It also returns how many bytes it has offered.
	sendChunks(backlog *queue) (n, offered int, err error)
}

// endpoint is the half of a connection that belongs to a loop. Only the goroutine that runs the
// loop may call its methods or touch the fields that change.
type endpoint struct {
	// These do not change once the conn has the endpoint.
	conn      *conn
	loop      *loop
	transport transport
	gatherer  gatherer // the transport, if it is one
	fd        int      // the socket's descriptor, or noDescriptor for a pipe
	plain     bool     // it is a socket without TLS, so another process can carry on with it

	state   endpointState
	status  status // the conn's, as of the last update
	backlog queue  // the bytes that the transport has yet to take
}

// newEndpoint returns an endpoint that does nothing until its first update. The caller gives
// it a transport.
func newEndpoint(c *conn, owner *loop) *endpoint {
	return &endpoint{conn: c, loop: owner, fd: noDescriptor, status: status{input: inputPaused}}
}

// wantsInput reports whether the transport should read.
func (e *endpoint) wantsInput() bool {
	return e.state < failed && e.status.wantsInput()
}

// apply takes in an update. A call of advance must follow.
func (e *endpoint) apply(w *worker, u update) {
	if u.status.state == aborted {
		e.advance(w) // what earlier callbacks wrote gets its chance, however late the mail is read
		e.release()
		return
	}
	switch e.state {
	case released:
		return
	case failed:
		// Its bytes are dropped. But until the conn has aborted, the transport must still hear
		// of a pause or of the input's end, or a pipe would deliver that end again and again.
		if !u.status.wantsInput() {
			_ = e.transport.setReading(false)
		}
		return
	case sending, stalled, shut:
	}
	e.backlog.absorbAll(u.bytes)
	wanted := e.status.wantsInput()
	e.status = u.status
	if e.status.wantsInput() == wanted {
		return
	}
	err := e.transport.setReading(!wanted)
	if err != nil {
		e.fail(w, err)
	}
}

// advance sends what it can of the backlog, and then does what was waiting for it to be empty.
func (e *endpoint) advance(w *worker) {
	for e.state == sending && e.backlog.size > 0 {
		e.sendFront(w)
	}
	if e.state == stalled || e.state >= failed {
		return
	}
	if e.status.endsWithBacklog() {
		e.release()
		w.report(e.conn, e.conn.Abort)
		return
	}
	if e.state == sending && e.status.state != open {
		e.state = shut
		e.transport.closeWrite()
	}
	if e.status.awaitingDrain {
		e.status.awaitingDrain = false
		w.report(e.conn, e.conn.drained)
	}
}

// sendFront offers the transport the first bytes of the backlog, and stalls if it takes fewer.
func (e *endpoint) sendFront(w *worker) {
	e.conn.priority.beginSend()
	n, offered, err := e.offerFront()
	e.conn.priority.endSend()
	e.recordSend(w, n, err)
	if err != nil || n == offered {
		return
	}
	e.state = stalled
	err = e.transport.awaitRoom()
	if err != nil {
		e.fail(w, err)
	}
}

func (e *endpoint) offerFront() (n, offered int, err error) {
	if e.gatherer != nil && e.backlog.head != e.backlog.tail {
		return e.gatherer.sendChunks(&e.backlog)
	}
	front := e.backlog.front()
	n, err = e.transport.send(front)
	return n, len(front), err
}

// recordSend takes the outcome of a send of the backlog's first bytes.
func (e *endpoint) recordSend(w *worker, n int, err error) {
	switch {
	case e.state >= failed: // the backlog was dropped while the send was under way
	case err != nil:
		e.fail(w, err)
	default:
		e.backlog.take(n)
		e.conn.backlog.Add(-int64(n))
	}
}

// resumeSending ends a stall, if there is one.
func (e *endpoint) resumeSending(w *worker) {
	if e.state == stalled {
		e.state = sending
		e.advance(w)
	}
}

// fail stops using the transport, and reports the error to the conn. The transport stays open
// until the conn has aborted, because a callback may be using its descriptor.
func (e *endpoint) fail(w *worker, err error) {
	if e.state >= failed {
		return
	}
	e.state = failed
	e.backlog.drop()
	w.report(e.conn, func() { e.conn.fail(err) })
}

// release closes the transport.
func (e *endpoint) release() {
	if e.state == released {
		return
	}
	e.state = released
	e.backlog.drop()
	e.transport.close()
}
