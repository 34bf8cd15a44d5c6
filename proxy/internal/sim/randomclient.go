package sim

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// maxOutstanding is the number of awaited replies at which an impatient client stops sending ahead.
const maxOutstanding = 32

// randomClient is an application with one connection. It sends one random template after another, and
// reconnects when it must. It follows these words in place of a command:
//
//	listen      pause for a while, to receive messages
//	leave       close the connection, without waiting for replies
//	half-close  send no more, and take the replies
type randomClient struct {
	generator
	endpoint   *endpoint
	writeShare float64 // the chance that its next template writes
	conn       *client // nil between connections

	template *template
	nextStep int           // the index of the template's next pipeline
	sent     time.Duration // when it sent the last one

	pausing bool   // a timer will call resume
	resume  func() // is sendNext, bound once to save allocations
}

func startRandomClient(w *workload, at *endpoint, writeShare float64) *randomClient {
	c := &randomClient{generator: generator{workload: w}, endpoint: at, writeShare: writeShare}
	c.resume = c.sendNext
	c.pause(w.maxPause)
	return c
}

// pause has the client go on after a random time, unless it is pausing already.
func (c *randomClient) pause(longest time.Duration) {
	if !c.pausing {
		c.pausing = true
		c.endpoint.clients.After(c.world.Between(time.Microsecond, longest), c.resume)
	}
}

func (c *randomClient) onFrame(resp.Reply) {
	if c.conn.Waiting() > 0 || c.pausing {
		return
	}
	if c.onAnswered != nil {
		c.onAnswered(c.template, c.nextStep-1, c.world.Now()-c.sent)
	}
	if c.isMidTemplate() {
		c.pause(0)
	} else {
		c.pause(c.maxPause)
	}
}

func (c *randomClient) onClose() {
	c.conn = nil
	c.pause(c.maxPause + time.Millisecond)
}

func (c *randomClient) isMidTemplate() bool { return c.nextStep < len(c.template.steps) }

// begin draws the next template.
func (c *randomClient) begin(from []*template) {
	c.template = oneOf(c.rng, from...)
	c.nextStep = 0
}

func (c *randomClient) connect() {
	c.conn = c.endpoint.dial()
	c.conn.onFrame = c.onFrame
	c.conn.onClose = c.onClose
	c.begin(handshakeTemplates)
}

// sendNext sends the next pipeline.
func (c *randomClient) sendNext() {
	c.pausing = false
	switch {
	case c.stopped:
		return
	case c.conn == nil:
		c.connect()
	case c.conn.state == clientHalfClosed:
		return // it goes on when the other end has closed too
	case !c.isMidTemplate():
		c.beginReadOrWrite()
	}
	step := c.template.steps[c.nextStep]
	c.nextStep++
	c.sent = c.world.Now()
	c.sendPipeline(step)
	if c.conn == nil {
		return
	}
	if c.conn.Waiting() == 0 || c.drawsImpatience() {
		c.pause(c.maxPause)
	}
}

func (c *randomClient) beginReadOrWrite() {
	if c.rng.Float64() < c.writeShare {
		c.begin(c.writes)
	} else {
		c.begin(c.reads)
	}
}

func (c *randomClient) sendPipeline(step pipeline) {
	wasIdle := c.conn.Waiting() == 0
	for _, words := range step {
		switch words[0] {
		case "listen":
			c.pause(100 * time.Millisecond)
		case "leave":
			c.conn.close()
			return
		case "half-close":
			if wasIdle { // behind an earlier command that blocks, Redis would drop the rest
				c.conn.halfClose()
			}
		default:
			c.send(c.conn, words)
		}
	}
}

// drawsImpatience draws whether the client goes on before its replies have come.
func (c *randomClient) drawsImpatience() bool {
	return c.scenario.Impatient && c.conn.Waiting() < maxOutstanding && oneIn(c.rng, 4)
}
