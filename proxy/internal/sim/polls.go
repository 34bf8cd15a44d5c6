package sim

// Package discovery polls a Cluster from goroutines, on real sockets. Here the same rounds
// travel over the simulated network, and discovery's own code reads and merges the answers.

import (
	"os"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/discovery"
	"github.com/nearside/nearside/upstream/topology"
)

var pollRequests = [][]byte{resp.Command("CLUSTER", "NODES"), resp.Command("CLUSTER", "SLOTS")}

// polls tells one proxy what a Cluster's nodes say.
type polls struct {
	host     wire.Host
	report   func(topology.View)
	interval time.Duration
	timeout  time.Duration

	picture discovery.Picture
	pollers map[string]*poller // by address
	round   *discovery.Round   // nil between rounds
	asked   []*poller          // in that round
	timer   wire.Timer         // ends the round, or starts the next
	woken   bool               // the next round is wanted soon
}

// poller asks one node, and never has more than one question out.
type poller struct {
	address string
	link    *link               // nil while it is closed
	since   time.Duration       // when the question that is out was asked, or 0
	answer  *discovery.NodeView // nil unless one awaits its round
	silent  bool                // the latest question has ended without a reply
}

// followCluster starts the rounds, and returns the way to ask for one soon.
func followCluster(host wire.Host, cfg *config.Config, report func(topology.View)) (wake func()) {
	p := &polls{
		host:     host,
		report:   report,
		interval: discovery.PollInterval(cfg.Cache.MaxStaleness),
		timeout:  cfg.Upstream.Timeout,
		pollers:  map[string]*poller{},
	}
	p.timer = host.After(0, p.beginRound)
	return p.wake
}

func (p *polls) wake() {
	if p.woken {
		return
	}
	p.woken = true
	if p.round == nil {
		p.timer.Stop()
		p.timer = p.host.After(p.interval/10, p.beginRound)
	}
}

func (p *polls) beginRound() {
	p.woken = false
	p.round = &discovery.Round{Configured: []string{redisAddress}, Started: p.host.Now(), Answers: map[string]discovery.NodeView{}}
	p.timer = p.host.After(p.interval, p.endRound)
	p.asked = p.asked[:0]
	for _, address := range p.picture.Addresses(p.round.Configured) {
		node := p.pollers[address]
		if node == nil {
			node = &poller{address: address}
			p.pollers[address] = node
		}
		p.asked = append(p.asked, node)
		if node.since == 0 && node.answer == nil {
			p.ask(node)
		}
	}
	p.endRoundIfComplete()
}

func (p *polls) ask(node *poller) {
	node.since = p.host.Now()
	if node.link == nil {
		node.link = dialLink(p.host, node.address, p.timeout)
	}
	deadline := p.host.After(p.timeout, func() { node.link.Ended(os.ErrDeadlineExceeded) })
	node.link.onEnd = func(err error) {
		deadline.Stop()
		node.link = nil
		if node.since != 0 {
			node.silent = true
			p.take(node, discovery.FailedNodeView(err))
		}
	}
	node.link.ask(pollRequests, func(replies []resp.Reply) {
		deadline.Stop()
		node.silent = false
		refused := slices.IndexFunc(replies, resp.Reply.IsError)
		if refused >= 0 {
			p.take(node, discovery.FailedNodeView(discovery.Refusal(replies[refused].Text())))
			return
		}
		p.take(node, discovery.ParseNodeView(node.address, node.since, replies[0], replies[1]))
	})
}

func (p *polls) take(node *poller, answer discovery.NodeView) {
	node.since = 0
	node.answer = &answer
	p.endRoundIfComplete()
}

func (p *polls) endRoundIfComplete() {
	awaited := slices.ContainsFunc(p.asked, func(node *poller) bool { return node.answer == nil })
	if p.round != nil && !awaited {
		p.timer.Stop()
		p.endRound()
	}
}

func (p *polls) endRound() {
	now := p.host.Now()
	round := p.round
	for _, node := range p.asked {
		if node.answer != nil && p.picture.Counts(*node.answer, now, p.interval) {
			round.Answers[node.address] = *node.answer
		}
		node.answer = nil
		late := node.since != 0 && now-node.since > discovery.OverdueAfter
		if late || node.silent {
			round.Overdue = append(round.Overdue, node.address)
		}
	}
	p.report(p.picture.Merge(*round))
	p.round = nil
	pause := round.Started + p.interval - now
	if p.woken {
		pause = p.interval / 10
	}
	p.timer = p.host.After(pause, p.beginRound)
}
