package discovery

import (
	"context"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// endpointsEvery is how often a node is asked how it wants its Cluster dialled.
const endpointsEvery = 5 * time.Second

// poller asks one node, and never has more than one question out.
type poller struct {
	ctx     context.Context // ends its connection
	stop    context.CancelFunc
	answer  chan NodeView // nil unless a question is out
	since   time.Duration // when that was asked
	overdue bool

	// Owned by the question that is out.
	link       link
	settings   *config.Upstream // under which the link's denials were gathered
	slots      resp.Reply       // the last answer to CLUSTER SLOTS
	slotsErr   error
	slotsAsked time.Duration
}

func (p *poller) ask(u *config.Upstream, address string, to wire.Target, logins []Login) NodeView {
	if p.settings != u { // a reload tries again what has been denied
		p.settings = u
		p.link.denials = newDenials()
	}
	v := NodeView{asked: clock.Now()}
	nodes, err := p.link.ask(p.ctx, to, logins, "CLUSTER", "NODES")
	if v.err = err; err != nil && !lasting(err) {
		return v
	}
	if err != nil || v.asked > p.slotsAsked+endpointsEvery || (p.slotsErr == nil && (p.slots == nil || p.slots.Len() == 0)) {
		slots, err := p.link.ask(p.ctx, to, logins, "CLUSTER", "SLOTS") // Redis 6.2 has no CLUSTER SHARDS
		if err != nil && !lasting(err) {
			return NodeView{err: err}
		}
		if p.slotsErr, p.slotsAsked = err, v.asked; err == nil {
			p.slots = slots
		}
	}
	if v.noSlots = p.slotsErr != nil; err == nil {
		v.members = parseMembers(string(nodes.Text()), address)
	} else if !v.noSlots {
		v.members = parseSlots(p.slots, address)
	}
	if p.slots != nil {
		chooseEndpoints(v.members, p.slots, address)
	}
	return v
}

func (p *poller) await(ctx context.Context) (v NodeView, ok bool) {
	select {
	case v = <-p.answer:
	case <-ctx.Done():
		if len(p.answer) == 0 {
			return v, false
		}
		v = <-p.answer
	}
	p.answer = nil
	return v, true
}
