package sim

// A worker spreads one piece of work over several connections, as a pool does. No session
// then sees both the reply that decides and the read that depends on it.

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/check"
)

// A chore is a habit whose every pipeline starts with the name of a connection. Connections
// a and b are in database 0, and c may be in another. Each has any user. Beside an author's
// words there are these:
//
//   - the number that was last read, plus one
//     L        the TTL of a lock
//     granted  the chore ends here if the last reply was null
//     counted  a counter has been raised
//     listen   wait for a message, or for a while
var (
	choreGreetings = habits([]habit{
		{text: "a AUTH U pw | b AUTH U pw | c AUTH U pw; SELECT D"},
		{text: "a HELLO 3 AUTH U pw | b AUTH U pw | c HELLO 3 AUTH U pw; SELECT D"},
	})
	chores = habits([]habit{
		{text: "a WATCH watched | b GET watched | a MULTI; SET watched +; EXEC | a granted | a counted watched", weight: 6, needs: transactions},
		{text: "a SET mutex V NX PX L | a granted | b GET guarded | b SET guarded + | b counted guarded | a DEL mutex X", weight: 6},
		{text: "b GET watched; GET guarded; GET K", weight: 12},
		{text: "a SET K V | c SET flag V", weight: 2},
		{text: "c GET flag | a GET K; GET K", weight: 8},
		{text: "c GET K | b GET K | c GET K", weight: 4},
		{text: "a SET K V NX | b GET K; GET K", weight: 2},
		{text: "a INCRBY K N | b GET K; GET K", weight: 1}, // which mostly fails
		{text: "c INFO server | b GET K | c PING | b GET K", weight: 1},
		{text: "a SET K V | b RPUSH jobs V", weight: 2, needs: queues},
		{text: "a BLPOP jobs 0.005 | b GET K; GET K", weight: 2, needs: queues},
		{text: "c LPOP jobs | b GET K; GET K", weight: 1, needs: queues},
		{text: "a SET K V | b PUBLISH news V", weight: 4, needs: messages},
		{text: "c SUBSCRIBE news | a GET K | c listen | a GET K; GET K | c UNSUBSCRIBE news", weight: 1, needs: messages},
	})
	// counters are the keys that chores raise by reading them and then writing them.
	counters = []string{"watched", "guarded"}
)

const longestListen = 10 * time.Millisecond

// worker does one chore after another. If it loses a connection, it starts over with new ones.
type worker struct {
	author
	entrance *entrance
	pool     []*client // a, b and c; nil between connections

	steps    [][][]string // what is left of the chore
	awaiting *client      // whose replies, or whose message, the next step waits for
	turn     int          // counts the waits, so that the timer of an earlier one does nothing
	refused  bool         // the last reply was null
	number   int          // the last that GET has read
}

func (w *workload) hireWorker(e *entrance) {
	x := &worker{author: author{workload: w}, entrance: e}
	x.pause(w.world.Between(time.Microsecond, w.think))
	w.workers = append(w.workers, x)
}

// pause takes the next step after a time, in place of whatever it was waiting for.
func (x *worker) pause(d time.Duration) {
	x.turn++
	turn := x.turn
	x.entrance.clients.After(d, func() {
		if x.turn == turn {
			x.next()
		}
	})
}

func (x *worker) connect() {
	pool := make([]*client, 3)
	for i := range pool {
		pool[i] = x.dial(x.entrance, func(frame resp.Reply) { x.heard(pool[i], frame) })
	}
	x.pool = pool
	x.steps = pick(x.stage, choreGreetings).steps
}

func (x *worker) disconnect() {
	pool := x.pool
	x.pool = nil
	x.steps = nil
	x.awaiting = nil
	for _, c := range pool {
		c.close()
	}
	x.pause(x.world.Between(0, x.think) + time.Millisecond)
}

func (x *worker) heard(c *client, frame resp.Reply) {
	switch {
	case !slices.Contains(x.pool, c):
	case frame == nil:
		x.disconnect()
	case c != x.awaiting, c.Waiting() > 0:
	default:
		x.refused = frame.IsNull()
		digits, _, _ := bytes.Cut(frame.Text(), []byte(":"))
		x.number, _ = strconv.Atoi(string(digits)) // a counter that is absent stands at 0
		x.awaiting = nil
		x.rest()
	}
}

// rest pauses for a moment within a chore, and for longer after one.
func (x *worker) rest() {
	if len(x.steps) > 0 {
		x.pause(time.Microsecond)
		return
	}
	x.pause(x.world.Between(time.Microsecond, x.think))
}

// next takes steps until one has to wait.
func (x *worker) next() {
	x.awaiting = nil
	switch {
	case x.stopped && len(x.steps) == 0:
		return
	case x.pool == nil:
		x.connect()
	case len(x.steps) == 0:
		x.steps = pick(x.stage, x.chores).steps
	}
	for len(x.steps) > 0 && x.awaiting == nil {
		pipeline := x.steps[0]
		x.steps = x.steps[1:]
		x.take(pipeline)
	}
	if x.awaiting == nil {
		x.rest()
	}
}

func (x *worker) take(pipeline [][]string) {
	c := x.pool[pipeline[0][0][0]-'a']
	first := pipeline[0][1:]
	switch first[0] {
	case "granted":
		if x.refused {
			x.steps = nil
		}
	case "counted":
		x.raised[first[1]]++
	case "listen":
		x.awaiting = c
		x.pause(longestListen)
	default:
		x.send(c, x.fillChore(first))
		for _, words := range pipeline[1:] {
			x.send(c, x.fillChore(words))
		}
		if c.Waiting() > 0 {
			x.awaiting = c
		}
	}
}

func (x *worker) fillChore(words []string) []string {
	last := len(words) - 1
	switch {
	case words[last] == "+":
		return slices.Concat(words[:last], []string{strconv.Itoa(x.number+1) + ":" + x.unique()})
	case words[last] != "L":
		return words
	case x.scenario.losesNoUpdate():
		return slices.Concat(words[:last], []string{"3600000"})
	}
	return slices.Concat(words[:last], []string{"50"}) // since its holder may be cut off
}

// losesNoUpdate reports whether each raise of a counter has to stay in Redis: no fault or
// habit takes data or replies away, and the settings keep all of promise 4.
func (sc *Scenario) losesNoUpdate() bool {
	cache := sc.config().Cache
	switch {
	case !sc.hasOnly(harmless), sc.Features&(flushes|swaps|grants) != 0:
		return false
	case cache.Consistency == config.Timed, cache.Order == config.OrderNone:
		return false
	}
	return cache.Order == config.OrderAll || !sc.Cluster
}

// checkCounters compares the counters in Redis with the raises that were acknowledged.
// Unlike the checker, it needs no idea of what a reply shows.
func (w *workload) checkCounters() {
	for _, key := range counters {
		value := w.peek(key)
		digits, _, _ := strings.Cut(value, ":")
		stands, _ := strconv.Atoi(digits)
		if stands != w.raised[key] {
			w.truth.Fail(check.NoUpdateLost, "%s was raised %d times, and stands at %d", key, w.raised[key], stands)
		}
	}
}
