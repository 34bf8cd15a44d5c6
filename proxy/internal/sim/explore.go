package sim

import (
	"fmt"
	"slices"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Program is a few clients with a few requests each, on the keys a and b, which start as "old".
type Program struct {
	Clients []ProgramClient
	// Cache is the proxies' settings under cache, each as "name: value".
	Cache []string
	// Ticks is how often two milliseconds may pass, and Cuts how many connections to Redis may be cut.
	Ticks, Cuts int
}

// ProgramClient is one client of a Program. Its texts are written like a template's, with no placeholders.
type ProgramClient struct {
	// Proxy is the one that it connects to, counted from 1. With 0 it connects to Redis itself.
	Proxy int
	// Before runs first, in just one order.
	Before string
	// Requests run in every order with those of the other clients.
	Requests string
}

// Explore runs the program in every order of its events: a client sends a pipeline, Redis reads one request,
// a proxy reads one frame, time passes, or a connection is cut. It returns how many orders it ran.
//
// The search is depth-first. A system cannot be copied, so each order starts a new one and replays its path
// from the beginning. Orders that differ only in events on different machines are run once: see skippable.
func (p Program) Explore(start Start) (orders int, err error) {
	var path searchPath
	for {
		run := newProgramRun(p, start)
		complete := path.follow(run)
		if complete {
			orders++
		}
		if run.checker.Violation != nil {
			return orders, p.explain(path, start)
		}
		more := path.advance()
		if !more {
			return orders, nil
		}
	}
}

// explain replays an order that fails, and returns its violation with its last events.
func (p Program) explain(path searchPath, start Start) error {
	run := newProgramRun(p, start)
	run.trace.start()
	path.follow(run)
	return fmt.Errorf("%w\n%s", run.checker.Violation, run.trace.last(60))
}

// event is one thing that may happen next.
type event struct {
	id eventID
	// machine is where it happens, or nil if it affects all machines.
	machine *world.Machine
	happen  func()
}

// eventID names an event, and is the same in each replay.
type eventID struct {
	kind  string
	index int
}

// isIndependentOf reports whether two events have the same outcome in either order.
func (e event) isIndependentOf(other event) bool {
	return e.machine != nil && other.machine != nil && e.machine != other.machine
}

// searchPath names one order, by the choice that it makes at each step.
type searchPath []choice

// choice says which event comes next, among those that could.
type choice struct {
	options int
	taken   int // the options before it have been explored
}

// follow runs one order: the path's choices, and then the first option of each further one, which it adds to
// the path. It returns false if it stopped early, because all that could follow had been run before.
func (path *searchPath) follow(run *programRun) (complete bool) {
	defer run.close()
	var skipped []eventID
	for depth := 0; run.checker.Violation == nil && !run.isOver(); depth++ {
		possible := run.awaitEvents()
		options := slices.DeleteFunc(slices.Clone(possible), func(e event) bool {
			return slices.Contains(skipped, e.id)
		})
		if len(options) == 0 {
			return false
		}
		if depth == len(*path) {
			*path = append(*path, choice{options: len(options)})
		}
		taken := (*path)[depth].taken
		for _, explored := range options[:taken] {
			skipped = append(skipped, explored.id)
		}
		skipped = skippable(possible, skipped, options[taken])
		run.apply(options[taken])
	}
	run.finish()
	return true
}

// skippable returns the events that need not be tried right after the chosen one. Those are the possible ones
// that have been explored ahead of it and are independent of it, since the other order of the two has the same
// outcome. In model checking this is known as a sleep set.
func skippable(possible []event, explored []eventID, chosen event) []eventID {
	var ids []eventID
	for _, e := range possible {
		if slices.Contains(explored, e.id) && e.isIndependentOf(chosen) {
			ids = append(ids, e.id)
		}
	}
	return ids
}

// advance changes the path to the start of the next order, and returns false if there is none.
func (path *searchPath) advance() bool {
	for len(*path) > 0 {
		last := &(*path)[len(*path)-1]
		if last.taken+1 < last.options {
			last.taken++
			return true
		}
		*path = (*path)[:len(*path)-1]
	}
	return false
}
