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

// clusterPoller tells one proxy what a Cluster's nodes say. In each round it asks every known node, and
// reports when all have answered or the interval is over.
type clusterPoller struct {
	host     wire.Host
	report   func(topology.View)
	interval time.Duration // between the starts of two rounds
	timeout  time.Duration // for a dial, and for an answer

	picture discovery.Merger
	pollers map[string]*nodePoller // by address
	round   *discovery.Round       // nil between rounds
	asked   []*nodePoller          // in that round
	timer   wire.Timer             // ends the round, or starts the next
	woken   bool                   // the next round is wanted soon
}

// nodePoller asks one node, and never has more than one question out.
type nodePoller struct {
	address string
	conn    *redisConn          // nil while it is closed
	askedAt time.Duration       // when the question that is out was sent, or 0
	answer  *discovery.NodeView // nil unless one awaits the end of its round
	silent  bool                // the latest question has ended without a reply
}

// followCluster starts the rounds, and returns the way to ask for one soon.
func followCluster(host wire.Host, cfg *config.Config, report func(topology.View)) (wake func()) {
	p := &clusterPoller{
		host:     host,
		report:   report,
		interval: discovery.PollInterval(cfg.Cache.MaxStaleness),
		timeout:  cfg.Upstream.Timeout,
		pollers:  map[string]*nodePoller{},
	}
	p.timer = host.After(0, p.beginRound)
	return p.wake
}

// wake brings the next round forward. A round that is under way ends first.
func (p *clusterPoller) wake() {
	if p.woken {
		return
	}
	p.woken = true
	if p.round == nil {
		p.timer.Stop()
		p.timer = p.host.After(p.interval/10, p.beginRound)
	}
}

func (p *clusterPoller) beginRound() {
	p.woken = false
	p.round = &discovery.Round{
		Configured: []string{redisAddress},
		Started:    p.host.Now(),
		Answers:    map[string]discovery.NodeView{},
	}
	p.timer = p.host.After(p.interval, p.endRound)
	p.asked = p.asked[:0]
	for _, address := range p.picture.Addresses(p.round.Configured) {
		node := p.pollers[address]
		if node == nil {
			node = &nodePoller{address: address}
			p.pollers[address] = node
		}
		p.asked = append(p.asked, node)
		// A question from an earlier round may still be out, or its answer may have come since.
		if node.askedAt == 0 && node.answer == nil {
			p.ask(node)
		}
	}
	p.endRoundIfComplete()
}

// ask sends a node the question, on a new connection if need be. A failure counts as its answer.
func (p *clusterPoller) ask(node *nodePoller) {
	node.askedAt = p.host.Now()
	if node.conn == nil {
		node.conn = dialRedis(p.host, node.address, p.timeout)
	}
	deadline := p.host.After(p.timeout, func() { node.conn.Ended(os.ErrDeadlineExceeded) })
	node.conn.onEnd = func(err error) {
		deadline.Stop()
		node.conn = nil
		if node.askedAt != 0 {
			node.silent = true
			p.takeAnswer(node, discovery.FailedNodeView(err))
		}
	}
	node.conn.send(pollRequests, func(replies []resp.Reply) {
		deadline.Stop()
		node.silent = false
		refused := slices.IndexFunc(replies, resp.Reply.IsError)
		if refused >= 0 {
			p.takeAnswer(node, discovery.FailedNodeView(discovery.Refusal(replies[refused].Text())))
			return
		}
		p.takeAnswer(node, discovery.ParseNodeView(node.address, node.askedAt, replies[0], replies[1]))
	})
}

func (p *clusterPoller) takeAnswer(node *nodePoller, answer discovery.NodeView) {
	node.askedAt = 0
	node.answer = &answer
	p.endRoundIfComplete()
}

func (p *clusterPoller) endRoundIfComplete() {
	awaited := slices.ContainsFunc(p.asked, func(node *nodePoller) bool { return node.answer == nil })
	if p.round != nil && !awaited {
		p.timer.Stop()
		p.endRound()
	}
}

// endRound reports the answers, and sets the time of the next round.
func (p *clusterPoller) endRound() {
	now := p.host.Now()
	round := p.round
	for _, node := range p.asked {
		if node.answer != nil && p.picture.IsUsable(*node.answer, now, p.interval) {
			round.Answers[node.address] = *node.answer
		}
		node.answer = nil
		late := node.askedAt != 0 && now-node.askedAt > discovery.OverdueAfter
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
