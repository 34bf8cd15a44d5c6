package redisconn

import (
	"iter"
	"slices"
	"time"
)

// searchDepth is how many of a pool's newest connections are looked at. A burst may leave thousands, and
// to search them all for each borrower would take quadratic time.
const searchDepth = 64

// Poolable is a *Conn, or a type that embeds one.
type Poolable interface {
	comparable
	Close()
}

// Pool has idle connections, in the order in which they were put back. It neither dials nor sends
// anything. Its owner removes a connection that closes while it is pooled. The zero Pool is empty.
type Pool[C Poolable] struct {
	idle []pooled[C] // oldest first
}

type pooled[C Poolable] struct {
	conn  C
	since time.Duration // when it was put back
}

// Len returns the number of connections.
func (p *Pool[C]) Len() int { return len(p.idle) }

// firstRecent returns the position of the oldest connection within searchDepth.
func (p *Pool[C]) firstRecent() int { return max(0, len(p.idle)-searchDepth) }

// Recent yields the connections within searchDepth, oldest first, with their positions. The pool must not
// change meanwhile.
func (p *Pool[C]) Recent() iter.Seq2[int, C] {
	return func(yield func(int, C) bool) {
		for i := p.firstRecent(); i < len(p.idle); i++ {
			if !yield(i, p.idle[i].conn) {
				return
			}
		}
	}
}

// Has reports whether any recent connection matches.
func (p *Pool[C]) Has(matches func(C) bool) bool {
	return slices.ContainsFunc(p.idle[p.firstRecent():], func(entry pooled[C]) bool { return matches(entry.conn) })
}

// Put adds a connection.
func (p *Pool[C]) Put(conn C, now time.Duration) {
	p.idle = append(p.idle, pooled[C]{conn: conn, since: now})
}

// TakeNewest removes and returns the newest recent connection that matches, or nil. Taking the newest
// lets those that a burst has left over grow old, so that CloseUnused finds them.
func (p *Pool[C]) TakeNewest(matches func(C) bool) (conn C) {
	for i := len(p.idle) - 1; i >= p.firstRecent(); i-- {
		if matches(p.idle[i].conn) {
			return p.takeAt(i)
		}
	}
	return conn
}

// TakeOldest removes and returns the oldest connection, or nil.
func (p *Pool[C]) TakeOldest() (conn C) {
	if len(p.idle) == 0 {
		return conn
	}
	return p.takeAt(0)
}

func (p *Pool[C]) takeAt(i int) C {
	conn := p.idle[i].conn
	p.idle = slices.Delete(p.idle, i, i+1)
	return conn
}

// Remove takes a connection out of the pool, if it is there.
func (p *Pool[C]) Remove(conn C) {
	p.idle = slices.DeleteFunc(p.idle, func(entry pooled[C]) bool { return entry.conn == conn })
}

// CloseAll closes every connection.
func (p *Pool[C]) CloseAll() {
	for len(p.idle) > 0 {
		p.takeAt(0).Close()
	}
}

// CloseUnused closes the connections that were put back before a moment, but keeps so many in any case.
func (p *Pool[C]) CloseUnused(before time.Duration, keep int) {
	for len(p.idle) > keep && p.idle[0].since < before {
		p.takeAt(0).Close()
	}
}
