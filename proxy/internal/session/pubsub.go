package session

import (
	"bytes"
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

// takePubSub deals with a message or a confirmation. In RESP2 those are plain
// arrays, but they come only where no other array of their shape can.
func (p *private) takePubSub(frame resp.Reply) (taken bool) {
	var awaited confirmation
	if !p.idle() && p.expected.At(0).role != command.Plain {
		awaited = subscriptionRoles[p.expected.At(0).role]
	}
	possible := awaited.word != "" || p.subscriptions.any()
	if !possible || (frame[0] != resp.Push && (frame[0] != resp.Array || p.s.who.login.RESP3)) {
		return false
	}
	word := frame.At(0).Text()
	switch string(word) {
	case "message", "pmessage", "smessage":
		if !p.mirror || p.bringsNotification(frame) {
			p.relay(frame)
		}
		return true
	}
	for _, c := range subscriptionRoles {
		if c.word == string(word) {
			p.confirm(frame, c.family, c == awaited)
			return true
		}
	}
	return false
}

// bringsNotification reports whether a message from another node is one that the client
// would not get otherwise, and has been told to expect.
func (p *private) bringsNotification(message resp.Reply) bool {
	channel := message.At(message.Len() - 2).Text()
	return (bytes.HasPrefix(channel, []byte("__keyspace@")) || bytes.HasPrefix(channel, []byte("__keyevent@"))) &&
		p.s.privates.find(func(main *private) bool { return !main.mirror && main.subscriptions.any() }) != nil
}

func (p *private) hasUnshardedSubscriptions() bool {
	return p.subscriptions[channels]+p.subscriptions[patterns] > 0
}

// confirm takes in a confirmation. One that is not awaited comes when a Cluster
// moves a shard channel away.
func (p *private) confirm(frame resp.Reply, f family, awaited bool) {
	countReply := frame.At(2)
	own, _ := countReply.Int()
	if f != shardChannels {
		own -= p.subscriptions[channels] + p.subscriptions[patterns] - p.subscriptions[f] // the two share a count
	}
	if p.subscriptions[f] = own; f == shardChannels && len(p.s.privates.all) > 1 {
		// On a Cluster the client sees one node, so its count covers all of them.
		var total int64
		for _, other := range p.s.privates.all {
			total += other.subscriptions[shardChannels]
		}
		frame = resp.AppendInt(slices.Clone(frame[:len(frame)-len(countReply)]), total)
	}
	if !awaited {
		p.relay(frame)
		return
	}
	x := p.expected.At(0)
	x.request.reply = append(x.request.reply, frame...)
	if !showsNothing(x.role) {
		p.noteNews(x.request)
	}
	if x.replies--; x.replies == 0 || (x.replies < 0 && own == 0) {
		p.fulfil()
	}
}
