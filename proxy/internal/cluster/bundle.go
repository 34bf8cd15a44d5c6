package cluster

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// A write must not overtake an earlier command of its slot that is redirected, so it waits for
// that one's reply (see request/overtaking.go). For a pipeline under a hash tag that would be a
// trip for each command. So such commands go as a bundle, inside a MULTI … EXEC of the proxy's
// own. Redis runs all of that or none, so nothing in it can overtake.
//
//	the client sends   SET {a}1, SET {b}1, SET {a}2, SET {b}2
//	Redis gets         MULTI, SET {a}1, SET {a}2, EXEC, MULTI, SET {b}1, SET {b}2, EXEC
//
// A bundle that Redis refuses is sent again. After MOVED it goes whole. After any other refusal
// the commands at fault go by themselves, to get their own error or follow their own redirect.

const (
	// maxBundleSize bounds a bundle in bytes, since Redis serves nobody else while it runs one.
	maxBundleSize = 128 << 10
	// maxBundleCostly bounds a bundle's commands that are slow, or whose replies may be large, as any script's may.
	maxBundleCostly = 32
)

// Bundle makes a request the leader of a bundle, if that spares later ones a wait. The request
// has been placed, and is about to be sent to that node as that user.
func (c *Client) Bundle(req *request.Request, node *upstream.Node, user *upstream.UserPool) {
	if !c.mayLead(req, node, user) {
		return
	}
	if !req.InSlot.Known {
		c.linkSlots(req)
	}
	if req.InSlot.Next == nil {
		return
	}

	scriptsAreSafe, _ := user.Scripts()
	plan := bundlePlan{takesScripts: scriptsAreSafe}
	for next := req; next != nil && plan.takes(next); next = next.InSlot.Next {
		plan.add(next)
	}
	if plan.needed > 0 {
		req.Lead(plan.members[:plan.needed])
		return
	}
	for _, member := range plan.members {
		member.InSlot.Next = nil // or each would look at the same ones again
	}
}

func (c *Client) mayLead(req *request.Request, node *upstream.Node, user *upstream.UserPool) bool {
	switch {
	case req.Next() == nil || req.Target.Slot == hashslot.None || !isBundleable(req):
		return false
	case c.queue.HasInFlight(req.Target.Slot):
		return false // it would have to wait for those, where the request by itself may not
	case req.IsRead() && c.queue.Settled():
		return false // inside a transaction a read neither hits nor fills, so a pipeline's first ones stay out
	case req.Context.InTransaction:
		return false // EXEC would end the client's WATCH
	case req.Context.HoldsState || c.HasSettings():
		return false // the client's own state may depend on how its commands are sent
	case !node.Ordered():
		return false // only Redis and Valkey are known to refuse a transaction as a whole
	}
	mayTransact, _ := user.Transacts()
	return mayTransact && !c.multiRefused
}

// isBundleable reports whether a request is a plain command on data, with nothing special about its way.
func isBundleable(req *request.Request) bool {
	switch {
	case req.State() != request.Unsent || req.Sharing != request.Shareable:
		return false
	case req.Tx != nil || req.Gather != nil || req.Prefix != nil:
		return false
	case req.Spec.IsModuleRead():
		return false // its reply may not convert to RESP2
	case req.Retry.Isolated || req.Retry.Asking || req.Target.Node != nil:
		return false
	}
	return req.Spec.Fits(len(req.Args))
}

// linkSlots links a request, and each after it, to the next of its slot. It stops at the first
// that is no plain command for one slot, such as SELECT or PUBLISH, so that none is sent ahead of that.
func (c *Client) linkSlots(first *request.Request) {
	if c.common.lastOfSlot == nil {
		c.common.lastOfSlot = new([hashslot.Count]*request.Request)
	}
	lastOf := c.common.lastOfSlot
	slots := c.common.linkedSlots[:0]
	for req := first; req != nil && isBundleable(req); req = req.Next() {
		slot := c.queue.Topology.SlotOf(req.Spec, req.Args)
		if slot == hashslot.None || slot == hashslot.Mixed {
			break
		}
		req.InSlot = request.SlotLink{Known: true}
		if last := lastOf[slot]; last != nil {
			last.InSlot.Next = req
		} else {
			slots = append(slots, slot)
		}
		lastOf[slot] = req
	}
	for _, slot := range slots {
		lastOf[slot] = nil
	}
	c.common.linkedSlots = slots
}

// bundlePlan is the commands of one slot that could go in one bundle, in their order.
type bundlePlan struct {
	takesScripts bool // the server sends a script's error as one frame

	members []*request.Request
	// needed is how many members it takes to reach the last write that would have to wait by itself.
	needed int

	size   int    // of the members, in bytes
	costly int    // see maxBundleCostly
	key    uint64 // the hash of the one key that they all have, or request.SeveralKeys
	// woken has the command that may have woken a blocked client, by the hash of its key.
	woken map[uint64]*command.Spec
}

// takes reports whether a command may follow the members.
func (p *bundlePlan) takes(req *request.Request) bool {
	switch {
	case !isBundleable(req) || p.size+len(req.Raw) > maxBundleSize:
		return false
	case isCostly(req) && p.costly == maxBundleCostly:
		return false
	case req.IsScript() && !p.takesScripts:
		return false
	}
	return !p.preemptsBlockedClient(req)
}

func isCostly(req *request.Request) bool { return !req.SmallReply || req.Spec.Flags&command.Slow != 0 }

// preemptsBlockedClient reports whether a command could see or take what a member has added for a
// blocked client. Redis serves such a client after each command, but after a transaction only at
// its end. More of the same command, or a TTL, leaves it no worse off than if it had blocked later.
func (p *bundlePlan) preemptsBlockedClient(req *request.Request) bool {
	if len(p.woken) == 0 || req.Spec.Flags&command.ChangesOnlyTTL != 0 {
		return false
	}
	return slices.ContainsFunc(req.Spec.AppendKeys(nil, req.Args), func(key []byte) bool {
		waker := p.woken[localcache.NewKey(key).Hash]
		return waker != nil && waker != req.Spec
	})
}

func (p *bundlePlan) add(req *request.Request) {
	key := req.OnlyKey()
	if len(p.members) == 0 {
		p.key = key
	} else if key != p.key {
		p.key = request.SeveralKeys
	}
	p.members = append(p.members, req)
	if len(p.members) > 1 && p.key == request.SeveralKeys && !req.IsRead() {
		p.needed = len(p.members)
	}

	p.size += len(req.Raw)
	if isCostly(req) {
		p.costly++
	}
	if req.Spec.Flags&command.Wakes != 0 {
		p.noteWaker(req)
	}
}

func (p *bundlePlan) noteWaker(req *request.Request) {
	if p.woken == nil {
		p.woken = map[uint64]*command.Spec{}
	}
	for _, key := range req.Spec.AppendKeys(nil, req.Args) {
		p.woken[localcache.NewKey(key).Hash] = req.Spec
	}
}

// TakeBundleReplies takes a node's replies to a bundle, and reports whether each member has its
// own. Otherwise they are to be sent again, or the client is lost.
func (c *Client) TakeBundleReplies(leader *request.Request, from *upstream.Node) (final bool) {
	replies, oneByOne := leader.BundleReplies()
	if oneByOne {
		c.multiRefused = true // the user's rules have just changed
	}
	switch {
	case oneByOne && slices.ContainsFunc(replies, isRedirect):
		leader.Lose("its user has lost the grant for MULTI while a slot was moving")
	case replies != nil:
		leader.AnswerBundle(replies)
		return true
	case ranNothing(leader.Reply):
		c.resendBundle(leader, from)
	default:
		leader.Lose("the outcome of its writes is unknown")
	}
	return false
}

func isRedirect(reply resp.Reply) bool {
	_, redirected := topology.ParseRedirect(reply, hashslot.None)
	return redirected
}

// ranNothing reports whether a reply to EXEC is known to say that no command of the transaction has run.
func ranNothing(reply resp.Reply) bool {
	return reply.HasCode("EXECABORT") || reply.HasCode("CLUSTERDOWN") || isRedirect(reply)
}

// resendBundle has the members of a bundle that Redis has refused routed anew.
func (c *Client) resendBundle(leader *request.Request, from *upstream.Node) {
	redirect, redirected := topology.ParseRedirect(leader.Verdict(), leader.Target.Slot)
	if redirected && redirect.Kind == topology.Moved && leader.Retry.Attempts < quickHops {
		leader.Retry.Attempts++
		leader.Target = c.backend.Router.Redirected(from, redirect, leader.Target)
	} else {
		leader.IsolateRefused()
	}
	leader.Redirect()
}
