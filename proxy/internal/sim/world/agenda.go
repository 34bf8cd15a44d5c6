package world

import "time"

// happening is something that is due on a machine. The number is its own to interpret.
type happening interface {
	machine() *Machine
	happen(n int)
}

type event struct {
	at    time.Duration
	order uint64 // of scheduling, which breaks ties
	what  happening
	n     int
}

func (e *event) before(f *event) bool { return e.at < f.at || (e.at == f.at && e.order < f.order) }

// agenda is a binary heap of events. container/heap would allocate for each.
type agenda struct {
	events []event
	pushed uint64
}

func (a *agenda) due(by time.Duration) bool { return len(a.events) > 0 && a.events[0].at <= by }

func (a *agenda) push(at time.Duration, what happening, n int) {
	a.pushed++
	e := event{at, a.pushed, what, n}
	a.events = append(a.events, e)
	i := len(a.events) - 1
	for ; i > 0 && e.before(&a.events[(i-1)/2]); i = (i - 1) / 2 {
		a.events[i] = a.events[(i-1)/2]
	}
	a.events[i] = e
}

func (a *agenda) pop() event {
	n := len(a.events) - 1
	first, last := a.events[0], a.events[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && a.events[child+1].before(&a.events[child]) {
			child++
		}
		if last.before(&a.events[child]) {
			break
		}
		a.events[i], i = a.events[child], child
	}
	a.events[i] = last
	a.events = a.events[:n]
	return first
}
