package netio

import (
	"sync"
	"sync/atomic"
)

const (
	chunkSize = 64 << 10 // small writes are gathered up to this many bytes
	worthGift = 16 << 10 // fewer bytes are cheaper to copy than to send on their own
)

// chunk is a run of queued bytes. Chunks are pooled, so an empty queue holds none.
type chunk struct {
	next  *chunk
	bytes []byte
	given bool // the bytes are not ours to append to or reuse
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func newChunk() *chunk { return chunks.Get().(*chunk) }

func (k *chunk) recycle() {
	if !k.given && cap(k.bytes) <= 4*chunkSize {
		k.next, k.bytes = nil, k.bytes[:0]
		chunks.Put(k)
	}
}

// queue is bytes in order. Its owner locks it, except to read size.
type queue struct {
	head, tail *chunk
	taken      int // of head
	size       atomic.Int64
}

func (q *queue) write(p []byte) {
	if q.tail == nil || q.tail.given || len(q.tail.bytes)+len(p) > chunkSize {
		q.push(newChunk())
	}
	q.tail.bytes = append(q.tail.bytes, p...)
	q.size.Add(int64(len(p)))
}

// absorb takes over k. A few bytes join the tail, so that they share its system call.
func (q *queue) absorb(k *chunk) {
	switch {
	case len(k.bytes) == 0:
	case q.tail != nil && len(k.bytes) < worthGift:
		q.write(k.bytes)
	default:
		q.push(k)
		return
	}
	k.recycle()
}

func (q *queue) push(k *chunk) {
	if q.tail == nil {
		q.head = k
	} else {
		q.tail.next = k
	}
	q.tail = k
	q.size.Add(int64(len(k.bytes)))
}

// front returns the first bytes, which stay valid without the lock until take.
func (q *queue) front() []byte {
	if q.head == nil {
		return nil
	}
	return q.head.bytes[q.taken:]
}

// take removes n bytes of what front returned, unless drop has come between.
func (q *queue) take(n int) {
	k := q.head
	if k == nil {
		return
	}
	q.size.Add(-int64(n))
	if q.taken += n; q.taken == len(k.bytes) {
		if q.head, q.taken = k.next, 0; q.head == nil {
			q.tail = nil
		}
		k.recycle()
	}
}

// drop empties the queue. It recycles nothing, since the front may be in use.
func (q *queue) drop() {
	q.head, q.tail, q.taken = nil, nil, 0
	q.size.Store(0)
}
