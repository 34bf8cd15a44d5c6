package netio

import (
	"sync"

	"github.com/nearside/nearside/internal/wire"
)

const (
	// chunkSize is how many bytes of small writes are gathered in one chunk.
	chunkSize = 64 << 10
	// worthOwnSend is the size below which bytes are cheaper to copy than to send on their own.
	worthOwnSend = 16 << 10
	// largestPooled is the most memory, in bytes, that a chunk may take back to the pool.
	largestPooled = 4 * chunkSize
)

// chunk is a run of queued bytes. Chunks are pooled, so an empty queue has none.
type chunk struct {
	next   *chunk
	bytes  []byte
	given  bool        // the bytes came from Conn.Give, so they must not be appended to or reused
	buffer wire.Buffer // has the given bytes
}

var (
	chunkPool = sync.Pool{New: func() any { return new(chunk) }}
	givenPool = sync.Pool{New: func() any { return &chunk{given: true} }}
)

// newChunk returns an empty chunk.
func newChunk() *chunk { return chunkPool.Get().(*chunk) }

// newGivenChunk returns a chunk for bytes that lie in a buffer, which it shares.
func newGivenChunk(p []byte, in *wire.Buffer) *chunk {
	c := givenPool.Get().(*chunk)
	c.bytes = p
	c.buffer.Share(in)
	return c
}

// recycle gives up a chunk that nothing refers to any more.
func (c *chunk) recycle() {
	c.next = nil
	switch {
	case c.given:
		c.bytes = nil
		c.buffer.Release()
		givenPool.Put(c)
	case cap(c.bytes) <= largestPooled:
		c.bytes = c.bytes[:0]
		chunkPool.Put(c)
	}
}

// queue is bytes in order. The zero value is empty. It is not safe for concurrent use.
type queue struct {
	head, tail *chunk
	taken      int // how many of head's bytes have left
	size       int // how many bytes have not
}

// write adds a copy of p, which must not be empty.
func (q *queue) write(p []byte) {
	if q.tail == nil || q.tail.given || len(q.tail.bytes)+len(p) > chunkSize {
		q.push(newChunk())
	}
	q.tail.bytes = append(q.tail.bytes, p...)
	q.size += len(p)
}

// push adds a chunk, and takes it over.
func (q *queue) push(c *chunk) {
	if q.tail == nil {
		q.head = c
	} else {
		q.tail.next = c
	}
	q.tail = c
	q.size += len(c.bytes)
}

// absorbAll takes over a list of chunks. If the first is a small copy, it joins the tail, so that the
// two share a system call.
func (q *queue) absorbAll(list *chunk) {
	next := list
	if next != nil && q.tail != nil && !next.given && len(next.bytes) < worthOwnSend {
		first := next
		next = first.next
		q.write(first.bytes)
		first.recycle()
	}
	for ; next != nil; next = next.next {
		q.push(next)
	}
}

// front returns the first bytes. They stay valid until take, whatever is added or dropped.
func (q *queue) front() []byte {
	if q.head == nil {
		return nil
	}
	return q.head.bytes[q.taken:]
}

// take removes the first n bytes. It does nothing if drop has come since they were looked at.
func (q *queue) take(n int) {
	if q.head == nil {
		return
	}
	q.size -= n
	q.taken += n
	for q.head != nil && q.taken >= len(q.head.bytes) {
		sent := q.head
		q.head = sent.next
		q.taken -= len(sent.bytes)
		sent.recycle()
	}
	if q.head == nil {
		q.tail = nil
	}
}

// drop empties the queue. It recycles nothing, since the front may be in use.
func (q *queue) drop() { *q = queue{} }
