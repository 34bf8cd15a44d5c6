package wire

const (
	// Large is how many bytes of small replies are gathered before they are sent.
	Large = 64 << 10
	// streamRoom is the size of the block that a driver reads into, in bytes.
	streamRoom = 512 << 10
	// huge is the size, in bytes, above which a buffer is worth a garbage collection.
	huge = 64 << 20
	// growthFactor is the most by which an inbox grows in one step.
	growthFactor = 8
)

// Collector is a Host that wants to know before a buffer of over 64 MB is made. A garbage
// collection at that moment keeps the last such buffer from staying beside the new one.
type Collector interface {
	// BeforeHugeBuffer is called in a callback.
	BeforeHugeBuffer()
}

// Inbox has the bytes that have been received and not yet consumed. It grows with
// what arrives, not with what a header promises, and an empty one has no memory.
//
// A handler calls Add with what Receive was lent, consumes what it can with Take, and calls
// Keep before it returns. Bytes that are consumed in between are never copied.
//
// The zero value is an empty inbox that tells no Collector.
type Inbox struct {
	// buf is the unconsumed bytes. What has been taken from the inbox's own memory is never
	// overwritten, since a request may share the block.
	buf []byte
	// buffer has buf, unless that is small or borrowed.
	buffer Buffer
	// borrowed says that buf is the driver's memory, which is valid only until Keep.
	borrowed  bool
	missing   int       // how many more bytes are known to be coming
	collector Collector // may be nil
}

// NewInbox returns an empty inbox for a connection of host. If host is a Collector, the
// inbox tells it before it makes a huge buffer.
func NewInbox(host Host) Inbox {
	collector, _ := host.(Collector)
	return Inbox{collector: collector}
}

// Expect says how many more bytes are known to be coming, so that those which have come need not
// be moved again to make room for them.
func (b *Inbox) Expect(missing int) { b.missing = max(missing, 0) }

// Completing returns how many bytes at the start of p complete the large value that is expected, if
// more follow them, and otherwise 0. A handler that adds and consumes those first keeps the value
// from being moved to make room for the rest.
func (b *Inbox) Completing(p []byte) int {
	switch {
	case b.buffer.Size() == 0 || b.missing >= len(p):
		return 0
	case b.buffer.Holds(p):
		return 0 // it has been read into Room
	}
	return b.missing
}

// ReadSpace returns the free memory after the unconsumed bytes, for a driver to read into. If there is
// less than a read is worth, it moves them to a block with room for several.
func (b *Inbox) ReadSpace() []byte {
	held := len(b.buf)
	wanted := Large
	if b.missing > 0 {
		wanted = min(b.missing, streamRoom)
	}
	if cap(b.buf)-held < wanted {
		b.grow(max(nextCapacity(held, held+wanted, held+b.missing), streamRoom))
	}
	return b.buf[held:cap(b.buf)]
}

// Add takes in bytes that are lent until Keep, or that have been read into the start of ReadSpace.
func (b *Inbox) Add(p []byte) {
	held := len(b.buf)
	size := held + len(p)
	need := held + b.missing
	b.Expect(b.missing - len(p))
	switch {
	case len(p) == 0:
		return
	case size <= cap(b.buf) && &b.buf[:size][held] == &p[0]:
		b.buf = b.buf[:size]
		return
	case held == 0:
		b.buffer.Release()
		b.buf = p[:len(p):len(p)]
		b.borrowed = true
		return
	case size > cap(b.buf):
		b.grow(nextCapacity(held, size, need))
	}
	b.buf = append(b.buf, p...)
}

// nextCapacity returns the capacity for an inbox that holds held bytes, has to hold size
// bytes now, and is known to need room for need bytes in the end.
//
// It approaches a known length in steps that end just above it, so that a huge value is held
// little more than once: the step before the last is an eighth of its size.
func nextCapacity(held, size, need int) int {
	next := need + min(need/8, Large) // with room for what follows the value, such as a SET's options
	largestStep := growthFactor*max(size, Large) + Large
	for next > largestStep {
		next = next/growthFactor + 1
	}
	if next < size || need < 2*held {
		// The length is unknown, or too near to be worth a step. To double keeps a
		// series of such values from being copied again and again.
		return size + held
	}
	return next
}

// grow moves the unconsumed bytes to a new buffer, which the inbox owns.
func (b *Inbox) grow(capacity int) {
	if capacity > huge && b.collector != nil {
		b.collector.BeforeHugeBuffer()
	}
	b.borrowed = false
	if capacity <= MinBuffer {
		b.buf = append(make([]byte, 0, capacity), b.buf...)
		b.buffer.Release()
		return
	}
	var next Buffer
	b.buf = append(next.Allocate(capacity), b.buf...)
	b.buffer.Share(&next)
	next.Release()
}

// Keep ends the loan of what was added, by copying whatever is left of it, and of what was taken.
func (b *Inbox) Keep() {
	held := len(b.buf)
	switch {
	case held == 0:
		b.buf = nil
		b.buffer.Release()
		b.borrowed = false
	case b.borrowed:
		b.grow(nextCapacity(0, held, held+b.missing))
	case held+b.missing <= MinBuffer && b.buffer.Size() > 2*MinBuffer:
		b.grow(held + b.missing) // or a few bytes would keep a large block
	}
}

// Bytes returns the unconsumed bytes.
func (b *Inbox) Bytes() []byte { return b.buf }

// Size returns the memory that the inbox has, in bytes.
func (b *Inbox) Size() int { return max(cap(b.buf), b.buffer.Size()) }

// Take consumes n bytes, and lends them until Keep.
func (b *Inbox) Take(n int) []byte {
	taken := b.buf[:n:n]
	b.buf = b.buf[n:]
	return taken
}

// Append appends bytes that were just taken to dst, so that they outlast Keep. If dst is empty and
// they are large, the result lies in a Buffer of the caller's. Bytes that fill most of the inbox's
// block are then not copied.
func (b *Inbox) Append(in *Buffer, dst, taken []byte) []byte {
	fillsBlock := len(taken) > max(MinBuffer, b.buffer.Size()/3*2) || len(taken) > maxPooled
	if len(dst) == 0 && fillsBlock && b.buffer.Holds(taken) {
		in.Share(&b.buffer)
		return taken[:len(taken):len(taken)]
	}
	return in.Append(dst, taken)
}
