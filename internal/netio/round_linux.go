package netio

// roundReadSize is the most bytes that an epoll loop takes from a socket in one read. Most values
// fit, and are then parsed where they lie.
const roundReadSize = 2 * readSize

// round has what an epoll loop has found ready and has yet to deliver. All the clients are read
// before any is delivered, so that one check of the priority connections comes after every read.
type round struct {
	priorityReads []func(*worker) // each reads a priority connection, and delivers what it finds
	reads         []heldRead
	calls         []func(*worker) // for the alarm and the listeners

	input          [2 * roundReadSize]byte
	used           int  // how many bytes of input the reads take
	hasClientBytes bool // some of those are a client's
}

// heldRead is the outcome of one read. Its conn's gate is claimed until it is delivered.
type heldRead struct {
	conn  *conn
	bytes []byte // in round.input
	err   error
}

// addPriorityRead has deliver call read.
func (r *round) addPriorityRead(read func(*worker)) {
	r.priorityReads = append(r.priorityReads, read)
}

// addCall has runCalls call f.
func (r *round) addCall(f func(*worker)) {
	r.calls = append(r.calls, f)
}

// hasRoom reports whether another read fits in the round.
func (r *round) hasRoom() bool {
	return len(r.input)-r.used >= roundReadSize
}

// read reads a conn's socket once, unless that is being detached. The round must have room.
func (r *round) read(c *conn, fd int) {
	claimed := c.gate.tryBeginRead()
	if !claimed {
		return
	}
	space := r.input[r.used:][:c.readLimit(roundReadSize)]
	n, err := readNow(fd, space)
	r.reads = append(r.reads, heldRead{conn: c, bytes: space[:n], err: err})
	r.used += n
	if n > 0 && c.peer == clientPeer {
		r.hasClientBytes = true
	}
}

// deliver hands over the reads. It is called outside the loop. What Redis has sent goes first, and
// the clients' bytes go after all that has arrived on the priority connections.
func (r *round) deliver(w *worker) {
	for _, read := range r.priorityReads {
		read(w)
	}
	r.deliverFrom(w, serverPeer)
	if r.hasClientBytes {
		w.readPriorityFirst()
	}
	r.deliverFrom(w, clientPeer)

	clear(r.priorityReads)
	clear(r.reads)
	r.priorityReads = r.priorityReads[:0]
	r.reads = r.reads[:0]
	r.used = 0
	r.hasClientBytes = false
}

func (r *round) deliverFrom(w *worker, peer peerKind) {
	for _, read := range r.reads {
		if read.conn.peer == peer {
			w.deliver(read.conn, read.bytes, read.err)
			read.conn.gate.free()
		}
	}
}

// runCalls runs the timers and accepts clients. It is called outside the loop, once all of the
// round's reads have been delivered. After a pause of the process, a reply and its timeout are
// ready together, and the timeout must not abort a connection that has been answered.
func (r *round) runCalls(w *worker) {
	for _, call := range r.calls {
		call(w)
	}
	clear(r.calls)
	r.calls = r.calls[:0]
}
