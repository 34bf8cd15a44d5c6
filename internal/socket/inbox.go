package socket

import "runtime"

const (
	minBuffer = 2 << 10
	// Large is the size of the largest buffer that is reused. A longer slice of an
	// Inbox is never overwritten, so it may be kept or passed on without a copy.
	Large = 64 << 10
	huge  = 64 << 20
)

// Inbox holds the bytes that have been read and not yet consumed. It grows with
// what arrives, not with what a header promises.
type Inbox struct {
	buf   []byte
	start int  // of the unconsumed bytes
	full  bool // the last read filled the buffer
}

// Bytes returns the unconsumed bytes. They move at the next call of Space.
func (b *Inbox) Bytes() []byte { return b.buf[b.start:] }

// Take consumes and returns n bytes.
func (b *Inbox) Take(n int) []byte {
	b.start += n
	return b.buf[b.start-n : b.start : b.start]
}

// Space returns room to read into. need is how long the unconsumed bytes are
// known to become, or 0.
func (b *Inbox) Space(need int) []byte {
	pending, size := b.Bytes(), cap(b.buf)
	switch {
	case size > Large && b.start > 0:
		b.move(max(Large, 2*len(pending)))
	case len(pending) == size:
		// Approach a known length in steps of eight that end exactly on it, so that
		// a huge value is held little more than once.
		next := need + minBuffer
		for next > 8*max(size, Large) {
			next = next/8 + 1
		}
		b.move(max(next, 2*size))
	case b.full && size < Large:
		b.move(min(4*size, Large))
	case b.start > 0:
		b.buf, b.start = b.buf[:copy(b.buf, pending)], 0
	}
	return b.buf[len(b.buf):cap(b.buf)]
}

// Commit adds n bytes that were read into Space.
func (b *Inbox) Commit(n int) {
	b.buf = b.buf[:len(b.buf)+n]
	b.full = len(b.buf) == cap(b.buf)
}

func (b *Inbox) move(size int) {
	if size > huge {
		runtime.GC() // the last huge buffer would otherwise stay beside this one
	}
	b.buf, b.start, b.full = append(make([]byte, 0, size), b.Bytes()...), 0, false
}

// shrink gives back the memory of an empty inbox.
func (b *Inbox) shrink() {
	if len(b.Bytes()) == 0 && cap(b.buf) > minBuffer {
		b.move(minBuffer)
	}
}
