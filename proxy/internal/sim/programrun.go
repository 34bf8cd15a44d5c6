package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// programRun is one run of a Program. It holds the connections between the proxies and Redis, and offers each
// frame on them as an event, so that its caller decides the order.
type programRun struct {
	*system
	clients []*scriptedClient
	// held is the proxies' ends of their connections to Redis. One that is dialled later is not held.
	held                []*world.Conn
	strict              bool // some reads are strict
	ticksLeft, cutsLeft int
}

// scriptedClient is a ProgramClient's connection.
type scriptedClient struct {
	*client
	endpoint *endpoint
	steps    []pipeline // those that it has yet to send
}

func (c *scriptedClient) sendNext() {
	c.endpoint.clients.Do(func() {
		for _, words := range c.steps[0] {
			c.send(resp.Command(words...))
		}
	})
	c.steps = c.steps[1:]
}

func (c *scriptedClient) isWaiting() bool { return !c.isClosed() && c.Waiting() > 0 }
func (c *scriptedClient) canSend() bool   { return !c.isClosed() && c.Waiting() == 0 && len(c.steps) > 0 }
func (c *scriptedClient) isDone() bool    { return !c.isWaiting() && !c.canSend() }

// newProgramRun runs a program up to where its orders part.
func newProgramRun(p Program, start Start) *programRun {
	s := setup{
		RedisLink: world.Link{Delay: time.Microsecond},
		Cache:     append([]string{"self-check: 0", "maxmemory: 1mb"}, p.Cache...),
	}
	for _, c := range p.Clients {
		s.Proxies = max(s.Proxies, c.Proxy)
	}
	r := &programRun{
		system: newSystem(s, start),
		strict: slices.ContainsFunc(p.Cache, func(setting string) bool {
			return strings.Contains(setting, "strict")
		}),
		ticksLeft: p.Ticks,
		cutsLeft:  p.Cuts,
	}
	r.runCommand("MSET a old b old")
	for _, c := range p.Clients {
		r.addClient(c)
	}
	r.world.Run(time.Millisecond)
	r.holdRedisConns()
	if p.Cuts > 0 {
		r.checker.FaultsUntil = r.world.Now() + time.Hour
	}
	return r
}

func (r *programRun) addClient(spec ProgramClient) {
	at := r.direct
	if spec.Proxy > 0 {
		at = &r.proxies[spec.Proxy-1].endpoint
	}
	c := &scriptedClient{client: at.dial(), endpoint: at}
	r.clients = append(r.clients, c)
	r.runInOrder(c, spec.Before)
	c.steps = parsePipelines(spec.Requests)
}

func (r *programRun) holdRedisConns() {
	for _, conn := range r.world.Conns() {
		fromProxy := slices.ContainsFunc(r.proxies, func(p *instance) bool { return p.machine == conn.Machine() })
		if fromProxy {
			conn.In().Hold()
			conn.Out().Hold()
			r.held = append(r.held, conn)
		}
	}
}

// runInOrder runs one client's requests with no choice of order.
func (r *programRun) runInOrder(c *scriptedClient, text string) {
	c.steps = parsePipelines(text)
	for c.canSend() {
		c.sendNext()
		r.runUntil(replyTimeout, func() bool { return !c.isWaiting() })
		if c.isWaiting() {
			r.checker.Fail(check.Service, "no reply to %s", c.OldestWaiting())
		}
	}
}

func (r *programRun) isOver() bool {
	return !slices.ContainsFunc(r.clients, func(c *scriptedClient) bool { return !c.isDone() })
}

// apply lets an event happen, and then what follows from it without any choice.
func (r *programRun) apply(e event) {
	e.happen()
	r.world.Run(4 * time.Microsecond)
}

// awaitEvents returns the events that may come next. While there are none it lets time pass, since only a timer
// can help.
func (r *programRun) awaitEvents() []event {
	deadline := r.world.Now() + replyTimeout
	for {
		if pipe, length := r.nextToken(); pipe != nil {
			pipe.Pass(length)
			r.world.Run(2 * time.Microsecond)
			continue
		}
		events := append(r.sendEvents(), r.readEvents()...)
		if len(events) > 0 {
			return slices.Concat(events, r.tickEvents(), r.cutEvents())
		}
		if r.isOver() { // a timer has brought the last reply
			return []event{{happen: func() {}}}
		}
		stepped := r.world.Step(deadline)
		if !stepped {
			r.checker.Fail(check.Service, "a client waits, and nothing more can happen")
			return nil
		}
		r.world.Run(2 * time.Microsecond)
	}
}

// tokenFrame matches the PING with a token by which a connection proves that it is in step, or its reply.
var tokenFrame = regexp.MustCompile(`^(\*2\r\n\$4\r\nPING\r\n)?\$16\r\n[0-9a-f]{16}\r\n`)

// nextToken returns a pipe of a pooled connection whose next frame is a token, with that frame's length, or
// nil. Such a frame is no event: it touches no key, and its orders would multiply all the others.
func (r *programRun) nextToken() (*world.Pipe, int) {
	for _, conn := range r.held {
		if conn.HasPriority() {
			continue // it is a shared connection
		}
		for _, pipe := range []*world.Pipe{conn.Out(), conn.In()} {
			if frame := tokenFrame.Find(pipe.Unread()); frame != nil {
				return pipe, len(frame)
			}
		}
	}
	return nil, 0
}

// sendEvents returns an event for each client that can send its next pipeline.
func (r *programRun) sendEvents() []event {
	var events []event
	for i, c := range r.clients {
		if !c.canSend() {
			continue
		}
		e := event{id: eventID{"send", i}, machine: c.conn.Peer().Machine(), happen: c.sendNext}
		if r.strict || c.endpoint == r.direct {
			e.machine = nil // what its replies may show depends on what Redis has run by now
		}
		events = append(events, e)
	}
	return events
}

// readEvents returns an event for each held pipe with a frame, or the end of its stream, to deliver.
func (r *programRun) readEvents() []event {
	var events []event
	for _, conn := range r.held {
		for _, reader := range []*world.Conn{conn.Peer(), conn} {
			pipe := reader.In()
			length, _ := new(resp.Scanner).Next(pipe.Unread()) // Redis's and the proxy's frames are well formed
			if length == 0 && !pipe.Ending() {
				continue
			}
			events = append(events, event{
				id:      eventID{reader.Machine().Name, conn.ID},
				machine: reader.Machine(),
				happen:  func() { pipe.Pass(max(length, 1)) }, // the end counts as one byte
			})
		}
	}
	return events
}

// tickEvents returns the event that time passes, if the program still allows that.
func (r *programRun) tickEvents() []event {
	if r.ticksLeft == 0 {
		return nil
	}
	tick := func() {
		r.ticksLeft--
		r.world.Run(2 * time.Millisecond)
	}
	return []event{{id: eventID{kind: "tick"}, happen: tick}}
}

// cutEvents returns an event for each connection whose loss could matter, if the program still allows one.
func (r *programRun) cutEvents() []event {
	if r.cutsLeft == 0 {
		return nil
	}
	var events []event
	for _, conn := range r.held {
		idle := len(conn.In().Unread()) == 0 && len(conn.Out().Unread()) == 0
		if idle && !r.primary.Tracks(conn.Peer()) {
			continue
		}
		cut := func() {
			r.cutsLeft--
			r.trace.note(fmt.Sprint("FAULT cut #", conn.ID))
			conn.Cut(0)
		}
		events = append(events, event{id: eventID{"cut", conn.ID}, happen: cut})
	}
	return events
}

// finish has each client read both keys, so that a wrong entry in a cache shows. It does so twice: at once,
// and when all that was held has arrived, by when nothing stale is allowed.
func (r *programRun) finish() {
	const readBoth = "GET a; GET b"
	for _, c := range r.clients {
		c.steps = parsePipelines(readBoth)
		if c.canSend() {
			c.sendNext()
		}
	}
	r.world.Run(0)
	for _, conn := range r.held {
		conn.In().Release()
		conn.Out().Release()
	}
	r.runUntil(replyTimeout, r.isOver)
	r.world.Run(5 * time.Millisecond)
	r.checker.MaxRoundTrip = time.Millisecond
	for _, c := range r.clients {
		if !c.isDone() {
			r.checker.Fail(check.Service, "no reply to %s", c.OldestWaiting())
		}
		r.runInOrder(c, readBoth)
	}
}
