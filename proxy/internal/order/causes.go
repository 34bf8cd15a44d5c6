package order

import (
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// NEARSIDE ADVISE names the commands and keys whose replies make cached reads wait, so that a
// rule can exempt them. This file remembers those replies. No hit depends on it.

// longestKey is how much of a key's name is remembered.
const longestKey = 256

// cause is a reply that has ordered a whole Cluster.
type cause struct {
	node    *upstream.Node
	at      time.Duration
	command string
	key     []byte // empty if it has none
}

// causes is enough to name, for any node, the latest such reply from another.
type causes struct {
	latest   cause
	previous cause // the latest that came from another node than that
}

func (c *causes) latestFor(node *upstream.Node) *cause {
	if c.latest.node == node {
		return &c.previous
	}
	return &c.latest
}

func (p *Policy) noteCause(source *upstream.Node, req *request.Request) {
	c := &p.causes
	if c.latest.node != source {
		c.latest, c.previous = c.previous, c.latest // which reuses the older one's buffer
	}
	c.latest = cause{node: source, at: p.backend.Host.Now(), command: "message", key: c.latest.key[:0]}
	if req == nil {
		return
	}

	cmd := p.decidingCommand(req)
	c.latest.command = cmd.Spec.Name
	p.keys = cmd.Spec.AppendKeys(p.keys[:0], cmd.Args)
	for _, key := range p.keys {
		if p.backend.Config.Cache.OrderFor(key) == config.OrderAll {
			c.latest.key = append(c.latest.key, key[:min(len(key), longestKey)]...)
			break
		}
	}
	clear(p.keys)
}

// decidingCommand returns the request's command, or the first of a transaction's that orders all nodes.
func (p *Policy) decidingCommand(req *request.Request) *request.Command {
	if req.Tx == nil {
		return &req.Command
	}
	for i := range req.Tx.Commands {
		cmd := &req.Tx.Commands[i]
		if p.Configured(cmd.Spec, cmd.Args) == config.OrderAll {
			return cmd
		}
	}
	return &req.Command
}

// JustOrdered reports whether a reply from another node has put this one behind within the
// time that a barrier takes.
func (p *Policy) JustOrdered(node *upstream.Node) bool {
	c := p.causes.latestFor(node)
	return c.node != nil && p.backend.Now-c.at < node.RoundTrip()
}

// ReportWait tells the advisor which reply a cached read of that node has to wait for.
func (p *Policy) ReportWait(node *upstream.Node) {
	c := p.causes.latestFor(node)
	key := c.key
	if len(key) == 0 {
		key = nil
	}
	p.backend.Advisor.WaitedForOrder(c.command, key, p.backend.Now)
}
