package sim

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
)

// redisConn is a connection to Redis for the simulator's own use, and its wire.Handler. Its replies are not
// checked. They go to callbacks, which may keep them.
type redisConn struct {
	conn wire.Conn
	// onMessage takes what is published to it. It must be set before a SUBSCRIBE.
	onMessage func(resp.Reply)
	// onEnd is told why the connection has ended, unless close ended it. It must be set.
	onEnd func(error)

	in      []byte // the start of a frame that has not arrived whole
	scanner resp.Scanner
	pending []*pendingPipeline // oldest first
	closed  bool
}

// pendingPipeline is some requests that were sent together, and that do not all have their replies.
type pendingPipeline struct {
	requests int
	replies  []resp.Reply
	done     func([]resp.Reply)
}

// dialRedis takes 0 for no timeout.
func dialRedis(host wire.Host, address string, timeout time.Duration) *redisConn {
	c := &redisConn{}
	c.conn = host.Dial(wire.Target{Network: "tcp", Addr: address, Timeout: timeout}, c)
	return c
}

// send sends requests, and calls done when all have their replies.
func (c *redisConn) send(requests [][]byte, done func([]resp.Reply)) {
	c.pending = append(c.pending, &pendingPipeline{requests: len(requests), done: done})
	c.conn.Write(slices.Concat(requests...))
}

func (c *redisConn) close() {
	c.closed = true
	c.conn.Close()
}

func (c *redisConn) Receive(data []byte) {
	c.in = append(c.in, data...)
	for !c.closed {
		n, _ := c.scanner.Next(c.in) // the model's frames are well formed
		if n == 0 {
			return
		}
		frame := resp.Reply(c.in[:n:n])
		c.in = c.in[n:]
		c.dispatch(frame)
	}
}

func (c *redisConn) dispatch(frame resp.Reply) {
	if check.IsMessage(frame) {
		c.onMessage(frame)
		return
	}
	if len(c.pending) == 0 {
		return // Redis has answered a request twice
	}
	oldest := c.pending[0]
	oldest.replies = append(oldest.replies, frame)
	if len(oldest.replies) == oldest.requests {
		c.pending = c.pending[1:]
		oldest.done(oldest.replies)
	}
}

func (c *redisConn) Drained() {}

func (c *redisConn) Ended(err error) {
	c.close()
	c.onEnd(err)
}
