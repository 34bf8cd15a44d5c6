package wire

import "bytes"

const (
	// Large is the size, in bytes, above which bytes are handed on instead of copied.
	Large = 64 << 10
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
	// buf is the unconsumed bytes. Memory that the inbox owns is never overwritten, so
	// what has been taken from it stays valid.
	buf []byte
	// borrowed says that buf is the driver's memory, which is valid only until Keep.
	borrowed  bool
	collector Collector // may be nil
}

// NewInbox returns an empty inbox for a connection of host. If host is a Collector, the
// inbox tells it before it makes a huge buffer.
func NewInbox(host Host) Inbox {
	collector, _ := host.(Collector)
	return Inbox{collector: collector}
}

// Add takes in bytes that are lent until Keep. need is how long the unconsumed
// bytes are known to become, or 0.
func (b *Inbox) Add(p []byte, need int) {
	if len(b.buf) == 0 {
		b.buf = p[:len(p):len(p)]
		b.borrowed = true
		return
	}
	size := len(b.buf) + len(p)
	if size > cap(b.buf) {
		b.grow(nextCapacity(len(b.buf), size, need))
	}
	b.buf = append(b.buf, p...)
}

// nextCapacity returns the capacity for an inbox that holds held bytes, has to hold size
// bytes now, and is known to need room for need bytes in the end.
//
// It approaches a known length in steps that end just above it, so that a huge value is held
// little more than once: the step before the last is an eighth of its size.
func nextCapacity(held, size, need int) int {
	next := need + min(need, Large) // with room for the start of what follows the value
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
	b.buf = append(make([]byte, 0, capacity), b.buf...)
	b.borrowed = false
}

// Keep ends the loan of what was added, by copying whatever is left of it.
func (b *Inbox) Keep() {
	switch {
	case len(b.buf) == 0:
		b.buf = nil
	case b.borrowed:
		b.buf = bytes.Clone(b.buf)
	}
	b.borrowed = false
}

// Bytes returns the unconsumed bytes.
func (b *Inbox) Bytes() []byte { return b.buf }

// Size returns the memory that the inbox has, in bytes.
func (b *Inbox) Size() int { return cap(b.buf) }

// Take consumes n bytes, and lends them until Keep.
func (b *Inbox) Take(n int) []byte {
	taken := b.buf[:n:n]
	b.buf = b.buf[n:]
	return taken
}

// Append appends bytes that were just taken to dst, so that they outlast Keep. If dst is empty
// and they are large and the inbox's own, it returns them without a copy.
func (b *Inbox) Append(dst, taken []byte) []byte {
	if len(dst) == 0 && len(taken) > Large && !b.borrowed {
		return taken[:len(taken):len(taken)]
	}
	return append(dst, taken...)
}
