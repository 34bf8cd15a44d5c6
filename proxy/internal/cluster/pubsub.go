package cluster

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// A Cluster sends a published message to every node, so one connection does for all of a client's
// channels and patterns. It has to be one, since they share a count. But a node tells only of its
// own keys. So what may be a keyspace notification is also subscribed to on every other primary,
// on a connection that brings nothing else.

// placeSubscription places SUBSCRIBE, PSUBSCRIBE, or a command that ends those.
func (c *Client) placeSubscription(req *request.Request) request.Outcome {
	if c.dedicated.IsEmpty() {
		c.notifying = nil // its earlier subscriptions have ended
	}
	main := c.queue.DefaultNode()
	isMain := func(conn *dedicated.Conn) bool { return !conn.IsForNotifications() && conn.HasChannels() }
	if conn := c.dedicated.Find(isMain); conn != nil {
		main = conn.Node()
	}
	req.Target = topology.AtNode(main)

	var copies []part
	if req.Spec.Role == command.Unsubscribe || req.Spec.Role == command.PUnsubscribe {
		copies = c.copiesOfUnsubscribe()
	} else {
		copies = c.copiesOfSubscribe(req, main)
	}
	if len(copies) == 0 {
		return request.Proceed()
	}
	return c.scatter(req, append(copies, part{Target: req.Target}), nil)
}

func (c *Client) copiesOfUnsubscribe() (copies []part) {
	for _, conn := range c.dedicated.All() {
		if conn.IsForNotifications() {
			copies = append(copies, copyTo(conn.Node(), nil))
		}
	}
	return copies
}

func (c *Client) copiesOfSubscribe(req *request.Request, main *upstream.Node) (copies []part) {
	args := [][]byte{req.Args[0]}
	for _, name := range req.Args[1:] {
		if dedicated.MayNameKeyspace(name, req.Spec.Role) {
			args = append(args, name)
		}
	}
	if len(args) == 1 {
		return nil
	}
	primaries := c.queue.Topology.Primaries
	if c.notifying == nil {
		c.notifying = primaries
	}
	for _, node := range primaries {
		if node != main {
			copies = append(copies, copyTo(node, resp.AppendCommand(nil, args...)))
		}
	}
	return copies
}

func copyTo(node *upstream.Node, raw []byte) part {
	return part{Target: topology.AtNode(node), Request: raw, forNotifications: true, origin: request.FromProxy}
}

// FollowPrimaries closes a subscriber to keyspace notifications once there is a primary that it
// does not hear. Its library then subscribes again, where it would have missed them for good.
func (c *Client) FollowPrimaries() {
	nodes := c.backend.Router.Topology()
	if c.notifying == nil || nodes == nil || c.dedicated.Find((*dedicated.Conn).HasChannels) == nil {
		return
	}
	isUnheard := func(node *upstream.Node) bool { return !slices.Contains(c.notifying, node) }
	if slices.ContainsFunc(nodes.Primaries, isUnheard) {
		c.queue.Fail("the Cluster has a new primary, whose keyspace notifications it would miss")
	}
}
