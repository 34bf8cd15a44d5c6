package dedicated

import (
	"bytes"
	"fmt"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
)

// WAIT and WAITAOF have to cover the writes that their client has sent on other connections.
// Up to Redis 7.0, any command advances a connection's replication offset. Later versions
// count only a connection's own writes, so it has to make one, the marker.

// The kinds of marker. Each is a write that changes nothing for long. They are tried in this
// order, until the user may make one.
const (
	byMessage   uint8 = iota // one that nobody hears; it does not reach the disk, or on a Cluster the replicas
	byOwnKey                 // a key that lives for a millisecond
	byKeySuffix              // such a key, named after one that the client has written, for a user with ~app:*
	byKeyPrefix              // likewise, for a user with ~*:app
	markerKinds
)

// cover sends a marker ahead of a request, if a WAIT or a WAITAOF would otherwise miss some writes.
func (c *Conn) cover(req *request.Request, wait command.Role) {
	c.set.Writes.UsesWait = true
	writes := c.set.Writes.to(c.Node())
	if writes.areCounted(c, wait) {
		return
	}
	writes.coveredBy = c
	writes.onDisk = true
	marker := resp.Command("PING")
	if c.Node().WaitCountsOwnWrites() {
		req.Retry.Marker = c.firstMarker(req.Retry.Marker, wait, writes.key)
		writes.onDisk = req.Retry.Marker != byMessage
		marker = c.markerCommand(req.Retry.Marker, writes.key)
	}
	c.sendOwn(marker, call{req: req, use: isMarker, smallReply: true})
}

// firstMarker skips the kinds that would not do, or that the user has been refused.
func (c *Conn) firstMarker(kind uint8, wait command.Role, writtenKey []byte) uint8 {
	if wait == command.WaitAOF || c.set.queue.Topology.IsCluster() {
		kind = max(kind, byOwnKey)
	}
	last := byOwnKey
	if len(writtenKey) > 0 {
		last = byKeySuffix
	}
	user := c.up.User()
	for user != nil && kind < last && user.RefusedMarkers&(1<<kind) != 0 {
		kind++
	}
	return kind
}

func (c *Conn) markerCommand(kind uint8, writtenKey []byte) []byte {
	name := fmt.Sprintf("nearside:wait:%016x", c.set.backend.Host.Random())
	tag := ""
	if nodes := c.set.queue.Topology; nodes.IsCluster() {
		tag = hashslot.Tag(func(slot int) bool { return nodes.Owner(slot) == c.Node() || !nodes.Has(c.Node()) })
	}
	switch kind {
	case byMessage:
		return resp.Command("PUBLISH", name, "")
	case byKeySuffix:
		name = string(writtenKey) + ":" + name + tag // the key's own hash tag, if it has one, is on this node too
	case byKeyPrefix:
		name += tag + ":" + string(writtenKey)
	default:
		name += tag
	}
	return resp.Command("SET", name, "", "PX", "1")
}

// takeMarkerReply takes the reply to the marker that went ahead of a request.
func (c *Conn) takeMarkerReply(req *request.Request, reply resp.Reply) {
	if !reply.IsError() || reply.HasCode("READONLY") {
		return // on a replica there is nothing to cover, and Redis has its own error for WAIT
	}
	req.Retry.MarkerRefusal = bytes.Clone(reply)
	c.set.Writes.to(c.Node()).coveredBy = nil
	if user := c.up.User(); user != nil && reply.HasCode("NOPERM") && req.Retry.Marker < byKeySuffix {
		user.RefusedMarkers |= 1 << req.Retry.Marker // the other kinds depend on the client's key
	}
}

// takeMarkerRefusal reports whether a WAIT has to be sent again, after the next kind of marker.
// After the last, its reply becomes an error.
func (c *Conn) takeMarkerRefusal(req *request.Request) (again bool) {
	refusal := req.Retry.MarkerRefusal
	req.Retry.MarkerRefusal = nil
	if refusal == nil || !req.IsWait() {
		return false
	}
	writes := c.set.Writes.to(c.Node())
	req.Retry.Marker++
	if req.Retry.Marker < byKeySuffix || (req.Retry.Marker < markerKinds && len(writes.key) > 0) {
		return true
	}
	writes.unmarkable = true
	req.Reply = resp.AppendError(req.Reply[:0], "ERR nearside: the earlier writes cannot be waited for, because "+
		"Redis refused the marker, a key with nearside:wait: in its name: "+string(refusal.Text()))
	return false
}

// fellShort reports whether a request is a WAIT or WAITAOF that got fewer copies than it asked for.
func fellShort(req *request.Request) bool {
	reply := resp.Reply(req.Reply)
	isFewer := func(count resp.Reply, arg int) bool {
		got, counted := count.Int()
		asked, _ := resp.ParseInt(req.Args[arg])
		return counted && got < asked
	}
	switch {
	case !req.IsWait() || len(reply) == 0 || !req.Spec.Fits(len(req.Args)):
		return false
	case reply.IsError():
		return true
	case req.Spec.Role == command.Wait:
		return isFewer(reply, 1)
	}
	return reply.Len() == 2 && (isFewer(reply.At(0), 1) || isFewer(reply.At(1), 2))
}

// takeMiscount returns the error for a WAIT or WAITAOF that is being queued in a transaction,
// or nothing if Redis's count will be true. It is too late for a marker: Redis counts only
// what came before MULTI. Like takeLost, it tells of a replaced server only once.
func (c *Conn) takeMiscount(wait command.Role) string {
	all := &c.set.Writes
	node := c.Node()
	if all.hasLost(node) {
		all.takeLost(node)
		return LostWrites
	}
	uncounted := node.WaitCountsOwnWrites() && !all.to(node).areCounted(c, wait)
	for _, writes := range all.nodes {
		if writes.node != node && writes.wrote && c.set.queue.Topology.Has(writes.node) {
			uncounted = true
		}
	}
	if !uncounted {
		return ""
	}
	all.UsesWait = true // so the next transaction gets a marker
	return uncountedWrites
}

// withErrors returns EXEC's reply with errors in place of some of its elements.
func withErrors(reply resp.Reply, errors map[int]string) resp.Reply {
	if len(errors) == 0 || reply.Len() == 0 {
		return reply
	}
	amended := resp.AppendHeader(nil, resp.Array, reply.Len())
	index := 0
	for element := range reply.Elements() {
		if text, replaced := errors[index]; replaced && !element.IsError() {
			element = resp.AppendError(nil, text)
		}
		amended = append(amended, element...)
		index++
	}
	return amended
}
