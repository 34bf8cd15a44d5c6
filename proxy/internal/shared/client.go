package shared

import (
	"errors"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// maxUnreadHits is how many bytes of replies a client may have unread before its next hit waits.
const maxUnreadHits = 1 << 20

// Output is where a client's replies go.
type Output interface {
	// Pace has a request wait unless a reply of that size keeps the client's unread replies within a budget.
	Pace(req *request.Request, size, budget int) request.Outcome
	// IsBehind reports whether the replies that the client has to read before that to a request are over a budget.
	IsBehind(req *request.Request, budget int) bool
}

// Reviewer is told what becomes of a client's requests.
type Reviewer interface {
	request.Reviewer
	// NoteSpared is told of a write for a node that has been answered under ttl-slack, and not sent.
	NoteSpared(req *request.Request, node *upstream.Node)
}

// Client is one client's use of the cache and of the shared connections.
type Client struct {
	// Hits answers its reads from the cache.
	Hits Hits

	common   *Common
	queue    *request.Queue
	login    *login.Client
	output   Output
	reviewer Reviewer
	inflight []*inflightList // one for each node that it has used
	gauge    gauge

	// unopened is the nodes whose connection could not be opened in the round trip unopenedIn.
	unopened   []*upstream.Node
	unopenedIn uint64
}

// NewClient returns the Client for a client that has just connected.
func NewClient(common *Common, queue *request.Queue, who *login.Client, out Output, reviewer Reviewer) Client {
	return Client{
		Hits:     newHits(common, who),
		common:   common,
		queue:    queue,
		login:    who,
		output:   out,
		reviewer: reviewer,
	}
}

func (c *Client) inflightTo(node *upstream.Node) *inflightList {
	for _, l := range c.inflight {
		if l.node == node {
			return l
		}
	}
	c.inflight = slices.DeleteFunc(c.inflight, func(l *inflightList) bool { return l.node.Closed() && l.isEmpty() })
	l := &inflightList{
		common:   c.common,
		queue:    c.queue,
		hits:     &c.Hits,
		output:   c.output,
		reviewer: c.reviewer,
		node:     node,
	}
	c.inflight = append(c.inflight, l)
	return l
}

// MayOpen reports whether a request may wait for the shared connection to a node. It may not
// if that could not be opened since the request arrived.
func (c *Client) MayOpen(req *request.Request, node *upstream.Node) bool {
	return req.RoundTrip > c.unopenedIn || !slices.Contains(c.unopened, node)
}

func (c *Client) noteUnopened(node *upstream.Node) {
	if c.unopenedIn != c.queue.Meter.RoundTrip {
		c.unopenedIn = c.queue.Meter.RoundTrip
		c.unopened = nil
	}
	c.unopened = append(c.unopened, node)
}

// Open has a request wait for the shared connection. If Redis takes no more connections, the
// requests that have arrived go on pooled ones.
func (c *Client) Open(node *upstream.Node, grant *upstream.AuthGrant) request.Outcome {
	return request.Await(request.ForShared, node, func(done func(error)) {
		grant.User().OpenShared(c.login.Login, func(err error) {
			if errors.Is(err, upstream.ErrNoConnection) {
				c.noteUnopened(node)
				err = nil
			}
			done(err)
		})
	})
}

// ConnFor returns the shared connection for a request. If that is nil, the outcome either stops
// the request, or lets it proceed to a dedicated connection.
func (c *Client) ConnFor(
	req *request.Request, node *upstream.Node, grant *upstream.AuthGrant,
) (*upstream.SharedConn, request.Outcome) {
	if !c.MayOpen(req, node) {
		return nil, request.Proceed()
	}
	if !c.queue.MaySendShared(req, node) {
		return nil, request.WaitFor(request.ForEarlier)
	}
	conn := grant.Join(c.login.DB)
	if conn == nil {
		return nil, c.Open(node, grant)
	}
	if req.Tx != nil || !req.Spec.Stateless { // a pool's health checks do not count
		node.NoteUse(c.common.backend.Now)
	}
	if !givesExactReply(conn, req, c.login.RESP3) {
		return nil, request.Proceed()
	}
	if !req.IsScript() {
		return conn, request.Proceed()
	}

	safe, known := conn.User().Scripts()
	switch {
	case !known && !req.WasAsked(request.AboutAcceptance):
		return nil, askAboutScripts(req, conn)
	case !safe:
		return nil, request.Proceed() // on this server a script's error may read as several replies
	}
	return conn, request.Proceed()
}

func askAboutScripts(req *request.Request, conn *upstream.SharedConn) request.Outcome {
	req.NoteAsked(request.AboutAcceptance)
	return request.Await(request.ForQuestion, conn.Node(), func(done func(error)) {
		conn.User().ProbeScripts(req.IsRead(), func() { done(nil) })
	})
}

// givesExactReply reports whether a client would get the same reply to a request through a
// shared connection as on one of its own.
func givesExactReply(conn *upstream.SharedConn, req *request.Request, resp3 bool) bool {
	if req.Tx != nil {
		if may, _ := conn.User().Transacts(); !may {
			return false // with MULTI refused, its commands would run among other clients'
		}
	}
	switch {
	case resp3:
		return conn.RESP3() // RESP2 cannot be converted upwards
	case req.IsRead() || !mayGetNullArray(req):
		return true
	}
	// Some servers give such a write either of RESP2's two nulls, which RESP3 cannot tell apart.
	return !conn.RESP3() || !conn.MixedNulls()
}

func mayGetNullArray(req *request.Request) bool {
	return req.Spec.Shape(req.Args) == resp.NullArray || (req.Tx != nil && req.Tx.HasNullArrays)
}

// TryCache answers a request without Redis, if nothing of its client's is ahead of it and the
// cache allows.
func (c *Client) TryCache(req *request.Request, conn *upstream.SharedConn) request.Outcome {
	if req.Spec.Flags&command.ChangesOnlyTTL != 0 {
		if outcome := c.trySlack(req, conn); outcome.Stops() {
			return outcome
		}
	}
	if req.SmallReply && req.Tx == nil && !req.IsRead() {
		return request.Proceed() // a plain write neither hits nor needs room
	}
	l := c.inflightTo(conn.Node())
	// safeguard: in-turn
	if l.isEmpty() && !req.Retry.Asking && !c.followsLock(l) {
		if !req.SmallReply && !c.queue.AwaitsShared() {
			if outcome := c.output.Pace(req, 0, maxUnreadHits); outcome.Stops() {
				return outcome
			}
		}
		return c.Hits.answer(req, conn)
	}
	return request.Proceed()
}

// followsLock reports whether the client has a command in flight on another node whose
// reply may grant it a lock. A read after that is as fresh as a Cluster client's would be.
func (c *Client) followsLock(l *inflightList) bool {
	for _, other := range c.inflight {
		if other != l && other.orderingCluster > 0 {
			return true
		}
	}
	return false
}

// Send gives a request its place on a shared connection, within the client's share of it.
func (c *Client) Send(req *request.Request, conn *upstream.SharedConn) request.Outcome {
	node := conn.Node()
	l := c.inflightTo(node)
	if l.conn != conn && !l.isEmpty() {
		// A reload has given the client another user, and with it another connection.
		return request.WaitFor(request.ForEarlier)
	}
	l.conn = conn

	c.estimate(req, l.usage.unmeasured)
	var read *coherence.Read
	way := toRedis
	if req.IsRead() {
		read = l.plan(req)
		way = l.chooseWay(req, read, c.followsLock(l))
	}
	fromCache := way != toRedis && read.Mode == config.ModeCache
	if outcome := c.admit(req, l, fromCache); outcome.Stops() {
		return outcome
	}
	// safeguard: provisional-write
	if !req.IsRead() || req.IsScript() {
		if outcome := c.login.Confirm(node); outcome.Stops() {
			return outcome
		}
	} else {
		c.login.ConfirmBeside(req, node)
	}

	c.queue.NoteSent(req, node)
	if req.IsRead() {
		l.read(req, read, way)
	} else {
		l.write(req)
	}
	if req.Spec.Flags&command.ChangesOnlyTTL != 0 {
		c.afterTTLChange(req, conn)
	}
	return request.Sent()
}

// Learn takes in the Reply that Redis has given one of the client's requests, on any connection.
func (c *Client) Learn(req *request.Request) {
	c.Measure(req)
	switch {
	case req.Spec.Flags&command.ChangesOnlyTTL != 0:
		c.noteTTLChange(req)
	case !req.Spec.Known() && len(req.Reply) > 0 && !req.Verdict().IsError():
		c.common.backend.Advisor.Forwarded(req.Args[0])
	}
}

// Silence returns for how long a node has kept the client waiting, with nothing heard from it.
func (c *Client) Silence(node *upstream.Node, now time.Duration) time.Duration {
	for _, l := range c.inflight {
		if l.node == node && !l.isEmpty() {
			return l.conn.Stalled(now)
		}
	}
	return node.Silent(now)
}
