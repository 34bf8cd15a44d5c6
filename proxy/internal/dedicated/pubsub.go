package dedicated

import (
	"bytes"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream/topology"
)

// A subscription gets one confirmation for each channel, and messages come in between. Each
// confirmation has the count of the connection's subscriptions, which is all that the proxy keeps.

// family is a kind of subscription.
type family uint8

const (
	channels family = iota
	patterns
	shardChannels
)

// subscriptions counts a connection's subscriptions by family.
type subscriptions [3]int64

func (s subscriptions) any() bool { return s != subscriptions{} }

// confirmation is the frame with which Redis confirms one subscription, or its end.
type confirmation struct {
	word   string
	family family
}

var confirmations = map[command.Role]confirmation{
	command.Subscribe:    {"subscribe", channels},
	command.Unsubscribe:  {"unsubscribe", channels},
	command.PSubscribe:   {"psubscribe", patterns},
	command.PUnsubscribe: {"punsubscribe", patterns},
	command.SSubscribe:   {"ssubscribe", shardChannels},
	command.SUnsubscribe: {"sunsubscribe", shardChannels},
}

// IsSubscription reports whether a command of that role begins or ends subscriptions.
func IsSubscription(role command.Role) bool {
	if role == command.Plain {
		return false // nearly always, so most commands pay for no look-up
	}
	_, found := confirmations[role]
	return found
}

// HasChannels reports whether the connection is subscribed to channels or patterns.
func (c *Conn) HasChannels() bool {
	return c.redis.subscriptions[channels]+c.redis.subscriptions[patterns] > 0
}

// HasShardChannels reports whether the connection is subscribed to shard channels.
func (c *Conn) HasShardChannels() bool { return c.redis.subscriptions[shardChannels] > 0 }

// MayNameKeyspace reports whether an argument of SUBSCRIBE or PSUBSCRIBE may bring keyspace notifications.
func MayNameKeyspace(name []byte, role command.Role) bool {
	return mayNameKeyspace(name, confirmations[role].family)
}

func mayNameKeyspace(name []byte, kind family) bool {
	const prefix = "__key"
	if bytes.HasPrefix(name, []byte(prefix)) {
		return true
	}
	wildcard := bytes.IndexAny(name, `*?[\`)
	return kind == patterns && wildcard >= 0 && strings.HasPrefix(prefix, string(name[:wildcard]))
}

// takePubSub takes a frame if it is a message or a confirmation, and reports whether it was. In
// RESP2 those are plain arrays, but they come only where no other array of their shape can.
func (c *Conn) takePubSub(frame resp.Reply) bool {
	var awaited confirmation
	if !c.isIdle() && IsSubscription(c.calls.oldest().role) {
		awaited = confirmations[c.calls.oldest().role]
	}
	possible := awaited.word != "" || c.redis.subscriptions.any()
	rightType := frame[0] == resp.Push || (frame[0] == resp.Array && !c.set.login.RESP3)
	if !possible || !rightType {
		return false
	}

	word := frame.At(0).Text()
	switch string(word) {
	case "message", "pmessage", "smessage":
		if !c.IsForNotifications() || c.isWantedNotification(frame) {
			c.relay(frame)
		}
		return true
	}
	for _, kind := range confirmations {
		if kind.word == string(word) {
			c.takeConfirmation(frame, kind, awaited)
			return true
		}
	}
	return false
}

// isWantedNotification reports whether a message from another node is one that the client
// would not get otherwise, and has been told to expect.
func (c *Conn) isWantedNotification(message resp.Reply) bool {
	channel := message.At(message.Len() - 2).Text()
	if !bytes.HasPrefix(channel, []byte("__keyspace@")) && !bytes.HasPrefix(channel, []byte("__keyevent@")) {
		return false // a Cluster sends it to the client's main connection too
	}
	isSubscribed := func(main *Conn) bool { return !main.IsForNotifications() && main.redis.subscriptions.any() }
	return c.set.Find(isSubscribed) != nil
}

func (c *Conn) takeConfirmation(frame resp.Reply, kind, awaited confirmation) {
	counts := &c.redis.subscriptions
	total, _ := frame.At(2).Int()
	switch kind.family {
	case channels: // Redis counts channels and patterns together
		counts[channels] = total - counts[patterns]
	case patterns:
		counts[patterns] = total - counts[channels]
	case shardChannels:
		counts[shardChannels] = total
		frame = c.set.withShardTotal(frame)
	}
	if kind.family != shardChannels && mayNameKeyspace(frame.At(1).Text(), kind.family) {
		c.redis.hearsKeyspace = true
	}
	if kind != awaited {
		c.relay(frame) // a Cluster has moved a shard channel away
		return
	}

	subscription := c.calls.oldest()
	subscription.req.Reply = append(subscription.req.Reply, frame...)
	if !c.IsForNotifications() {
		c.set.confirmed = subscription.req.Ref()
	}
	if !order.ShowsNothing(subscription.role) {
		c.orderReads(subscription.req)
	}
	subscription.confirmations--
	fromEverything := subscription.confirmations < 0
	if subscription.confirmations == 0 || (fromEverything && counts[kind.family] == 0) {
		c.finishCall()
	}
}

// withShardTotal makes a confirmation count the shard channels on all nodes, since the client sees only one.
func (s *Set) withShardTotal(frame resp.Reply) resp.Reply {
	if len(s.conns) < 2 {
		return frame
	}
	var total int64
	for _, conn := range s.conns {
		total += conn.redis.subscriptions[shardChannels]
	}
	withoutCount := frame[:len(frame)-len(frame.At(2))]
	return resp.AppendInt(slices.Clone(withoutCount), total)
}

// refuseIfRedirected is for a command of a RESP2 subscriber's. A node redirects that before it
// sees that a subscriber may not send it. The client is subscribed wherever it would be sent, so
// it gets the error that a single server gives.
func refuseIfRedirected(req *request.Request) {
	_, redirected := topology.ParseRedirect(req.Reply, req.Target.Slot)
	if !redirected || IsSubscription(req.Spec.Role) {
		return
	}
	name := req.Spec.Name
	if !req.Spec.Known() {
		name = string(req.Args[0]) // Redis knows it, or it would not have redirected it
	}
	name = strings.ReplaceAll(strings.ToLower(name), " ", "|")
	req.Reply = resp.AppendError(req.Reply[:0], "ERR Can't execute '"+name+"': "+
		"only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
}
