package model

import (
	"slices"

	"github.com/nearside/nearside/internal/resp"
)

func (c *client) subscribe(args [][]byte) {
	for _, channel := range args[1:] {
		if !slices.Contains(c.channels, string(channel)) {
			c.channels = append(c.channels, string(channel))
		}
		c.replyConfirmation("subscribe", channel)
	}
}

func (c *client) unsubscribe(args [][]byte) {
	channels := args[1:]
	if len(channels) == 0 {
		channels = nil
		for _, channel := range c.channels {
			channels = append(channels, []byte(channel))
		}
	}
	if len(channels) == 0 {
		c.replyConfirmation("unsubscribe", nil)
	}
	for _, channel := range channels {
		c.channels = without(c.channels, string(channel))
		c.replyConfirmation("unsubscribe", channel)
	}
}

func (c *client) replyConfirmation(what string, channel []byte) {
	c.replyHeader(resp.Push, 3)
	c.replyStrings(what)
	c.replyValue(Value{Text: channel})
	c.replyInt(int64(len(c.channels)))
}

// publication is a message on its way between two nodes of a Cluster.
type publication struct{ channel, text string }

func (c *client) publish(args [][]byte) {
	s := c.server
	p := publication{channel: string(args[1]), text: string(args[2])}
	c.replyInt(s.sendToSubscribers(p))
	if s.shard == nil {
		return
	}
	for _, other := range s.shard.servers {
		if other != s && !other.stopped {
			other.inbound = append(other.inbound, p)
			other.host.After(0, other.takeInbound)
		}
	}
}

// takeInbound delivers other nodes' messages. It comes before each request, so that all
// nodes give messages in one order. A real Cluster keeps only each publisher's.
func (s *Server) takeInbound() {
	for _, p := range s.inbound {
		s.sendToSubscribers(p)
	}
	s.inbound = s.inbound[:0]
}

// sendToSubscribers sends a message to this server's subscribers, and returns their number.
func (s *Server) sendToSubscribers(p publication) int64 {
	var n int64
	for _, to := range s.clients {
		if slices.Contains(to.channels, p.channel) {
			to.unsent = append(to.unsent, to.byProtocol("*", ">")+"3\r\n$7\r\nmessage\r\n"...)
			to.unsent = resp.AppendBulk(resp.AppendBulk(to.unsent, p.channel), p.text)
			to.send()
			n++
		}
	}
	return n
}
