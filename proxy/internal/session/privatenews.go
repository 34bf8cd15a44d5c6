package session

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// What arrives on a private connection goes out only once no line can be behind it (order.go).

// news is what one read from the connection has brought.
type news struct {
	ripe     []*request
	messages *request // takes further frames that nothing has asked for
	real     bool     // it orders later reads of its node
	unbidden bool
	stamp    coherence.Timestamp
}

// stamp sends TIME behind the commands so far, if that keeps a hot line from falling behind.
func (p *private) stamp() {
	if p.unstamped && p.takesOwnCommands() && !p.subscriptions.any() && p.conn.WantsTimestamp(p.s.now) {
		p.sendOwn(timeRequest, expectation{purpose: stamps, small: true, sent: p.s.now})
	}
	p.unstamped = false
}

// deliver lets what has arrived go out, once no line can be behind it.
func (p *private) deliver(now time.Duration) {
	n := p.news
	var hold *upstream.Hold
	if n.real {
		hold = p.conn.Node().OrderReads(nil, n.stamp, n.unbidden, now)
	}
	for _, e := range n.ripe {
		e.await(p.s.holdFor(e, p.conn.Node(), hold))
	}
	clear(n.ripe)
	p.news = news{ripe: n.ripe[:0]}
}

// relay passes on a frame that no request has asked for, behind the connection's earlier replies.
func (p *private) relay(frame resp.Reply) {
	s, n := p.s, &p.news
	if n.messages == nil {
		e := s.hub.spare.request()
		e.s, e.state, e.private, e.place.Slot = s, sent, p, -1
		s.queue.insert(e, p.last)
		n.messages, n.ripe, p.last = e, append(n.ripe, e), e
	}
	n.messages.reply = p.conn.Append(n.messages.reply, frame)
	n.unbidden = true
	// A barrier for MONITOR's report of a PING would be reported in its turn, without end.
	reportsPing := frame[0] == resp.Status && bytes.HasSuffix(frame, []byte("] \"PING\"\r\n"))
	// safeguard: message-news
	if !reportsPing {
		p.noteNews(nil)
	}
}

// noteNews has a request's reply, or with nil a message, order later reads.
func (p *private) noteNews(e *request) {
	order := p.s.hub.env.Config.Cache.Order
	if e != nil {
		order = e.order
	} else if p.raw {
		order = order.Safer(config.OrderNode) // it may be the reply to a write
	}
	p.news.real = p.news.real || order.CoversNode()
	if order.CoversCluster() {
		p.s.hub.orderOtherNodes(p.conn.Node(), e)
	}
}
