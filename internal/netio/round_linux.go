package netio

// round holds what a loop has read from its clients and not yet handed over. All of them are
// read first, so that one check of the priority connections comes after every read.
type round struct {
	input [2 * readSize]byte
	used  int // of input
	reads []clientRead
}

// clientRead is the outcome of one read, and the events that led to it.
type clientRead struct {
	from   *socket
	events uint32
	bytes  []byte // in round.input
	err    error
}

// space returns room for one read. It may hand over the earlier ones to make it.
func (r *round) space(t *turn) []byte {
	if len(r.input)-r.used < readSize {
		r.handOver(t)
	}
	return r.input[r.used:][:readSize]
}

// hold keeps a read, whose bytes are at the start of the last space, until handOver.
func (r *round) hold(read clientRead) {
	r.reads = append(r.reads, read)
	r.used += len(read.bytes)
}

// handOver gives the clients' bytes to their handlers, behind those of the priority connections.
func (r *round) handOver(t *turn) {
	if r.used > 0 {
		t.catchUp()
	}
	for _, read := range r.reads {
		read.from.c.deliver(t, read.bytes, read.err)
		read.from.resumeWriting(t, read.events)
	}
	clear(r.reads)
	r.reads = r.reads[:0]
	r.used = 0
}
