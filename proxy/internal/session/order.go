package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// Promise 4: no read is older than a reply that has been delivered. This file says how far
// each reply orders later reads. The lists here are of what is known to be harmless, and all
// else orders everything. coherence/ledger.go and upstream/order.go carry it out.

// showsNothing reports whether the reply to a command of that role is known to say nothing
// of the data. Nor does QUEUED. A subscription's confirmation does, since what is read after
// it must not predate it.
func showsNothing(role command.Role) bool {
	switch role {
	case command.Multi, command.Unsubscribe, command.PUnsubscribe, command.SUnsubscribe:
		return true
	default:
		return upstream.IsHandshake(role)
	}
}

// ordering is how far the replies of one proxy order later reads.
type ordering struct {
	cache  *config.Cache
	byRule bool     // some rule has an order of its own
	keys   [][]byte // scratch

	// The latest reply that has ordered a whole Cluster, and the latest before it from another node.
	latest, previous orderCause
	catchingUp       bool // the other nodes are about to be told
}

// orderCause describes such a reply, for the advice.
type orderCause struct {
	node    *upstream.Node
	at      time.Duration
	command string
	key     []byte // empty if it has none
}

func (o *ordering) configure(cache *config.Cache) {
	o.cache = cache
	o.byRule = slices.ContainsFunc(cache.Rules, func(r config.Rule) bool { return r.Order != config.OrderInherit })
}

// of returns how far a request's reply orders later reads.
func (o *ordering) of(e *request, inCluster bool) config.Order {
	order := config.OrderNone
	if e.tx == nil {
		order = o.configured(e.spec, e.args)
	} else {
		for _, c := range e.tx.commands {
			order = order.Safer(o.configured(c.spec, c.args))
		}
		if len(e.tx.commands) == 0 {
			order = o.cache.Order
		}
	}
	if order == config.OrderAll && (!inCluster || e.decidesNothing()) {
		return config.OrderNode
	}
	return order
}

// configured returns the safest order of a command's keys.
func (o *ordering) configured(spec *command.Spec, args [][]byte) config.Order {
	order := o.cache.Order
	if o.byRule {
		o.keys = spec.AppendKeys(o.keys[:0], args)
		if len(o.keys) > 0 {
			order = config.OrderNone
		}
		for _, key := range o.keys {
			order = order.Safer(o.cache.OrderFor(key))
		}
		clear(o.keys)
	}
	if spec.ChangesData() {
		return order.Safer(config.OrderNode) // promise 3 holds under any order
	}
	return order
}

func (e *request) decidesNothing() bool {
	if e.tx != nil {
		return e.tx.cacheable && !e.tx.watched
	}
	return e.spec.DecidesNothing(e.args)
}

// orderOtherNodes puts the lines of a Cluster's other nodes behind a reply that is about to be
// delivered. Without a request, it is a message.
func (h *Frontend) orderOtherNodes(source *upstream.Node, e *request) {
	if !source.InCluster() {
		return
	}
	// safeguard: other-nodes
	source.Coherence.OrderOtherNodes()
	h.order.noteCause(source, e, h.env.Host.Now())
	if !h.order.catchingUp {
		h.order.catchingUp = true
		h.env.Host.Soon(h.catchUp)
	}
}

func (h *Frontend) catchUp() {
	h.order.catchingUp = false
	now := h.env.Host.Now()
	for _, n := range h.router.Nodes() {
		n.CatchUp(now)
	}
}

func (o *ordering) noteCause(source *upstream.Node, e *request, now time.Duration) {
	const longestKey = 256
	if o.latest.node != source {
		spare := o.previous.key
		o.previous = o.latest
		o.latest.key = spare
	}
	o.latest = orderCause{node: source, at: now, command: "message", key: o.latest.key[:0]}
	if e == nil {
		return
	}
	spec, args := o.decidingCommand(e)
	o.latest.command = spec.Name
	o.keys = spec.AppendKeys(o.keys[:0], args)
	for _, key := range o.keys {
		if o.cache.OrderFor(key) == config.OrderAll {
			o.latest.key = append(o.latest.key, key[:min(len(key), longestKey)]...)
			break
		}
	}
	clear(o.keys)
}

// decidingCommand returns the request's command, or the first of a transaction's that orders all nodes.
func (o *ordering) decidingCommand(e *request) (*command.Spec, [][]byte) {
	if e.tx != nil {
		for _, c := range e.tx.commands {
			if o.configured(c.spec, c.args) == config.OrderAll {
				return c.spec, c.args
			}
		}
	}
	return e.spec, e.args
}

// causeFor returns the latest reply that has put a node behind.
func (o *ordering) causeFor(node *upstream.Node) *orderCause {
	if o.latest.node == node {
		return &o.previous
	}
	return &o.latest
}

// holdFor returns what a request's reply has to wait for, given the hold of its news. Redis
// does not announce a SWAPDB, so its reply waits until the other proxies must have noticed.
func (s *Session) holdFor(e *request, node *upstream.Node, hold *upstream.Hold) *upstream.Hold {
	// safeguard: swap-hold
	if s.queue.swap != e || len(e.reply) == 0 || resp.Reply(e.reply).IsError() {
		return hold
	}
	return node.HoldForPolls()
}

// noteSwap keeps the client's later commands behind a request that may swap databases, since
// one of them could tell others of it.
func (s *Session) noteSwap(e *request, effects *coherence.Effects) {
	cache := &s.hub.env.Config.Cache
	if effects.Flags&command.SwapsDB != 0 && (cache.AnyOrder(config.OrderAll) || cache.AnyOrder(config.OrderNode)) {
		s.queue.swap = e
	}
}

// blameOrder tells the advisor which reply a cached read of that node has to wait for.
func (h *Frontend) blameOrder(node *upstream.Node, now time.Duration) {
	cause := h.order.causeFor(node)
	key := cause.key
	if len(key) == 0 {
		key = nil
	}
	h.advisor.WaitedForOrder(cause.command, key, now)
}
