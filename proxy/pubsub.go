package proxy

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// family is a kind of subscription.
type family uint8

const (
	channels family = iota
	patterns
	shardChannels
)

// subscriptions counts a connection's subscriptions by family.
type subscriptions [3]int64

func (c subscriptions) any() bool { return c != subscriptions{} }

// confirmation is the frame with which Redis confirms one (un)subscription.
type confirmation struct {
	word   string
	family family
}

var subscriptionRoles = map[command.Role]confirmation{
	command.Subscribe: {"subscribe", channels}, command.Unsubscribe: {"unsubscribe", channels},
	command.PSubscribe: {"psubscribe", patterns}, command.PUnsubscribe: {"punsubscribe", patterns},
	command.SSubscribe: {"ssubscribe", shardChannels}, command.SUnsubscribe: {"sunsubscribe", shardChannels},
}

// receivePubSub deals with a message or a confirmation. In RESP2 those are plain
// arrays, but they come only where no other array of their shape can.
func (p *private) receivePubSub(frame resp.Reply) (relayed resp.Reply, ok bool) {
	var awaited confirmation
	if !p.idle() && p.expected[0].role != command.Plain {
		awaited = subscriptionRoles[p.expected[0].role]
	}
	possible := awaited.word != "" || p.subscriptions.any()
	if !possible || (frame[0] != resp.Push && (frame[0] != resp.Array || p.session.login.RESP3)) {
		return nil, false
	}
	word := frame.At(0).Text()
	switch string(word) {
	case "message", "pmessage", "smessage":
		return frame, true
	}
	for _, c := range subscriptionRoles {
		if c.word == string(word) {
			return p.confirm(frame, c.family, c == awaited), true
		}
	}
	return nil, false
}

// confirm takes in a confirmation. One that is not awaited comes when a Cluster
// moves a shard channel away.
func (p *private) confirm(frame resp.Reply, f family, awaited bool) resp.Reply {
	countReply := frame.At(2)
	count, _ := countReply.Int()
	own := count
	if f != shardChannels {
		own -= p.subscriptions[channels] + p.subscriptions[patterns] - p.subscriptions[f] // the two share a count
	}
	p.subscriptions[f] = own
	if awaited {
		e := &p.expected[0]
		if e.replies--; e.replies == 0 || (e.replies < 0 && own == 0) {
			if e.capture != nil {
				e.capture.replies = append(e.capture.replies, nil) // the client has had them
			}
			p.fulfil()
		}
	}
	if f != shardChannels || len(p.session.privates) < 2 {
		return frame
	}
	// On a Cluster the client sees one node, so its count covers all of them.
	var total int64
	for _, other := range p.session.privates {
		total += other.subscriptions[shardChannels]
	}
	return resp.AppendInt(slices.Clone(frame[:len(frame)-len(countReply)]), total)
}
