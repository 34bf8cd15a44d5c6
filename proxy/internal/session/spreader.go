package session

import (
	"bytes"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/cluster"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// spreader gives each request its place on a Cluster, or replaces it by its parts, which
// are then routed like any other. Reads and writes are pipelined as on one server.
// Everything else goes alone, so that a redirect can be followed before the next is sent.
type spreader struct {
	s        *Session
	settings []setting // to repeat on each new private connection
	optIn    bool      // its tracking covers only what follows CLIENT CACHING
	caching  []byte    // the CLIENT CACHING that goes ahead of the next command

	notifying []*upstream.Node // the primaries when it subscribed to keyspace notifications; nil if it has not
}

// setting is a command that sets state on every private connection of a client.
type setting struct {
	spec *command.Spec
	raw  []byte
}

func (sp *spreader) reset() { *sp = spreader{s: sp.s} }

// skipsCache reports whether the client's reads have to reach Redis.
func (sp *spreader) skipsCache() bool { return len(sp.settings) > 0 || sp.s.privates.watching() != nil }

// needsPrivate reports whether its commands depend on its connections' state.
func (sp *spreader) needsPrivate() bool { return len(sp.settings) > 0 && !sp.optIn }

func (sp *spreader) takeCaching() (request []byte) {
	request, sp.caching = sp.caching, nil
	return request
}

func (sp *spreader) spread(e *request) wait {
	s, role, watch := sp.s, e.spec.Role, sp.s.privates.watching()
	if s.queue.alone > 0 || (!e.isData() && !s.queue.settled()) {
		return forEarlier
	}
	slot, reason := sp.slotOf(e)
	if reason != notWaiting || e.state != unsent {
		return reason
	}
	c, subscribes := subscriptionRoles[role]
	switch e.placed, e.alone = true, !e.isData(); {
	case s.who.locked || (!e.spec.Fits(len(e.args)) && !e.isHandshake()): // for Redis's error
	case e.isHandshake():
		sp.toEach(e, sp.connections(func(*private) bool { return true }), cluster.Same)
	case role == command.Watch && slot != hashslot.Mixed && watch != nil && slot != watch.watch.slot && s.topology.Owner(slot) != watch.conn.Node():
		e.refuse(cluster.CrossSlot)
	case e.mutes():
		e.refuse("ERR nearside: on a Cluster, CLIENT REPLY can only be ON: a write whose redirect is not seen would be lost")
	case role == command.Unwatch && watch != nil:
		e.place = topology.AtNode(watch.conn.Node())
	case role == command.Unwatch, role == command.ClusterMode: // the proxy follows redirects itself, and reads from primaries
		e.answer([]byte(resp.OK))
	case role == command.Tracking || role == command.Sticky:
		sp.setEverywhere(e)
	case role == command.Caching && slices.ContainsFunc(sp.settings, func(st setting) bool { return st.spec.Role == command.Tracking }):
		sp.caching, e.alone = bytes.Clone(e.raw), false
		e.answer([]byte(resp.OK))
	case role == command.Wait || role == command.WaitAOF:
		sp.waitEverywhere(e)
	case role == command.SUnsubscribe && len(e.args) == 1:
		sp.toEach(e, sp.connections(func(p *private) bool { return p.subscriptions[shardChannels] > 0 }), nil)
	case subscribes && c.family != shardChannels:
		sp.subscribe(e)
	default:
		e.prefix = sp.takeCaching()
		if parts, merge := cluster.Spread(s.topology, &s.hub.scans, e.spec, e.args, slot, s.self); parts != nil {
			sp.divide(e, parts, merge)
		} else if e.place.Slot = slot; slot == hashslot.Mixed {
			e.refuse(cluster.CrossSlot)
		}
	}
	return notWaiting
}

// slotOf finds a command's slot. For one that the table lacks, Redis is asked where its keys
// are. Where it will not say, the command goes to any node and follows the redirect.
func (sp *spreader) slotOf(e *request) (int, wait) {
	s, h := sp.s, sp.s.hub
	if e.spec.Known() || !s.topology.IsCluster() || s.who.locked {
		return s.topology.SlotOf(e.spec, e.args), notWaiting
	}
	name := strings.ToLower(string(e.args[0][:min(len(e.args[0]), 64)]))
	question := keyQuestion{s.who.login.UserName(), name}
	if positions, ask := h.keySpecs.find(question, s.now); !ask || e.sought {
		return positions.Slot(e.args), notWaiting
	}
	node := s.who.defaultNode()
	if v, reason := s.who.admit(e, node); v == nil {
		return hashslot.None, reason
	}
	e.sought = true
	return hashslot.None, s.waiter.await(e, forProbe, node, func(done func(error)) {
		node.Ask(s.who.login.Credentials, resp.Command("COMMAND", "INFO", name), 1, func(replies []resp.Reply, err error) {
			if err == nil && !replies[0].HasCode("BUSY") {
				h.keySpecs.learn(question, replies[0], h.env.Host.Now())
			}
			done(nil)
		})
	})
}

// self returns the proxy as this client is to reach it.
func (s *Session) self() cluster.Self {
	cfg := s.hub.Config()
	self := cluster.Self{Host: "127.0.0.1", TLS: cfg.TLS != nil}
	if host, port, err := net.SplitHostPort(cfg.Announce); err == nil {
		self.Host = host
		self.Port, _ = strconv.Atoi(port)
	} else if tcp, ok := s.conn.LocalAddr().(*net.TCPAddr); ok {
		self.Host, self.Port = tcp.IP.String(), tcp.Port
	}
	return self
}

// divide replaces a request by its parts. Without a merge, the client gets each part's reply.
func (sp *spreader) divide(e *request, parts []cluster.Part, merge cluster.Merge) (made []*request) {
	s, last := sp.s, e
	var g *gather
	if merge != nil {
		g = &gather{parts: len(parts), merge: merge}
	}
	for _, part := range parts {
		raw := part.Request
		if raw == nil {
			raw = e.raw
		}
		next := s.newRequest(e.spec, raw)
		next.batch, next.placed, next.place, next.alone, next.gather, next.prefix = e.batch, true, part.Target, e.alone, g, e.prefix
		s.queue.insert(next, last)
		made, last = append(made, next), next
	}
	e.alone = false
	e.answer(nil)
	return made
}

func (sp *spreader) connections(has func(*private) bool) (chosen []*private) {
	return slices.DeleteFunc(slices.Clone(sp.s.privates.all), func(p *private) bool { return !has(p) })
}

// toEach sends a request on each of the connections, or to any node if there is none.
func (sp *spreader) toEach(e *request, connections []*private, merge cluster.Merge) {
	var parts []cluster.Part
	for _, p := range connections {
		parts = append(parts, cluster.Part{Target: topology.AtNode(p.conn.Node())})
	}
	if len(parts) > 0 {
		for i, part := range sp.divide(e, parts, merge) {
			part.mirror = connections[i].mirror
		}
	}
}

// subscribe keeps channels and patterns on one connection, since they share a count. A
// node tells only of its own keys, so what may be a keyspace notification is also
// subscribed to on every other primary.
func (sp *spreader) subscribe(e *request) {
	s, role := sp.s, e.spec.Role
	if len(s.privates.all) == 0 {
		sp.notifying = nil // its earlier subscriptions have ended
	}
	e.place = topology.AtNode(s.who.defaultNode())
	if p := s.privates.find(func(p *private) bool { return !p.mirror && p.hasUnshardedSubscriptions() }); p != nil {
		e.place = topology.AtNode(p.conn.Node())
	}
	var parts []cluster.Part
	if role == command.Unsubscribe || role == command.PUnsubscribe {
		for _, p := range sp.connections(func(p *private) bool { return p.mirror }) {
			parts = append(parts, cluster.Part{Target: topology.AtNode(p.conn.Node())})
		}
	} else if args := slices.DeleteFunc(slices.Clone(e.args[1:]), func(name []byte) bool { return !mayNameKeyspace(name, role) }); len(args) > 0 {
		if sp.notifying == nil {
			sp.notifying = s.topology.Primaries
		}
		for _, node := range s.topology.Primaries {
			if node != e.place.Node {
				parts = append(parts, cluster.Part{Target: topology.AtNode(node), Request: resp.AppendCommand(nil, slices.Concat(e.args[:1], args)...)})
			}
		}
	}
	if len(parts) > 0 {
		made := sp.divide(e, append(parts, cluster.Part{Target: e.place}), nil)
		for _, part := range made[:len(parts)] {
			part.mirror, part.silent = true, true
		}
	}
}

// followPrimaries closes a subscriber to keyspace notifications once there is a primary that it
// does not hear. Its library then subscribes again, where it would have missed them for good.
func (sp *spreader) followPrimaries() {
	s, t := sp.s, sp.s.hub.router.Topology()
	if sp.notifying == nil || t == nil {
		return
	}
	subscribed := s.privates.find((*private).hasUnshardedSubscriptions)
	unheard := slices.ContainsFunc(t.Primaries, func(n *upstream.Node) bool { return !slices.Contains(sp.notifying, n) })
	if subscribed != nil && unheard {
		s.lose("the Cluster has a new primary, whose keyspace notifications it would miss")
	}
}

func mayNameKeyspace(name []byte, role command.Role) bool {
	const prefix = "__key"
	wild := bytes.IndexAny(name, `*?[\`)
	return bytes.HasPrefix(name, []byte(prefix)) || (role == command.PSubscribe && wild >= 0 && strings.HasPrefix(prefix, string(name[:wild])))
}

func (sp *spreader) setEverywhere(e *request) {
	s, spec, raw := sp.s, e.spec, bytes.Clone(e.raw)
	has := func(word string) bool {
		return slices.ContainsFunc(e.args, func(arg []byte) bool { return upstream.Is(arg, word) })
	}
	if spec.Role == command.Tracking && has("redirect") {
		e.refuse("ERR nearside: CLIENT TRACKING cannot REDIRECT on a Cluster; use RESP3")
		return
	}
	var parts []cluster.Part
	for _, node := range s.topology.Primaries { // the others are told when they are first needed
		if node == s.who.defaultNode() || s.privates.to(node, false) != nil || has("bcast") {
			parts = append(parts, cluster.Part{Target: topology.AtNode(node)})
		}
	}
	off, optIn := has("off"), has("optin")
	sp.divide(e, parts, func(replies []resp.Reply) resp.Reply {
		reply := cluster.Same(replies)
		if !reply.IsError() {
			if sp.settings = slices.DeleteFunc(sp.settings, func(st setting) bool { return st.spec == spec }); !off {
				sp.settings = append(sp.settings, setting{spec, raw})
			}
			sp.optIn = len(sp.settings) == 1 && sp.settings[0].spec == spec && optIn
		}
		return reply
	})
}

// replay gives a new private connection the client's settings.
func (sp *spreader) replay(p *private) {
	for _, st := range sp.settings {
		p.spent = true
		p.sendOwn(st.raw, expectation{purpose: required, role: st.spec.Role, args: resp.Split(nil, st.raw)})
	}
}

// waitEverywhere is WAIT or WAITAOF on every node that the client has written to.
func (sp *spreader) waitEverywhere(e *request) {
	var parts []cluster.Part
	if who := &sp.s.who; who.inherited.wrote { // nothing says to which
		for _, node := range sp.s.topology.Primaries {
			who.visit(node)
		}
	}
	beyondReach := false
	for _, v := range sp.s.who.visits {
		if v.wrote && sp.s.topology.Has(v.node) {
			parts = append(parts, cluster.Part{Target: topology.AtNode(v.node)})
		} else {
			beyondReach, v.recent = beyondReach || v.recent, false
		}
	}
	if beyondReach {
		e.refuse(orphanedWrites)
	} else if len(parts) > 0 {
		sp.divide(e, parts, cluster.Lowest)
	}
}
