package dedicated

import (
	"bytes"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// A reply or a message on a dedicated connection may show a write whose invalidation is still on
// its way on a shared one. So what arrives here goes out only once no hit can be older than it
// (promise 4). Package order says which replies count.

// arrivals is what one read from the connection has brought.
type arrivals struct {
	requests []*request.Request // that have their whole reply
	// messages is the last of those, if it takes the frames that nothing has asked for.
	messages *request.Request

	ordersNode bool // some of it orders later reads of its node
	// unprompted says that some of it did not answer a command that had just been sent, so no
	// TIME can have gone beside it.
	unprompted bool
	timestamp  coherence.Timestamp // Redis's clock after all of it, if that is known
}

// deliver lets what has arrived go out, or has it wait for the shared connections.
func (c *Conn) deliver() {
	arrived := c.arrived
	node := c.Node()
	var hold *upstream.Hold
	if arrived.ordersNode {
		hold = node.OrderReads(nil, arrived.timestamp, arrived.unprompted, c.set.backend.Now)
	}
	for _, req := range arrived.requests {
		order.Deliver(c.set.queue, req, node, hold)
	}
	clear(arrived.requests)
	c.arrived = arrivals{requests: arrived.requests[:0]}
}

// noteAnswered has further messages go after a request's reply.
func (c *Conn) noteAnswered(req *request.Request) {
	c.arrived.messages = nil
	c.latest = req.Ref()
}

// relay passes on a frame that no request has asked for, after the connection's earlier replies.
func (c *Conn) relay(frame resp.Reply) {
	arrived := &c.arrived
	if arrived.messages == nil {
		if c.IsForNotifications() {
			// The client gets the confirmation of its subscription from its main connection.
			c.latest = request.Later(c.latest, c.set.confirmed)
		}
		arrived.messages = c.set.queue.InsertMessage(request.Later(c.latest, c.latestMessage))
		arrived.requests = append(arrived.requests, arrived.messages)
		c.latestMessage = arrived.messages.Ref()
	}
	arrived.messages.Reply = c.up.Append(&arrived.messages.ReplyBuffer, arrived.messages.Reply, frame)
	arrived.unprompted = true

	// A barrier for MONITOR's report of a PING would be reported in its turn, without end.
	reportsPing := frame[0] == resp.Status && bytes.HasSuffix(frame, []byte("] \"PING\"\r\n"))
	// safeguard: message-orders
	if !reportsPing {
		c.orderReads(nil)
	}
}

// orderReads has a request's reply, or with nil a message, order later reads.
func (c *Conn) orderReads(req *request.Request) {
	reach := c.set.backend.Config.Cache.Order
	switch {
	case req != nil:
		reach = req.Order
	case c.framing != paired:
		reach = reach.Safer(config.OrderNode) // it may be the reply to a write
	}
	if reach.CoversNode() {
		c.arrived.ordersNode = true
	}
	if reach.CoversCluster() {
		c.set.order.OrderOtherNodes(c.Node(), req)
	}
}
