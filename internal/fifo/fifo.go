// Package fifo is a queue that allocates nothing once it has grown. Its items lie in one slice, so
// they can be read in place. Bounding its length is left to its owner, and it is not safe for concurrent use.
package fifo

// Queue is first in, first out. The zero Queue is empty.
type Queue[T any] struct {
	items []T // those ahead of head have been removed, and are zero so that they keep nothing alive
	head  int // where the oldest item is
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// All returns the items, oldest first. They move at the next Push.
func (q *Queue[T]) All() []T { return q.items[q.head:] }

// At returns an item, counting from the oldest. It moves at the next Push.
func (q *Queue[T]) At(i int) *T { return &q.items[q.head+i] }

// Push adds an item.
func (q *Queue[T]) Push(item T) {
	// A full slice that is mostly removed items is reused rather than grown.
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		n := copy(q.items, q.All())
		clear(q.items[n:])
		q.items = q.items[:n]
		q.head = 0
	}
	q.items = append(q.items, item)
}

// Pop removes and returns the oldest item.
func (q *Queue[T]) Pop() T {
	item := q.items[q.head]
	q.Drop()
	return item
}

// Drop removes the oldest item.
func (q *Queue[T]) Drop() {
	var none T
	q.items[q.head] = none
	q.head++
	if q.head == len(q.items) {
		q.items = q.items[:0]
		q.head = 0
	}
}
