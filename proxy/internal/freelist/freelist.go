// Package freelist keeps objects for their next use, so that a forwarded command allocates
// nothing. Unlike sync.Pool, a list survives garbage collections and takes no lock.
package freelist

const (
	// maxItems bounds a list.
	maxItems = 2048
	// MaxBytes is the most that an object's buffers may hold if it is to be kept.
	MaxBytes = 4 << 10
)

// List is the objects that are not in use. The zero List is empty.
type List[T any] struct {
	items []*T
}

// Get returns the object that was put last, as it was put, or else a zero one.
func (l *List[T]) Get() *T {
	if len(l.items) == 0 {
		return new(T)
	}
	last := len(l.items) - 1
	item := l.items[last]
	l.items = l.items[:last]
	return item
}

// Put keeps an object, if there is room.
func (l *List[T]) Put(item *T) {
	if len(l.items) < maxItems {
		l.items = append(l.items, item)
	}
}
