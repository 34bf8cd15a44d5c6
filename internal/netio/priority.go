package netio

// This file keeps the promise of wire.Target.Priority: what has reached this host on such a
// connection goes to its handler before a client's later bytes go to theirs. Two rules do it.
//
//  1. A priority connection is read, decrypted and handed over within one callback. So no
//     other goroutine ever finds its bytes in between: they are in the kernel, or delivered.
//  2. Whoever has read a client's bytes calls catchUp before handing them over. That asks the
//     kernel which priority connections have input, and reads those itself.
//
// The check has to follow the client's read. In the other order:
//
//	the check finds nothing → an invalidation arrives → a GET arrives → the GET is read
//
// Nobody waits for another goroutine to read, or for the network, so nothing can deadlock.

import (
	"errors"
	"io"
	"slices"
	"sync"
)

const noDescriptor = -1

// prioritySet is the priority connections of a Driver that may still bring input.
type prioritySet struct {
	// mu is held for each system call on the poller or on a member's descriptor. That keeps the
	// descriptor open, and epoll_wait can miss an event while another thread calls it too.
	mu      sync.Mutex
	poller  poller
	members map[int]*priorityReader // by descriptor
	sending []*priorityReader       // those whose sockets are being written to

	// Under Driver.mu.
	input     [readSize]byte
	plaintext [recordSize]byte
}

// priorityReader reads a priority connection in place of its link, which only says when.
type priorityReader struct {
	c   *conn
	set *prioritySet
	fd  int           // under set.mu; noDescriptor unless it is a member
	tls *tlsTransport // under Driver.mu; nil for plain text
}

// catchUp delivers what has arrived on all priority connections. If nothing has, and nothing is
// being sent, it costs one system call and does not take Driver.mu.
func (t *turn) catchUp() {
	t.unread = t.d.priority.appendReadable(t.unread[:0])
	if len(t.unread) == 0 {
		return
	}
	t.call(nil, func() {
		for _, r := range t.unread {
			t.d.guard(r.c, r.readArrived)
		}
	})
	clear(t.unread)
}

// appendReadable appends the members that have bytes, an end or an error to read.
func (set *prioritySet) appendReadable(readers []*priorityReader) []*priorityReader {
	set.mu.Lock()
	defer set.mu.Unlock()
	if len(set.members) == 0 {
		return readers
	}
	set.awaitSends()
	readable, err := set.poller.readable()
	if err != nil {
		for _, r := range set.members { // any of them may have input
			readers = append(readers, r)
		}
		return readers
	}
	for _, fd := range readable {
		readers = append(readers, set.members[fd])
	}
	return readers
}

// awaitSends waits for the system calls that are writing to members. Linux sets aside a packet
// that arrives during one, where no poll sees it until that call lets go of the socket.
// To ask for the socket's queue is to wait for that, though never for the peer.
func (set *prioritySet) awaitSends() {
	for _, r := range set.sending {
		if r.fd != noDescriptor {
			queuedInput(r.fd)
		}
	}
}

// send calls the link's send, and has checks wait for it meanwhile.
func (r *priorityReader) send(send func([]byte) (int, error), p []byte) (int, error) {
	set := r.set
	set.mu.Lock()
	set.sending = append(set.sending, r)
	set.mu.Unlock()

	n, err := send(p)

	set.mu.Lock()
	defer set.mu.Unlock()
	i := slices.Index(set.sending, r)
	set.sending = slices.Delete(set.sending, i, i+1)
	return n, err
}

// join makes the connection a member. It is called in a callback, before anything is sent.
// The descriptor must stay open until leave.
func (r *priorityReader) join(fd int, transport *tlsTransport) {
	err := r.set.add(fd, r)
	if err != nil {
		r.c.end(err)
		return
	}
	r.tls = transport
	r.decode(nil, nil) // the handshake may have read past its own end
}

func (set *prioritySet) add(fd int, r *priorityReader) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	err := set.poller.add(fd)
	if err != nil {
		return err
	}
	set.members[fd] = r
	r.fd = fd
	return nil
}

// leave ends the membership, if there is one. Any goroutine may call it.
func (r *priorityReader) leave() {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.fd == noDescriptor {
		return
	}
	r.set.poller.remove(r.fd)
	delete(r.set.members, r.fd)
	r.fd = noDescriptor
}

// readReady is how the link has the connection read, once its socket is ready.
func (r *priorityReader) readReady(t *turn) {
	t.call(r.c, func() { r.readOnce() })
}

// readArrived delivers the bytes that the socket holds now, and at most one read more, which
// finds a close or a reset behind them. It is called in a callback.
func (r *priorityReader) readArrived() {
	left := r.queued()
	for left >= 0 {
		n := r.readOnce()
		if n == 0 {
			return
		}
		left -= n
	}
}

// queued returns how many bytes the socket holds.
func (r *priorityReader) queued() int {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.fd == noDescriptor {
		return 0
	}
	return queuedInput(r.fd)
}

// readOnce delivers the outcome of one read, and returns how many bytes left the socket.
func (r *priorityReader) readOnce() int {
	p, err := r.receive()
	if len(p) == 0 && err == nil {
		return 0
	}
	r.decode(p, err)
	return len(p)
}

// receive returns bytes, an error or neither. The bytes are lent until the next call.
func (r *priorityReader) receive() ([]byte, error) {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.fd == noDescriptor {
		return nil, nil
	}
	n, err := outcome(receive(r.fd, r.set.input[:]))
	return r.set.input[:n], err
}

// decode delivers what the socket gave. Under TLS only a partial record stays behind.
func (r *priorityReader) decode(p []byte, err error) {
	if r.tls == nil {
		r.deliver(p, err)
		return
	}
	r.tls.supply(p, err)
	for {
		n, err := r.tls.decrypt(r.set.plaintext[:])
		r.deliver(r.set.plaintext[:n], err)
		if n == 0 || err != nil {
			return
		}
	}
}

func (r *priorityReader) deliver(p []byte, err error) {
	c := r.c
	if len(p) > 0 && c.handler != nil {
		c.handler.Receive(p)
	}
	if err == nil {
		return
	}
	r.leave() // or it would be readable for ever
	if errors.Is(err, io.EOF) {
		c.endInput()
		return
	}
	c.end(err)
}

// fail aborts the connection after a failure outside a callback, such as a write's. The
// handler hears of it before the socket is closed, since no check would find it afterwards.
func (r *priorityReader) fail(t *turn, err error) {
	inner := turn{d: t.d} // t may be in the middle of its flushes
	inner.call(r.c, func() {
		r.readArrived()
		r.c.end(err)
	})
	t.owes = t.owes || inner.owes
}
