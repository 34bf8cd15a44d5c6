package world

// A machine's process can end, and can pass its sockets to another before it does.

import (
	"net"
	"slices"

	"github.com/nearside/nearside/internal/wire"
)

// Successor adds another process on the machine's host, which shares its partition.
func (m *Machine) Successor() *Machine {
	next := m.world.Machine(m.Name, m.Link)
	next.IP = m.IP
	next.Lag = m.Lag
	next.partitionedUntil = m.partitionedUntil
	return next
}

// Exit ends the process, from inside one of its callbacks. Its timers never fire, and
// its connections close behind what has been written to them.
func (m *Machine) Exit() {
	m.exited = true
	m.soon = m.soon[:0]
	for _, dialled := range m.world.conns {
		for _, c := range []*Conn{dialled, dialled.peer} {
			switch {
			case c.owner != m:
			case c.connected:
				c.Close()
			default:
				c.Abort()
			}
		}
	}
}

// Movable reports whether a driver could pass the socket to another process now.
func (c *Conn) Movable() bool {
	switch {
	case !c.connected || c.isClosed():
		return false
	case c.In().read > c.In().written():
		return false // its handler has been told of the end of the stream
	case c.out.unsent || c.Backlog() > 0:
		return false // the old process still has bytes to write
	}
	return true
}

// Detach takes the socket away from its handler, for whom the Conn is then closed. The peer notices nothing.
// The result is not read until it is adopted.
func (c *Conn) Detach() *Conn {
	moved := &Conn{
		ID:        c.ID,
		owner:     c.owner,
		peer:      c.peer,
		out:       c.out,
		dialled:   c.dialled,
		connected: true,
		paused:    true,
	}
	moved.peer.peer = moved
	moved.Out().from = moved
	moved.In().to = moved
	w := c.owner.world
	if c.dialled {
		w.conns[slices.Index(w.conns, c)] = moved
	}
	// The old handler may still use its Conn, so that is made to lead nowhere.
	nowhere := newPair(c.owner, c.ID)
	nowhere.out.end = net.ErrClosed
	c.out = nowhere.out
	c.peer = nowhere.peer
	c.state = closed
	return moved
}

// Adopt takes over a detached socket, from inside one of the machine's callbacks.
func (m *Machine) Adopt(c *Conn, accept wire.Acceptor) {
	c.owner = m
	if c.dialled {
		c.Out().dialler = m
		c.In().dialler = m
	}
	c.SetReading(true)
	c.handler = accept(c, wire.Peer{Trusted: true})
}
