package discovery

import (
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// slotsEvery is how often a node is sent CLUSTER SLOTS while CLUSTER NODES works. Only the
// former shows whether the Cluster wants its nodes dialled by name, which seldom changes.
// CLUSTER SHARDS would do for both, but Redis 6.2 does not have it.
const slotsEvery = 5 * time.Second

// pollState is where a nodePoller stands. A poll may outlast the round that began it.
//
//	idle ── pollIfIdle ──▶ asking ── the last reply, or a failure ──▶ answered
//	answered ── collect ──▶ idle
type pollState uint8

const (
	idle pollState = iota
	asking
	answered
)

// nodePoller polls one node of a Cluster: CLUSTER NODES, and then CLUSTER SLOTS if that is due.
type nodePoller struct {
	host     wire.Host
	address  string
	client   *client
	onAnswer func()

	state   pollState
	answer  NodeView // while answered
	overdue bool     // the node does not answer its polls

	// These are those of the latest poll.
	settings *config.Upstream
	logins   []Login
	asked    time.Duration

	slots        resp.Reply    // the latest good reply to CLUSTER SLOTS, or nil
	slotsRefused bool          // the latest reply was a lasting refusal
	slotsAsked   time.Duration // when the poll began that had that reply
}

func newNodePoller(host wire.Host, address string, onAnswer func()) *nodePoller {
	return &nodePoller{host: host, address: address, client: newClient(host), onAnswer: onAnswer}
}

// pollIfIdle begins a poll, unless the last one has yet to be answered or collected.
func (p *nodePoller) pollIfIdle(settings *config.Upstream, logins []Login) {
	if p.state != idle {
		return
	}
	if p.settings != settings {
		p.client.denials = newDenials() // a reload tries again what the ACL has denied
	}
	p.state = asking
	p.settings = settings
	p.logins = logins
	p.asked = p.host.Now()
	p.ask(p.takeNodes, "CLUSTER", "NODES")
}

func (p *nodePoller) ask(done replyFunc, args ...string) {
	address := config.TCP(p.address)
	if p.address == p.settings.Address.Addr {
		address = p.settings.Address // which may be a Unix socket
	}
	p.client.ask(p.settings.Target(address), p.logins, done, args...)
}

// takeNodes takes the outcome of CLUSTER NODES.
func (p *nodePoller) takeNodes(nodes resp.Reply, nodesErr error) {
	if nodesErr != nil && !isLasting(nodesErr) {
		p.finish(FailedNodeView(nodesErr))
		return
	}
	if nodesErr == nil && !p.isSlotsDue() {
		p.finish(p.view(nodes, nil))
		return
	}
	p.ask(func(slots resp.Reply, err error) {
		if err != nil && !isLasting(err) {
			p.finish(FailedNodeView(err))
			return
		}
		p.slotsAsked = p.asked
		p.slotsRefused = err != nil
		if err == nil {
			p.slots = slots
		}
		p.finish(p.view(nodes, nodesErr))
	}, "CLUSTER", "SLOTS")
}

func (p *nodePoller) isSlotsDue() bool {
	switch {
	case p.asked > p.slotsAsked+slotsEvery:
		return true
	case p.slotsRefused:
		return false
	}
	return p.slots == nil || p.slots.Len() == 0 // without a slot, the reply shows no address
}

// view returns the node's answer, given its reply to CLUSTER NODES or its refusal of that.
func (p *nodePoller) view(nodes resp.Reply, refusal error) NodeView {
	view := NodeView{asked: p.asked, err: refusal, slotsRefused: p.slotsRefused}
	switch {
	case refusal == nil:
		view.members = parseMembers(nodes, p.slots, p.address)
	case !p.slotsRefused:
		view.members = parseSlots(p.slots, p.address)
		chooseEndpoints(view.members, p.slots, p.address)
	}
	return view
}

func (p *nodePoller) finish(answer NodeView) {
	p.state = answered
	p.answer = answer
	p.onAnswer()
}

func (p *nodePoller) hasAnswer() bool { return p.state == answered }

// collect hands over the answer at the end of a round, if there is a usable one, and decides
// whether the node is overdue.
func (p *nodePoller) collect(now time.Duration, isUsable func(NodeView) bool) (NodeView, bool) {
	if p.state == answered {
		p.state = idle
		if isUsable(p.answer) {
			p.overdue = !Answered(p.answer.err)
			return p.answer, true
		}
	}
	if now-p.asked > OverdueAfter {
		p.overdue = true
	}
	return NodeView{}, false
}

func (p *nodePoller) stop() { p.client.close() }
