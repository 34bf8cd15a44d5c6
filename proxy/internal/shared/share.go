package shared

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/room"
)

// A shared connection is a queue that all clients stand in, so each gets only a share of it at a
// time. Its requests and their replies both count:
//
//	up to a small share   they are sent at once
//	beyond that           they are bulk, and take turns with other clients' bulk (package room)
//	over a full share     the pipeline goes on a dedicated connection, where Redis and TCP keep it fair
//
// Fills do not count towards the full share, since only the shared connection can make them.

const (
	// smallShare and fullShare are in bytes.
	smallShare = 16 << 10
	fullShare  = request.MaxShared

	// fullCost is the full share in commands that may take long. Most cost nothing.
	fullCost = 64
	// writeCost is for a write whose reply is unmeasured, such as a pop or a script.
	writeCost = 1
	// slowCost is for a command whose time grows with the stored data.
	slowCost = 4
)

// usage is what some requests take of their client's share.
type usage struct {
	requests   int // in bytes
	replies    int // in bytes, as far as they have been measured or gauged
	fills      int // the bytes of both that belong to fills
	unmeasured int // how many of the replies have only been gauged
	cost       int
}

// add counts a request in, or with a sign of -1 out. Its reply must have been estimated.
func (u *usage) add(req *request.Request, sign int) {
	u.requests += sign * len(req.Raw)
	u.cost += sign * costOf(req)
	if req.SmallReply {
		return
	}
	u.replies += sign * req.ReplySize
	if req.Estimate.Fill {
		u.fills += sign * (len(req.Raw) + req.ReplySize)
	}
	if req.Estimate.Unmeasured {
		u.unmeasured += sign
	}
}

// costOf returns a request's part of fullCost.
func costOf(req *request.Request) int {
	switch {
	case req.Estimate.Cached:
		return 0
	case req.Spec.Flags&command.Slow != 0:
		return slowCost
	case req.Tx != nil && req.Tx.SlowCommands > 0:
		return min(req.Tx.SlowCommands*slowCost, fullCost) // Redis runs it whole on any connection
	case req.Estimate.Unmeasured && !req.IsRead():
		return writeCost
	}
	return 0
}

func (u *usage) bytes() int { return u.requests + u.replies }

// inRedis returns the most that Redis is taken to buffer for the replies.
func (u *usage) inRedis() int { return u.replies + u.unmeasured*assumedReply }

// Pipeline is the usage of a client's requests that are about to be sent together. The zero
// Pipeline has none.
type Pipeline struct{ usage usage }

// Extend adds a request to a pipeline of the client's, and reports whether that still suits a
// shared connection.
func (c *Client) Extend(p *Pipeline, req *request.Request, conn *upstream.SharedConn) bool {
	c.estimate(req, p.usage.unmeasured)
	p.usage.add(req, 1)
	return c.withinShare(&p.usage, req) && c.common.redisLimit.allows(conn, p.usage, c.common.backend.Now)
}

// IsLarge reports whether a request is over a small share by itself.
func IsLarge(req *request.Request) bool { return len(req.Raw) > smallShare }

// IsUploading reports whether the client's unanswered requests are over a full share.
func (c *Client) IsUploading() bool { return c.queue.RequestBytes() > fullShare }

// Measure takes in the Reply that Redis has given one of the client's requests, on any connection.
func (c *Client) Measure(req *request.Request) {
	if req.SmallReply || !req.IsData() {
		return
	}
	common := c.common
	expected, _ := common.Sizes.of(req)
	if expected >= suspectSize {
		common.redisLimit.blame(len(req.Reply), common.backend.Host.Now())
	}
	if expected <= smallShare || expected >= suspectSize {
		c.gauge.observe(req)
	}
	common.Sizes.measure(req)
}

// estimate gives an unsent request its ReplySize and Estimate. So many of the client's unmeasured
// replies are ahead of it.
func (c *Client) estimate(req *request.Request, ahead int) {
	req.ReplySize = 0
	req.Estimate = request.Estimate{}
	if req.SmallReply {
		return
	}
	size, measured := c.common.Sizes.of(req)
	if !measured {
		size = c.gauge.expect(ahead)
	}
	req.ReplySize = size
	req.Estimate.Unmeasured = !measured
	req.Estimate.Fill = mayFill(req, &c.common.backend.Config.Cache)
}

// mayFill reports whether a request's reply is of a kind and a size to be cached.
func mayFill(req *request.Request, cache *config.Cache) bool {
	size := req.ReplySize
	switch {
	case req.Spec.Cache == command.Never || len(req.Args) < 2:
		return false
	case size <= smallShare:
		return true // looking for its rule would cost more than a mistake
	case cache.For(req.Args[1]).Mode == config.ModeBypass:
		return false
	case req.Spec.Cache == command.EachKey:
		values := len(req.Args) - 1
		return size <= room.Size && int64(size/values) <= cache.MaxReplySize
	}
	return int64(size) <= cache.MaxReplySize
}

// withinShare reports whether a client may have requests in flight together, of which one is the last.
func (c *Client) withinShare(all *usage, last *request.Request) bool {
	switch {
	case all.bytes()-all.fills > fullShare || all.cost > fullCost:
		return false
	case !last.IsRead():
		return all.unmeasured <= c.common.limits.unrepeatable
	}
	return true
}

// admit lets a request proceed to its place in a list, if it need neither wait nor be diverted.
// Its reply must have been estimated. fromCache says that it is a read which will wait for the cache,
// and so put nothing on the connection.
func (c *Client) admit(req *request.Request, l *inflightList, fromCache bool) request.Outcome {
	if !req.IsRead() && l.hasUnsendableRead() {
		return request.WaitFor(request.ForEarlier) // or it would force that read out
	}
	all := l.usage
	all.add(req, 1)
	if !c.withinShare(&all, req) || (l.isEmpty() && avoidsStuck(req, l.conn)) {
		if outcome := c.Divert(req); outcome.Stops() {
			return outcome
		}
	}
	// A client that never reads its replies can go on writing, as it could to Redis.
	if req.ReplySize > smallShare || (req.IsRead() && !req.SmallReply) {
		if outcome := c.output.Pace(req, req.ReplySize, c.common.limits.pending); outcome.Stops() {
			return outcome
		}
	}
	if fromCache {
		return request.Proceed()
	}

	var sent usage
	if !req.IsRead() {
		sent = l.waitingUsage // which a write forces out
	}
	sent.add(req, 1)
	if !c.common.redisLimit.allows(l.conn, sent, c.common.backend.Now) {
		if outcome := c.Divert(req); outcome.Stops() {
			return outcome
		}
		if l.conn.Room.Output() > 0 {
			return awaitRoom(l.conn.Room.AwaitNoOutput)
		}
	}
	if all.bytes() > smallShare && !l.conn.Room.IsFree() {
		return awaitRoom(l.conn.Room.Await)
	}
	return request.Proceed()
}

func awaitRoom(await func(wake func())) request.Outcome {
	return request.Await(request.ForBulkRoom, nil, func(done func(error)) {
		await(func() { done(nil) })
	})
}

// claim takes the connection's room for a request of the list that is being sent.
func (l *inflightList) claim(req *request.Request) room.Claim {
	var own usage
	own.add(req, 1)
	claim := room.Claim{Output: own.inRedis()}
	if l.usage.bytes() > smallShare {
		claim.Bulk = own.bytes()
	}
	l.conn.Room.Take(claim)
	return claim
}
