package proxy

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// routeAlone carries out a command that never takes a line, on a Cluster. Nothing
// else of the client's is in flight.
func (s *session) routeAlone(t *upstream.Topology, spec *command.Spec, req *resp.Request) {
	c := s.cluster
	var reply resp.Reply
	var err error
	switch role := spec.Role; {
	case isHandshake(role):
		reply, err = s.handshakeEverywhere(spec, req)
	case s.locked || !spec.Fits(len(req.Args)):
		reply, err = s.callPrivately(spec, req, s.nowhere())
	case role == command.Multi:
		if reply = s.authenticated(); reply == nil {
			c.transaction, reply = &transaction{slot: hashslot.None}, resp.Reply(resp.OK)
		}
	case role == command.Watch:
		reply, err = s.watchKeys(t, spec, req)
	case role == command.Unwatch:
		reply, err = resp.Reply(resp.OK), s.unwatch()
	case role == command.ClusterMode:
		reply = resp.Reply(resp.OK) // the proxy follows redirects itself, and reads from primaries
	case role == command.Tracking || role == command.Sticky:
		reply, err = s.setEverywhere(t, spec, req)
	case role == command.Caching && slices.ContainsFunc(c.settings, setting.isTracking):
		c.caching, reply = bytes.Clone(req.Raw), resp.Reply(resp.OK)
	case role == command.Wait || role == command.WaitAOF:
		s.inBackground(spec, req, func(req *resp.Request) (resp.Reply, error) { return s.waitEverywhere(spec, req) })
		return
	case role == command.SUnsubscribe && len(req.Args) == 1:
		reply, err = s.leaveShards(spec, req)
	default:
		s.spread(t, spec, req)
		return
	}
	s.answerOrFail(spec, reply, err)
}

func (s *session) answerOrFail(spec *command.Spec, reply resp.Reply, err error) {
	if err != nil {
		s.fail(spec, err)
	} else {
		s.answer(reply)
	}
}

func (s *session) nowhere() place { return place{slot: hashslot.None, node: s.defaultNode()} }

// toNodeAlone is toNode for a command that takes a spare or private connection.
func (s *session) toNodeAlone(spec *command.Spec, req *resp.Request, at place, g *gather) {
	var reply resp.Reply
	var err error
	if c, isSubscription := subscriptionRoles[spec.Role]; isSubscription && c.family != shardChannels {
		// Channels and patterns share a count, so they stay on one connection.
		at = s.nowhere()
		for _, p := range s.privates {
			if p.subscriptions[channels]+p.subscriptions[patterns] > 0 {
				at.node = p.conn.Node()
			}
		}
	}
	switch {
	case spec.Route == command.Spare:
		reply, err = s.spareReply(at.node, spec, req)
	case spec.Flags&command.Blocks != 0 && g == nil:
		s.inBackground(spec, req, func(req *resp.Request) (resp.Reply, error) { return s.callPrivately(spec, req, at) })
		return
	case spec.Role == command.Stream:
		var p *private
		if p, err = s.openPrivate(at.node); err == nil {
			p.send(spec, req)
			return
		}
	default:
		reply, err = s.callPrivately(spec, req, at)
	}
	if err != nil {
		s.failPart(g, spec, err)
	} else {
		s.answerPart(g, reply)
	}
}

// inBackground sees a command that may block through on another goroutine. The
// session is parked meanwhile, so that it notices if the client leaves.
func (s *session) inBackground(spec *command.Spec, req *resp.Request, run func(*resp.Request) (resp.Reply, error)) {
	raw := keep(req.Raw)
	s.cluster.blocked, s.phase = true, parked
	go s.locking(func() {
		reply, err := run(&resp.Request{Args: resp.Split(nil, raw), Raw: raw})
		s.answerOrFail(spec, reply, err)
		s.cluster.blocked = false
		s.flush()
		s.changed.Broadcast()
		s.unpark()
	})
}

func (s *session) inBackgroundCall() bool { return s.cluster != nil && s.cluster.blocked }

// callPrivately runs a command on the private connection to its slot's node, and
// follows redirects. The reply is nil for a subscription, whose confirmations the
// client has had.
func (s *session) callPrivately(spec *command.Spec, req *resp.Request, at place) (resp.Reply, error) {
	caching := s.cluster.takeCaching()
	return s.insist(at, func(node *upstream.Node, asking bool) (resp.Reply, error) {
		p, err := s.openPrivate(node)
		if err != nil {
			return nil, err
		}
		if at.slot != hashslot.None && spec.Route != command.Read {
			s.noteWrite(node)
		}
		requests, count := withPrefixes(req.Raw, caching, asking)
		replies, err := p.call(requests, count+1, p.expectationOf(spec, req))
		if err != nil {
			return nil, err
		}
		return replies[count], nil
	})
}

func (c *clusterState) takeCaching() (request []byte) {
	request, c.caching = c.caching, nil
	return request
}

// withPrefixes puts ahead of requests the commands that cover only the next one,
// and counts those.
func withPrefixes(requests, caching []byte, asking bool) ([]byte, int) {
	switch {
	case asking: // it would use up CLIENT CACHING, or the other way round
		return slices.Concat(askingRequest, requests), 1
	case caching != nil:
		return slices.Concat(caching, requests), 1
	}
	return requests, 0
}

// handshakeEverywhere has a handshake judged on a spare connection, and brings
// the private ones into line with it.
func (s *session) handshakeEverywhere(spec *command.Spec, req *resp.Request) (resp.Reply, error) {
	reply, err := s.spareReply(s.defaultNode(), spec, req)
	if err != nil || reply.IsError() {
		return reply, err
	}
	c := s.cluster
	if spec.Role == command.Reset {
		c.transaction, c.watch, c.settings, c.caching = nil, nil, nil, nil
	}
	s.releasePrivates()
	for _, p := range slices.Clone(s.privates) {
		if _, err := p.call(req.Raw, 1, p.expectationOf(spec, req)); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

// setting is a command that sets state on every private connection of a client.
type setting struct {
	spec    *command.Spec
	request []byte
}

func (st setting) isTracking() bool { return st.spec.Role == command.Tracking }

func (s *session) setEverywhere(t *upstream.Topology, spec *command.Spec, req *resp.Request) (reply resp.Reply, err error) {
	c := s.cluster
	has := func(word string) bool {
		return slices.ContainsFunc(req.Args, func(arg []byte) bool { return is(arg, word) })
	}
	if spec.Role == command.Tracking && has("redirect") {
		return resp.AppendError(nil, "ERR nearside: CLIENT TRACKING cannot REDIRECT on a Cluster; use RESP3"), nil
	}
	nodes := []*upstream.Node{s.defaultNode()}
	for _, p := range s.privates {
		nodes = append(nodes, p.conn.Node())
	}
	if has("bcast") {
		nodes = append(nodes, t.Primaries...) // the others are told when they are first needed
	}
	for i, node := range nodes {
		if slices.Index(nodes, node) == i {
			if reply, err = s.callPrivately(spec, req, place{slot: hashslot.None, node: node}); err != nil || reply.IsError() {
				return reply, err
			}
		}
	}
	c.settings = slices.DeleteFunc(c.settings, func(st setting) bool { return st.spec == spec })
	if !has("off") {
		c.settings = append(c.settings, setting{spec, bytes.Clone(req.Raw)})
	}
	c.optIn = len(c.settings) == 1 && c.settings[0].spec == spec && has("optin")
	return reply, nil
}

// replay gives a new private connection the client's settings.
func (c *clusterState) replay(p *private) error {
	for _, st := range c.settings {
		req := &resp.Request{Args: resp.Split(nil, st.request), Raw: st.request}
		replies, err := p.call(st.request, 1, p.expectationOf(st.spec, req))
		if err == nil && replies[0].IsError() {
			p.release()
			err = &upstream.Refusal{Reply: replies[0]}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveShards is SUNSUBSCRIBE from every shard channel, on whichever nodes.
func (s *session) leaveShards(spec *command.Spec, req *resp.Request) (reply resp.Reply, err error) {
	subscribed := slices.DeleteFunc(slices.Clone(s.privates), func(p *private) bool { return p.subscriptions[shardChannels] == 0 })
	if len(subscribed) == 0 {
		return s.callPrivately(spec, req, s.nowhere())
	}
	for _, p := range subscribed {
		if reply, err = s.callPrivately(spec, req, place{slot: hashslot.None, node: p.conn.Node()}); err != nil || reply != nil {
			break
		}
	}
	return reply, err
}

// waitEverywhere is WAIT or WAITAOF on every node that the client has written to.
// Each count in the reply is the lowest of theirs.
func (s *session) waitEverywhere(spec *command.Spec, req *resp.Request) (resp.Reply, error) {
	var nodes []*upstream.Node
	written, beyondReach := s.cluster.written, false
	for node, recently := range written {
		if written[node] = false; s.topology.Has(node) {
			nodes = append(nodes, node)
		} else {
			delete(written, node)
			beyondReach = beyondReach || recently
		}
	}
	if beyondReach {
		return resp.AppendError(nil, "ERR nearside: a node that took this client's writes is no longer a primary, so they may be lost"), nil
	}
	if len(nodes) == 0 {
		nodes = append(nodes, s.defaultNode())
	}
	privates := make([]*private, len(nodes))
	for i, node := range nodes {
		var err error
		if privates[i], err = s.openPrivate(node); err == nil {
			err = privates[i].coverWrites(spec.Role)
		}
		if err != nil {
			return nil, err
		}
	}
	captures := make([]*capture, len(nodes))
	for i, p := range privates {
		captures[i] = p.start(req.Raw, 1, p.expectationOf(spec, req))
	}
	var lowest []resp.Reply
	for i, p := range privates {
		replies, err := p.replies(captures[i])
		if err != nil {
			return nil, err
		}
		lowest = append(lowest, replies[0])
	}
	return combine(lowest, func(a, b int64) int64 { return min(a, b) }), nil
}
