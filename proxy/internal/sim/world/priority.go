package world

// A connection that is dialled with wire.Target.Priority is read ahead of clients. That matters only when a
// machine has several things to handle at once, as after a freeze. Bytes that a hold, a stall or a partition
// keeps back count as still on the network, so priority does not bring them forward.

import "slices"

// prioritize adds a connection to those with priority. It makes a new slice, since readPriority may be
// ranging over the old one.
func (m *Machine) prioritize(c *Conn) {
	m.priority = slices.DeleteFunc(slices.Clone(m.priority), (*Conn).isClosed)
	m.priority = append(m.priority, c)
}

// readPriority delivers all that has arrived on the connections with priority.
func (m *Machine) readPriority() {
	for _, conn := range m.priority {
		pipe := conn.In()
		if pipe.arrived == pipe.read || pipe.stoppedFor() > 0 {
			continue
		}
		pipe.deliver()
		pipe.deliver() // the end of a stream is delivered apart from its last bytes
	}
}

// HasPriority reports whether the connection was dialled with wire.Target.Priority.
func (c *Conn) HasPriority() bool { return slices.Contains(c.owner.priority, c) }
