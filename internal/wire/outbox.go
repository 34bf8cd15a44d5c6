package wire

// Outbox gathers bytes over several callbacks, so that they can leave in one system call. It copies
// only the small ones. The zero Outbox is empty.
type Outbox struct {
	copied []byte
	given  []givenBytes
	size   int
}

// givenBytes is bytes that an outbox has not copied.
type givenBytes struct {
	after  int // how many of the copied bytes go ahead of them
	bytes  []byte
	buffer Buffer
}

// Len returns how many bytes the outbox has.
func (o *Outbox) Len() int { return o.size }

// Write adds a copy of p.
func (o *Outbox) Write(p []byte) {
	o.copied = append(o.copied, p...)
	o.size += len(p)
}

// Give adds p, as Conn.Give does.
func (o *Outbox) Give(p []byte, in *Buffer) {
	if len(p) <= MinBuffer || !in.Holds(p) {
		o.Write(p)
		return
	}
	o.given = append(o.given, givenBytes{after: len(o.copied), bytes: p})
	o.given[len(o.given)-1].buffer.Share(in)
	o.size += len(p)
}

// MoveTo queues all the bytes on c, and empties the outbox.
func (o *Outbox) MoveTo(c Conn) {
	written := 0
	for i := range o.given {
		given := &o.given[i]
		if given.after > written {
			c.Write(o.copied[written:given.after])
			written = given.after
		}
		c.Give(given.bytes, &given.buffer)
		given.buffer.Release()
		given.bytes = nil
	}
	if len(o.copied) > written {
		c.Write(o.copied[written:])
	}

	o.size = 0
	o.given = o.given[:0]
	o.copied = o.copied[:0]
	if cap(o.copied) > 4*Large {
		o.copied = nil
	}
}
