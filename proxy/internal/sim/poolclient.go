package sim

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

const (
	poolSize = 3
	// longestListen is how long a pool waits for a message.
	longestListen = 10 * time.Millisecond
)

// counterKeys are the keys that pools increment by reading them and then writing them. A counter's value is
// its number, a colon, and a serial number that makes the write unique.
var counterKeys = []string{"watched", "guarded"}

// parseCounter returns a counter's number. That of an absent counter is 0.
func parseCounter(value string) int {
	digits, _, _ := strings.Cut(value, ":")
	n, _ := strconv.Atoi(digits)
	return n
}

// poolClient is an application that spreads one piece of work over several connections, as a connection pool
// does. No single session then sees both the reply that decides and the read that depends on it. If it loses a
// connection, it starts over with new ones.
//
// Each pipeline of its templates starts with the name of a connection: a, b or c. The first two are in
// database 0, and c may be in another. Each may have any user. It follows these words in place of a command:
//
//	stop-if-null  end the template here if the last reply was null
//	count KEY     note that an increment of that counter has been acknowledged
//	listen        wait for a message, or for a while
//
// Beside a generator's placeholders, the last word of a command may be:
//
//	I  the counter that was last read, incremented
//	L  the TTL of a lock
type poolClient struct {
	generator
	endpoint *endpoint
	conns    []*client // a, b and c; nil between connections

	steps    []pipeline // what is left of the template
	awaiting *client    // whose replies, or whose message, the next step waits for; may be nil
	pauses   int        // counts them, so that the timer of an earlier one does nothing

	// Of the last reply that it waited for.
	lastWasNull bool
	lastCounter int
}

func startPoolClient(w *workload, at *endpoint) *poolClient {
	p := &poolClient{generator: generator{workload: w}, endpoint: at}
	p.pause(w.randomPause())
	return p
}

// pause has the pool go on after d, in place of any earlier pause.
func (p *poolClient) pause(d time.Duration) {
	p.pauses++
	this := p.pauses
	p.endpoint.clients.After(d, func() {
		if p.pauses == this {
			p.resume()
		}
	})
}

// pauseAfterStep pauses for a moment within a template, and for longer at its end.
func (p *poolClient) pauseAfterStep() {
	if len(p.steps) > 0 {
		p.pause(time.Microsecond)
	} else {
		p.pause(p.randomPause())
	}
}

func (p *poolClient) connect() {
	for range poolSize {
		conn := p.endpoint.dial()
		conn.onFrame = func(frame resp.Reply) { p.onFrame(conn, frame) }
		conn.onClose = func() { p.onClose(conn) }
		p.conns = append(p.conns, conn)
	}
	p.steps = oneOf(p.rng, poolHandshakeTemplates...).steps
}

func (p *poolClient) onFrame(conn *client, frame resp.Reply) {
	if conn != p.awaiting || conn.Waiting() > 0 {
		return
	}
	p.awaiting = nil
	p.lastWasNull = frame.IsNull()
	p.lastCounter = parseCounter(string(frame.Text()))
	p.pauseAfterStep()
}

// onClose closes the other connections too, and gives the template up.
func (p *poolClient) onClose(closed *client) {
	conns := p.conns
	if !slices.Contains(conns, closed) {
		return // the loop below has closed it
	}
	p.conns = nil
	p.steps = nil
	p.awaiting = nil
	for _, conn := range conns {
		conn.close()
	}
	p.pause(p.world.Between(0, p.maxPause) + time.Millisecond)
}

// resume takes steps until one has to wait. A template that has begun is finished even after the workload
// stops, so that each increment that Redis has run gets counted.
func (p *poolClient) resume() {
	p.awaiting = nil
	switch {
	case p.stopped && len(p.steps) == 0:
		return
	case p.conns == nil:
		p.connect()
	case len(p.steps) == 0:
		p.steps = oneOf(p.rng, p.pooled...).steps
	}
	for len(p.steps) > 0 && p.awaiting == nil {
		step := p.steps[0]
		p.steps = p.steps[1:]
		p.takeStep(step)
	}
	if p.awaiting == nil {
		p.pauseAfterStep()
	}
}

func (p *poolClient) takeStep(step pipeline) {
	connName := step[0][0]
	conn := p.conns[connName[0]-'a']
	first := step[0][1:]
	switch first[0] {
	case "stop-if-null":
		if p.lastWasNull {
			p.steps = nil
		}
	case "count":
		p.increments[first[1]]++
	case "listen":
		p.awaiting = conn
		p.pause(longestListen)
	default:
		p.send(conn, p.fillLastWord(first))
		for _, words := range step[1:] {
			p.send(conn, p.fillLastWord(words))
		}
		if conn.Waiting() > 0 {
			p.awaiting = conn
		}
	}
}

// fillLastWord fills in the placeholders that only a pool has.
func (p *poolClient) fillLastWord(words command) command {
	last := len(words) - 1
	var filled string
	switch words[last] {
	case "I":
		filled = strconv.Itoa(p.lastCounter+1) + ":" + p.unique()
	case "L":
		filled = p.lockTTL()
	default:
		return words
	}
	return slices.Concat(words[:last], command{filled})
}

// lockTTL returns a number of milliseconds.
func (p *poolClient) lockTTL() string {
	if p.scenario.losesNoUpdate() {
		return "3600000" // a lock that expired under its holder would lose one
	}
	return "50" // its holder may be cut off, and then never releases it
}
