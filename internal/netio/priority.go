package netio

// This file keeps the promise of wire.Target.Priority: what has reached this host on such a
// connection goes to its handler before a client's later bytes go to theirs. Two rules do it.
//
//  1. A priority connection is read, decrypted and delivered within one callback, and not by
//     its loop. So no goroutine ever finds its bytes in between: they are in the kernel, or
//     delivered.
//  2. Whoever has read a client's bytes calls readPriorityFirst before delivering them. That asks
//     the kernel which priority connections have input, and reads those itself.
//
// The check has to follow the client's read. In the other order, the GET here gets a stale hit:
//
//	the check finds nothing → an invalidation arrives → a GET arrives → the GET is read
//
// If the connection's own loop did the reading, every client would have to wake that loop and wait
// for it. As it is, nobody waits for another goroutine to read, or for the network, so nothing
// can deadlock.

import (
	"slices"

	"github.com/nearside/nearside/internal/wire"
)

// prioritySet is the priority connections of a Driver that may still bring input. The zero value
// is empty.
type prioritySet struct {
	// mu guards the three fields below. It is held while the poller is asked, because epoll_wait can
	// miss an event while another thread calls it too. A member's descriptor stays open for as
	// long as either mu or Driver.mu is held.
	mu      spinMutex
	poller  poller
	members map[int]*priorityReader // by descriptor
	sending []*priorityReader       // those whose sockets are being written to

	// These buffers are under Driver.mu.
	input     [readSize]byte
	plaintext [recordSize]byte
}

// add makes reader a member. It is called in a callback.
func (set *prioritySet) add(reader *priorityReader, fd int) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	err := set.poller.add(fd)
	if err != nil {
		return err
	}
	if set.members == nil {
		set.members = map[int]*priorityReader{}
	}
	set.members[fd] = reader
	reader.fd = fd
	return nil
}

// remove ends the membership of reader. It is called in a callback.
func (set *prioritySet) remove(reader *priorityReader) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.poller.remove(reader.fd)
	delete(set.members, reader.fd)
	reader.fd = noDescriptor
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
		for _, reader := range set.members { // any of them may have input
			readers = append(readers, reader)
		}
		return readers
	}
	for _, fd := range readable {
		readers = append(readers, set.members[fd])
	}
	return readers
}

// awaitSends waits for the system calls that are writing to members, if they hide any input. Linux
// sets aside a packet that arrives during one, where no poll sees it until that call lets go of the
// socket. To ask for the size of the socket's queue is to wait for that, though never for the peer.
func (set *prioritySet) awaitSends() {
	for _, reader := range set.sending {
		if reader.fd != noDescriptor && mayHaveSetAside(reader.fd) {
			queuedInput(reader.fd)
		}
	}
}

// priorityReader reads a priority connection in place of its transport, which only says when.
// Unless a method says otherwise, it is called in a callback.
type priorityReader struct {
	conn *conn
	set  *prioritySet
	// fd is noDescriptor unless the reader is a member. It changes under both set.mu and
	// Driver.mu, so either is enough to read it.
	fd  int
	tls *tlsBuffer // nil for plain text; under Driver.mu
	// streaming says that the last read was large, so the next is likely to end inside a reply.
	streaming bool
}

// join makes the connection a member, before anything is sent on it.
func (r *priorityReader) join(fd int, buffer *tlsBuffer) {
	err := r.set.add(r, fd)
	if err != nil {
		r.conn.abortAndTell(err)
		return
	}
	r.tls = buffer
	r.decode(nil, nil) // the TLS handshake may have read past its own end
}

// leave ends the membership, if there is one.
func (r *priorityReader) leave() {
	if r.fd != noDescriptor {
		r.set.remove(r)
	}
}

// beginSend has checks wait for a system call that writes to the socket, until endSend. The
// sender calls both outside any callback. They do nothing for a nil reader, which is what an
// ordinary connection has.
func (r *priorityReader) beginSend() {
	if r == nil {
		return
	}
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	r.set.sending = append(r.set.sending, r)
}

func (r *priorityReader) endSend() {
	if r == nil {
		return
	}
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	i := slices.Index(r.set.sending, r)
	r.set.sending = slices.Delete(r.set.sending, i, i+1)
}

// readInCallback is how the transport has the connection read, once its socket is ready. It is
// called outside any callback.
func (r *priorityReader) readInCallback(w *worker) {
	w.call(r.conn, func() { r.readOnce() })
}

// readArrived delivers the bytes that the socket has now, and at most one read more, which
// finds a close or a reset after them. It stops there, or a server that never pauses would keep
// the clients waiting for ever.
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

// queued returns how many bytes the socket has.
func (r *priorityReader) queued() int {
	if r.fd == noDescriptor {
		return 0
	}
	return queuedInput(r.fd)
}

// readOnce delivers the outcome of one read, and returns how many bytes left the socket.
func (r *priorityReader) readOnce() int {
	if r.fd == noDescriptor {
		return 0
	}
	room := r.room()
	n, err := readNow(r.fd, room)
	if n > 0 || err != nil {
		r.streaming = n > wire.MinBuffer
		r.decode(room[:n], err)
	}
	return n
}

// room returns the memory for the next read.
func (r *priorityReader) room() []byte {
	if r.streaming && r.tls == nil {
		if streamer, ok := r.conn.handler.(wire.Streamer); ok {
			return streamer.ReadSpace()
		}
	}
	return r.set.input[:]
}

// decode delivers what the socket gave. Under TLS only a partial record is left over.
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
	if err != nil {
		r.leave() // or it would be readable for ever
	}
	r.conn.receive(p, err)
}
