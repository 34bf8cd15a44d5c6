// Package waitlist keeps those who wait for one event of a state machine, such as the end of a probe.
//
// It guarantees that each waiter is handed out once, in the order of arrival, and that one who is
// added while the others are being told waits for the next event. Calling the waiters, and any
// timeout, is left to the owner of the list. A List is not safe for concurrent use.
package waitlist

import "slices"

// List holds waiters, which are usually functions. The zero List is empty.
type List[W any] struct {
	waiters []W
}

// Add puts a waiter at the end of the list.
func (l *List[W]) Add(waiter W) { l.waiters = append(l.waiters, waiter) }

// Len returns the number of waiters.
func (l *List[W]) Len() int { return len(l.waiters) }

// Empty reports whether nobody waits.
func (l *List[W]) Empty() bool { return len(l.waiters) == 0 }

// Take empties the list, and returns the waiters for the caller to tell.
func (l *List[W]) Take() []W {
	waiters := l.waiters
	l.waiters = nil
	return waiters
}

// TakeFirst is Take for at most so many of the waiters, those who have waited longest.
func (l *List[W]) TakeFirst(most int) []W {
	most = min(most, len(l.waiters))
	first := slices.Clone(l.waiters[:most])
	clear(l.waiters[:most])
	l.waiters = l.waiters[most:]
	return first
}

// Remove takes out the waiters that match, who have given up.
func (l *List[W]) Remove(matches func(W) bool) { l.waiters = slices.DeleteFunc(l.waiters, matches) }
