package world

import (
	"net"
	"os"
	"syscall"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// Link describes the connections that a machine dials.
type Link struct {
	Delay, Jitter time.Duration // one way takes Delay, and up to Jitter more
	Pieces        float64       // the chance that a write is split at some byte, and again
	Window        int           // unread bytes past which a writer has a backlog; 0 is no limit
}

// Machine is one process, and its wire.Host.
type Machine struct {
	Name string
	Link Link
	// IP is the last byte of the address that those who dial it see.
	IP byte
	// Lag is how late a timer or a call of Soon may be.
	Lag time.Duration

	world    *World
	soon     []func()
	turning  bool // the calls of Soon are on the agenda
	written  []*Pipe
	urgent   []*Conn // those that it has dialled with Priority; some are closed
	exited   bool
	refusing bool          // by SetAccepting
	thaw     time.Duration // it is frozen until then
	rejoin   time.Duration // what it has dialled is cut off until then
}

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

// Do makes a call from outside as one of the machine's callbacks.
func (m *Machine) Do(f func()) {
	f()
	m.endCallback()
}

// Freeze stops the process for a time, though not its clock.
func (m *Machine) Freeze(d time.Duration) { m.thaw = max(m.thaw, m.world.now+d) }

// Partition silently holds up, for a time, the machine's dials and all that it has dialled.
func (m *Machine) Partition(d time.Duration) { m.rejoin = max(m.rejoin, m.world.now+d) }

// Now implements wire.Host.
func (m *Machine) Now() time.Duration { return m.world.now }

// SetAccepting implements wire.Host.
func (m *Machine) SetAccepting(on bool) { m.refusing = !on }

// Random implements wire.Host.
func (m *Machine) Random() uint64 { return m.world.Rand.Uint64() }

type timer struct {
	owner *Machine
	call  func()
}

func (t *timer) Stop()             { t.call = nil }
func (t *timer) machine() *Machine { return t.owner }

func (t *timer) happen(int) {
	if t.call != nil && !t.owner.exited {
		t.call()
	}
}

// After implements wire.Host.
func (m *Machine) After(d time.Duration, f func()) wire.Timer {
	t := &timer{m, f}
	m.world.agenda.push(m.world.now+max(d, 0)+m.world.Between(0, m.Lag), t, 0)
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

// happen makes the calls of Soon.
func (m *Machine) happen(int) {
	for next := 0; next < len(m.soon) && !m.exited; { // a call may add more
		next++
		m.soon[next-1]()
	}
	m.soon, m.turning = m.soon[:0], false
}

// endCallback sends what has been written, unless calls of Soon are to come first.
func (m *Machine) endCallback() {
	if len(m.soon) == 0 {
		for _, p := range m.written {
			p.send()
		}
		m.written = m.written[:0]
	} else if !m.turning {
		m.turning = true
		m.world.agenda.push(m.world.now+m.world.Between(0, m.Lag/8), m, 0)
	}
}

// Dial implements wire.Host. It takes one round trip.
func (m *Machine) Dial(to wire.Target, h wire.Handler) wire.Conn {
	w := m.world
	w.dials++
	c := newPair(m, w.dials)
	c.handler = h
	w.conns = append(w.conns, c)
	if to.Priority {
		m.prioritize(c)
	}
	fail := func(cause error) { c.fail(&net.OpError{Op: "dial", Net: to.Network, Err: cause}) }
	if to.Timeout > 0 {
		m.After(to.Timeout, func() {
			if !c.connected {
				fail(os.ErrDeadlineExceeded)
			}
		})
	}
	var knock func()
	knock = func() {
		l := w.listeners[to.Addr]
		switch {
		case c.aborted:
		case m.rejoin > w.now:
			m.After(m.rejoin-w.now, knock)
		case l.accept == nil || l.machine.refusing:
			fail(syscall.ECONNREFUSED)
		default:
			c.connect(l.machine)
			l.machine.Do(func() { c.peer.handler = l.accept(c.peer, wire.Peer{Trusted: true}) })
		}
	}
	w.agenda.push(w.now+c.out.delay()+c.peer.out.delay(), &timer{m, knock}, 0)
	return c
}
