package sim

import (
	"time"

	"github.com/nearside/nearside/proxy/internal/sim/world"
	"github.com/nearside/nearside/upstream/discovery"
)

// shutdownTimeout is how long a process waits for its clients, in a stop or a hand-over.
const shutdownTimeout = 3 * time.Second

// instance is one deployed proxy: an address, and the processes that serve it one after another. A process can
// be stopped and started again, or can hand its clients to a new one. The steps are those of packages proxy
// and handover, and only the real proxy takes them.
type instance struct {
	endpoint
	*process // the one that takes new clients

	processes []*process // all that there have been
	replacing bool       // a stop or an upgrade is under way

	setup     setup
	start     Start
	world     *world.World
	trace     *trace
	sentinels *sentinelGroup
}

// process is one run of a proxy's program.
type process struct {
	Proxy
	machine   *world.Machine
	exited    bool
	finalHits int // set when it exits, since a closed Proxy cannot be asked
}

// exit ends the process, from inside one of its callbacks.
func (p *process) exit() {
	if p.exited {
		return
	}
	p.exited = true
	p.finalHits = p.Hits()
	p.Close()
	p.machine.Exit()
}

// real returns the process's Proxy, which must be the real one.
func (p *process) real() realProxy { return p.Proxy.(realProxy) }

// launch starts a process, which does not yet take clients.
func (in *instance) launch(machine *world.Machine) *process {
	p := &process{machine: machine}
	machine.Do(func() {
		p.Proxy = in.start(machine, in.setup.config())
		if in.setup.Sentinel {
			in.followSentinels(p)
		}
	})
	in.processes = append(in.processes, p)
	return p
}

// serve gives a process the new clients.
func (in *instance) serve(p *process) {
	in.process = p
	p.machine.Listen(in.address, p.Accept)
}

// followSentinels has a process poll the sentinels from now on. It is called in one of that process's
// callbacks.
func (in *instance) followSentinels(p *process) {
	var follower discovery.Ranker
	var followed string
	var poll func()
	poll = func() {
		address := follower.Choose(in.sentinels.opinions(), sentinelCount)
		if address != followed {
			followed = address
			in.trace.note(p.machine.Name + " follows " + address)
			p.Follow(address)
		}
		// During a replacement, the other process may not have asked yet.
		if in.sentinels.majorityIsRight() && !in.replacing {
			in.checker.LearnedOfFailover()
		}
		p.machine.After(in.world.Between(0, sentinelPoll), poll)
	}
	poll()
}

// mayReplace reports whether the instance runs the real proxy, and only one process of it.
func (in *instance) mayReplace() bool {
	_, isReal := in.Proxy.(realProxy)
	return isReal && !in.replacing
}

// endReplacement notes that the old process has gone, and that the new one serves alone.
func (in *instance) endReplacement() {
	in.checker.EndReplacement()
	in.replacing = false
}

// restart stops the process, and starts another when a gap has passed since its exit.
func (in *instance) restart(gap time.Duration) {
	if !in.mayReplace() {
		return
	}
	in.replacing = true
	old := in.process
	old.machine.After(0, func() {
		old.machine.Listen(in.address, nil)
		in.shutDown(old, func() {
			machine := old.machine.Successor()
			machine.After(gap, func() {
				in.serve(in.launch(machine))
				in.endReplacement()
			})
		})
	})
}

// upgrade starts a new process, which takes the clients over when it has had time to warm up.
func (in *instance) upgrade(warmUp time.Duration) {
	if !in.mayReplace() {
		return
	}
	in.replacing = true
	h := &handover{instance: in, from: in.process, to: in.launch(in.machine.Successor())}
	h.to.machine.After(warmUp, h.announce)
}

// shutDown lets a process's clients finish, ends it, and then calls done.
func (in *instance) shutDown(p *process, done func()) {
	// This runs only once, since no timer fires after the exit.
	exit := func() {
		in.trace.note("a process of " + p.machine.Name + " exits")
		p.exit()
		done()
	}
	p.machine.After(shutdownTimeout, exit)
	p.real().Drain(func() { p.machine.After(0, exit) })
}

// totalHits adds up the hits of all of its processes.
func (in *instance) totalHits() int {
	total := 0
	for _, p := range in.processes {
		if p.exited {
			total += p.finalHits
		} else {
			total += p.Hits()
		}
	}
	return total
}

func (in *instance) close() {
	for _, p := range in.processes {
		p.machine.Do(p.exit)
	}
}
