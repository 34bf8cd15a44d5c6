package sim

// A proxy's process can be stopped and started again, or hand its clients to a new one.
// The steps are those of packages proxy and handover. Only the real proxy takes them.

import (
	"time"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

const (
	// shutdownTimeout is how long a process waits for its clients, in a stop or a hand-over.
	shutdownTimeout = 3 * time.Second
	// offerEvery is how often the old process looks for clients that can move.
	offerEvery = time.Millisecond
)

// process is one run of a proxy.
type process struct {
	Proxy
	machine *world.Machine
	exited  bool
}

// launch starts a process for a node, which does not yet take its clients.
func (st *stage) launch(n *node, machine *world.Machine) *process {
	p := &process{machine: machine}
	machine.Do(func() {
		p.Proxy = st.start(machine, st.config())
		if st.Sentinel {
			st.sentinels.watch(p, n)
		}
	})
	st.processes = append(st.processes, p)
	return p
}

// serve gives a process the node's new clients.
func (n *node) serve(p *process) {
	n.process = p
	p.machine.Listen(n.address, p.Accept)
}

// exit ends a process, from inside one of its callbacks.
func (st *stage) exit(p *process) {
	if p.exited {
		return
	}
	p.exited = true
	st.pastHits += p.Hits()
	p.Close()
	p.machine.Exit()
}

// shutDown lets a process's clients finish, ends it, and then calls done.
func (st *stage) shutDown(p *process, done func()) {
	exit := func() {
		st.note("a process of " + p.machine.Name + " exits")
		st.exit(p)
		done()
	}
	p.machine.After(shutdownTimeout, exit)
	p.Proxy.(hub).Drain(func() { p.machine.After(0, exit) })
}

// mayReplace reports whether a node runs the real proxy, and only one process of it.
func (n *node) mayReplace() bool {
	_, isReal := n.Proxy.(hub)
	return isReal && !n.changing
}

// stop stops a node's process, and starts another so long after it has exited.
func (st *stage) stop(n *node, gap time.Duration) {
	if !n.mayReplace() {
		return
	}
	n.changing = true
	old := n.process
	old.machine.After(0, func() {
		old.machine.Listen(n.address, nil)
		st.shutDown(old, func() {
			machine := old.machine.Successor()
			machine.After(gap, func() {
				n.judge.EndReplacement()
				n.serve(st.launch(n, machine))
				n.changing = false
			})
		})
	})
}

// handover is an upgrade that is under way.
type handover struct {
	*stage
	node     *node
	from, to *process
	nodeKeys []string
	deadline time.Duration
}

// upgrade starts a new process, which takes over from the node's after so long.
func (st *stage) upgrade(n *node, warmUp time.Duration) {
	if !n.mayReplace() {
		return
	}
	n.changing = true
	h := &handover{stage: st, node: n, from: n.process, to: st.launch(n, n.machine.Successor())}
	h.to.machine.After(warmUp, func() {
		h.heir().Pause(true)
		h.nodeKeys = h.heir().NodeKeys()
		h.from.machine.After(0, h.begin)
	})
}

func (h *handover) giver() hub { return h.from.Proxy.(hub) }
func (h *handover) heir() hub  { return h.to.Proxy.(hub) }

func (h *handover) begin() {
	h.note(h.from.machine.Name + " begins to hand its clients over")
	h.giver().Pause(true)
	h.node.judge.BeginReplacement()
	h.node.serve(h.to)
	h.deadline = h.world.Now() + shutdownTimeout
	h.offer()
}

// departure is a client on its way to the new process.
type departure struct {
	state   clientstate.Client
	sockets []*world.Conn // its own, and then its tether's if it has one
}

// offer sends the clients that can move, until none is left.
func (h *handover) offer() {
	var departures []departure
	take := func(state clientstate.Client, conns ...wire.Conn) bool {
		for _, c := range conns {
			if !c.(*world.Conn).Movable() {
				return false
			}
		}
		d := departure{state: state}
		for _, c := range conns {
			d.sockets = append(d.sockets, c.(*world.Conn).Detach())
		}
		departures = append(departures, d)
		return true
	}
	old := h.giver()
	old.ExportWithConnections(h.nodeKeys, func(client, redis wire.Conn, state clientstate.Client) bool { return take(state, client, redis) })
	left := old.Export(func(client wire.Conn, state clientstate.Client) bool { return take(state, client) })
	h.to.machine.Do(func() { h.adopt(departures) })
	if left > 0 && h.world.Now() < h.deadline {
		h.from.machine.After(offerEvery, h.offer)
		return
	}
	old.Resume()
	h.shutDown(h.from, func() {
		h.to.machine.After(0, func() {
			h.heir().Pause(false)
			h.node.judge.EndReplacement()
			h.node.changing = false
		})
	})
}

func (h *handover) adopt(departures []departure) {
	heir := h.heir()
	heir.SkipIDs(h.giver().LastID())
	if h.giver().InOutage() {
		heir.InheritOutage()
	}
	for _, d := range departures {
		if d.state.Tether == nil {
			h.to.machine.Adopt(d.sockets[0], heir.Import(d.state))
			continue
		}
		arrival := heir.ImportWithConnection(d.state)
		h.to.machine.Adopt(d.sockets[0], arrival.Client)
		h.to.machine.Adopt(d.sockets[1], arrival.Redis)
		arrival.Finish()
	}
}
