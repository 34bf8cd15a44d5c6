// Package order says which caches have to catch up with each reply before they serve another hit:
// none, those of its node, or those of all nodes. The reply is then said to order later reads.
//
// Promise 4 is that no read is older than a reply that has been delivered. A reply may have
// shown anything that its node had done by then, and on a Cluster it may be a lock that guards
// keys on other nodes. The lists here are of what is known to be harmless, and all else orders
// everything.
//
// Bringing the caches up to date is left to packages upstream and coherence.
package order

import (
	"slices"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// ShowsNothing reports whether the reply to a command of that role is known to say nothing
// of the data. Nor does QUEUED. A subscription's confirmation does, since what is read after
// it must not predate it.
func ShowsNothing(role command.Role) bool {
	switch role {
	case command.Multi, command.Unsubscribe, command.PUnsubscribe, command.SUnsubscribe:
		return true
	default:
		return upstream.IsHandshake(role)
	}
}

// Policy applies a backend's order settings to replies.
type Policy struct {
	backend *backend.Backend
	byRule  bool     // some rule has an order of its own
	keys    [][]byte // scratch

	causes     causes
	catchingUp bool // the nodes are about to be told to catch up
}

// New returns the policy for a backend's present settings.
func New(b *backend.Backend) *Policy {
	p := &Policy{backend: b}
	p.Configure()
	return p
}

// Configure follows a change of the backend's settings.
func (p *Policy) Configure() {
	hasOrder := func(rule config.Rule) bool { return rule.Order != config.OrderInherit }
	p.byRule = slices.ContainsFunc(p.backend.Config.Cache.Rules, hasOrder)
}

// Of returns how far a request's reply from a node orders later reads.
func (p *Policy) Of(req *request.Request, node *upstream.Node) config.Order {
	var order config.Order
	if req.Tx == nil {
		order = p.Configured(req.Spec, req.Args)
	} else {
		order = p.configuredForAll(req.Tx.Commands)
	}
	if order == config.OrderAll && (!node.InCluster() || decidesNothing(req)) {
		return config.OrderNode
	}
	return order
}

// Configured returns the safest order that the settings give to any of a command's keys.
func (p *Policy) Configured(spec *command.Spec, args [][]byte) config.Order {
	cache := &p.backend.Config.Cache
	order := cache.Order
	if p.byRule {
		p.keys = spec.AppendKeys(p.keys[:0], args)
		if len(p.keys) > 0 {
			order = config.OrderNone
		}
		for _, key := range p.keys {
			order = order.Safer(cache.OrderFor(key))
		}
		clear(p.keys)
	}
	if spec.ChangesData() {
		return order.Safer(config.OrderNode) // clients see their own writes under any order (promise 3)
	}
	return order
}

func (p *Policy) configuredForAll(commands []request.Command) config.Order {
	if len(commands) == 0 {
		return p.backend.Config.Cache.Order
	}
	order := config.OrderNone
	for _, cmd := range commands {
		order = order.Safer(p.Configured(cmd.Spec, cmd.Args))
	}
	return order
}

// decidesNothing reports whether a request's reply cannot be a lock, a job or the like.
func decidesNothing(req *request.Request) bool {
	if req.LeadsBundle() {
		decides := func(cmd request.Command) bool { return !cmd.Spec.DecidesNothing(cmd.Args) }
		return !slices.ContainsFunc(req.Tx.Commands, decides)
	}
	if req.Tx != nil {
		return req.Tx.Cacheable() && !req.Tx.Watched
	}
	return req.Spec.DecidesNothing(req.Args)
}

// OrderOtherNodes puts the caches of a Cluster's other nodes behind a reply that is about to
// be delivered. The request is nil for a message.
func (p *Policy) OrderOtherNodes(source *upstream.Node, req *request.Request) {
	if !source.InCluster() {
		return
	}
	// safeguard: other-nodes
	source.Coherence.OrderOtherNodes()
	p.noteCause(source, req)
	if !p.catchingUp {
		p.catchingUp = true
		p.backend.Host.Soon(p.catchUp)
	}
}

// catchUp has the nodes send their barriers, once for all the replies of a round of events.
func (p *Policy) catchUp() {
	p.catchingUp = false
	now := p.backend.Host.Now()
	for _, node := range p.backend.Router.Nodes() {
		node.CatchUp(now)
	}
}

// Redis does not announce a SWAPDB, so other proxies learn of one only by polling. Until they
// must have, its reply is held, and so are the client's later commands, one of which could
// tell others of it.

// NoteSwap keeps a client's later commands after a request that may swap databases.
func (p *Policy) NoteSwap(queue *request.Queue, req *request.Request, effects *coherence.Effects) {
	if effects.Flags&command.SwapsDB == 0 {
		return
	}
	cache := &p.backend.Config.Cache
	if cache.AnyOrder(config.OrderAll) || cache.AnyOrder(config.OrderNode) {
		queue.Swap = req
	}
}

// Deliver completes a request that a node has answered, once no later read can be older than
// its reply. The hold is the one that the node has given that reply, or nil.
func Deliver(queue *request.Queue, req *request.Request, node *upstream.Node, hold *upstream.Hold) {
	// safeguard: swap-hold
	if queue.Swap != req || len(req.Reply) == 0 || resp.Reply(req.Reply).IsError() {
		req.CompleteAfter(hold)
		return
	}
	req.CompleteAfter(node.HoldForPolls())
}
