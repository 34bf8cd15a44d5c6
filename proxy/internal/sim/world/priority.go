package world

// A connection that is dialled with wire.Target.Priority is read ahead of clients. That
// shows only when a machine has several things to handle at once, as after a freeze.
// What a hold, a stall or a partition keeps back is still on the network.

import "slices"

func (m *Machine) prioritize(c *Conn) {
	m.urgent = slices.DeleteFunc(slices.Clone(m.urgent), func(other *Conn) bool { return other.closed })
	m.urgent = append(m.urgent, c)
}

// readUrgent hands over all that has arrived on the connections with priority.
func (m *Machine) readUrgent() {
	for _, c := range m.urgent {
		p := c.In()
		if p.arrived == p.read || p.isStopped() {
			continue
		}
		p.handOver()
		p.handOver() // the end of a stream comes apart from its last bytes
	}
}

// HasPriority reports whether the connection was dialled so.
func (c *Conn) HasPriority() bool { return slices.Contains(c.owner.urgent, c) }
