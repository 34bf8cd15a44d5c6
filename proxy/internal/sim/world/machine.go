package world

import (
	"net"
	"os"
	"syscall"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// Link describes the connections that a machine dials, in both of their directions.
type Link struct {
	// Delay is the least time that one way takes, and Jitter the most that is added to it.
	Delay, Jitter time.Duration
	// SplitChance is the chance that a write arrives in two pieces. The second may be split again.
	SplitChance float64
	// Window is how many bytes may be unread before the writer has a backlog. Zero is no limit.
	Window int
}

// Machine is one process, and its wire.Host. It runs one callback at a time. As with a real driver, what a
// callback writes is sent only when that callback and the calls of Soon behind it have ended.
type Machine struct {
	Name string
	Link Link
	// IP is the last byte of the address that those who dial it see.
	IP byte
	// Lag is how late a timer may be. A call of Soon may be an eighth of that late.
	Lag time.Duration

	world      *World
	soon       []func() // the calls that Soon has been asked for, oldest first
	soonQueued bool     // the world has an event that will make those calls
	unsent     []*Pipe  // those that have been written to since they last sent
	priority   []*Conn  // those that it dialled with wire.Target.Priority; some may be closed
	exited     bool
	refusing   bool // SetAccepting has turned new connections off

	frozenUntil      time.Duration
	partitionedUntil time.Duration // nothing passes on the connections that it has dialled
}

// listener is the owner of an address.
type listener struct {
	machine *Machine
	accept  wire.Acceptor
}

// Machine adds a machine.
func (w *World) Machine(name string, link Link) *Machine {
	return &Machine{Name: name, Link: link, world: w}
}

// Listen takes over an address. Connections to its previous owner stay open. With a
// nil acceptor, dials are refused.
func (m *Machine) Listen(address string, accept wire.Acceptor) {
	m.world.listeners[address] = listener{m, accept}
}

// Do runs f at once, as one of the machine's callbacks. It is how a test acts on a machine from outside.
func (m *Machine) Do(f func()) {
	f()
	m.endCallback()
}

// Freeze stops the process for a time, though not its clock.
func (m *Machine) Freeze(d time.Duration) { m.frozenUntil = max(m.frozenUntil, m.world.now+d) }

// Partition silently holds up, for a time, the machine's dials and all that it has dialled.
func (m *Machine) Partition(d time.Duration) {
	m.partitionedUntil = max(m.partitionedUntil, m.world.now+d)
}

// Now implements wire.Host.
func (m *Machine) Now() time.Duration { return m.world.now }

// SetAccepting implements wire.Host.
func (m *Machine) SetAccepting(on bool) { m.refusing = !on }

// Random implements wire.Host.
func (m *Machine) Random() uint64 { return m.world.Rand.Uint64() }

// timer is a wire.Timer. Its event stays in the queue when it is stopped, and then does nothing.
type timer struct {
	owner *Machine
	call  func() // nil once it is stopped
}

func (t *timer) Stop()             { t.call = nil }
func (t *timer) machine() *Machine { return t.owner }

func (t *timer) handle(int) {
	if t.call != nil && !t.owner.exited {
		t.call()
	}
}

// After implements wire.Host.
func (m *Machine) After(d time.Duration, f func()) wire.Timer {
	t := &timer{m, f}
	m.world.queue.push(m.world.now+max(d, 0)+m.world.Between(0, m.Lag), t, 0)
	return t
}

// maxSoon is far more calls of Soon than one turn needs.
const maxSoon = 100_000

// Soon implements wire.Host. It panics if the calls never end, so that the stack shows why.
func (m *Machine) Soon(f func()) {
	if len(m.soon) == maxSoon {
		panic(m.Name + " spins: its calls of Soon never end")
	}
	m.soon = append(m.soon, f)
}

func (m *Machine) machine() *Machine { return m }

// handle makes the calls of Soon. It goes by index, since a call may add more or exit.
func (m *Machine) handle(int) {
	for i := 0; i < len(m.soon) && !m.exited; i++ {
		m.soon[i]()
	}
	m.soon = m.soon[:0]
	m.soonQueued = false
}

// endCallback sends what has been written, unless calls of Soon are to come first.
func (m *Machine) endCallback() {
	switch {
	case len(m.soon) == 0:
		for _, pipe := range m.unsent {
			pipe.send()
		}
		m.unsent = m.unsent[:0]
	case !m.soonQueued:
		m.soonQueued = true
		m.world.queue.push(m.world.now+m.world.Between(0, m.Lag/8), m, 0)
	}
}

// Dial implements wire.Host. It takes one round trip.
func (m *Machine) Dial(to wire.Target, handler wire.Handler) wire.Conn {
	w := m.world
	w.dials++
	conn := newPair(m, w.dials)
	conn.handler = handler
	w.conns = append(w.conns, conn)
	if to.Priority {
		m.prioritize(conn)
	}
	if to.Timeout > 0 {
		m.After(to.Timeout, func() {
			if !conn.connected {
				conn.fail(dialError(to, os.ErrDeadlineExceeded))
			}
		})
	}
	roundTrip := conn.Out().delay() + conn.In().delay()
	w.queue.push(w.now+roundTrip, &timer{m, func() { m.finishDial(conn, to) }}, 0)
	return conn
}

// finishDial connects to whoever listens at the target by now, or fails. It waits out a partition.
func (m *Machine) finishDial(conn *Conn, to wire.Target) {
	w := m.world
	l := w.listeners[to.Addr]
	switch {
	case conn.state == aborted:
		// The dial has timed out, or its handler has given up.
	case m.partitionedUntil > w.now:
		m.After(m.partitionedUntil-w.now, func() { m.finishDial(conn, to) })
	case l.accept == nil || l.machine.refusing:
		conn.fail(dialError(to, syscall.ECONNREFUSED))
	default:
		conn.connect(l.machine)
		l.machine.Do(func() { conn.peer.handler = l.accept(conn.peer, wire.Peer{Trusted: true}) })
	}
}

func dialError(to wire.Target, cause error) error {
	return &net.OpError{Op: "dial", Net: to.Network, Err: cause}
}
