package proxy

import (
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// On a Cluster, commands on the lines are pipelined as on one server, with a lane
// for each node. Everything else goes one command at a time, so that a redirect
// can be followed before the next command is sent.

const crossSlot = "CROSSSLOT Keys in request don't hash to the same slot"

// clusterState is what a session needs only on a Cluster.
type clusterState struct {
	keys     [][]byte // scratch
	inFlight map[int]slotUse
	written  map[*upstream.Node]bool // true if it was since the last WAIT
	blocked  bool                    // a goroutine is seeing a blocking command through

	transaction *transaction
	watch       *watchedSlot
	settings    []setting // to replay on each new private connection
	optIn       bool      // its tracking covers only what follows CLIENT CACHING
	caching     []byte    // the CLIENT CACHING that goes ahead of the next command
}

func (s *session) routeInCluster(t *upstream.Topology, spec *command.Spec, req *resp.Request) bool {
	if s.cluster == nil {
		s.cluster = &clusterState{inFlight: map[int]slotUse{}, written: map[*upstream.Node]bool{}}
	}
	c := s.cluster
	if c.transaction != nil && spec.Role != command.Reset {
		s.queue(spec, req)
		return true
	}
	if i := slices.IndexFunc(s.privates, (*private).decidesReplies); i >= 0 {
		_, isSubscription := subscriptionRoles[spec.Role]
		if p := s.privates[i]; p.raw || (!isSubscription && spec.Role != command.Reset) {
			p.send(spec, req)
			return true
		}
	}
	if spec.Route == command.Read || spec.Route == command.Write {
		if len(s.privates) == 0 || s.settle() {
			s.spread(t, spec, req)
			return true
		}
	} else if s.settle() {
		s.routeAlone(t, spec, req)
		return true
	}
	return false
}

// defaultNode is where commands without keys go.
func (s *session) defaultNode() *upstream.Node { return s.topology.Owner(hashslot.None) }

// placeOf finds a command's slot and node. The slot may be hashslot.Mixed.
func (s *session) placeOf(t *upstream.Topology, spec *command.Spec, args [][]byte) place {
	if spec.Cache == command.OneKey && len(args) > 1 { // most hits, spared the list of keys
		slot := hashslot.Of(args[1])
		return place{slot: slot, node: t.Owner(slot)}
	}
	c := s.cluster
	if spec.Known() {
		c.keys = spec.AppendKeys(c.keys[:0], args)
	} else {
		c.keys = s.unknownKeys(c.keys[:0], args)
	}
	at := place{slot: hashslot.OfAll(c.keys)}
	if clear(c.keys); at.slot != hashslot.Mixed {
		at.node = t.Owner(at.slot)
	}
	return at
}

// toNode takes a read or a write to one node, by the line if it can.
func (s *session) toNode(spec *command.Spec, req *resp.Request, at place, g *gather) {
	c := s.cluster
	if spec.Route == command.Write {
		if c.mayOvertake(at.slot, spec, req.Args) && !s.await(func() bool { return c.inFlight[at.slot].commands == 0 }) {
			return
		}
		// A PUBLISH or a FLUSHALL must not overtake a write, which may yet be redirected.
		overtakes := at.slot == hashslot.None && (len(c.inFlight) > 0 || (g == nil && s.busyElsewhere(at.node)))
		if s.noteWrite(at.node); overtakes && !s.drain() {
			return
		}
	}
	if s.retries > 0 || s.srv.upstream.Known() != s.topology {
		// An earlier command is being redirected, or has been, while this one waited.
		if s.drain(); !at.pinned {
			s.topology = s.srv.upstream.Known()
			at.node = s.topology.Owner(at.slot)
		}
	}
	if s.fitsLine(spec, req) && !c.needsPrivate() && s.onLine(spec, req, at, g) {
		return
	}
	if !s.drain() {
		return
	}
	if reply, err := s.callPrivately(spec, req, at); err != nil {
		s.failPart(g, spec, err)
	} else {
		s.answerPart(g, reply)
	}
}

func (s *session) busyElsewhere(node *upstream.Node) bool {
	return slices.ContainsFunc(s.lanes, func(l *lane) bool { return l.node != node && l.head != nil })
}

// noteWrite remembers a node for the client's next WAIT.
func (s *session) noteWrite(node *upstream.Node) {
	if s.wrote = true; s.cluster != nil && !s.cluster.written[node] {
		s.cluster.written[node] = true
	}
}

// skipsCache reports whether the client's reads have to reach Redis.
func (c *clusterState) skipsCache() bool { return c.watch != nil || len(c.settings) > 0 }

// needsPrivate reports whether its next command depends on its connection's state.
func (c *clusterState) needsPrivate() bool {
	return c.caching != nil || len(c.settings) > 1 || (len(c.settings) == 1 && !c.optIn)
}

// keyPositions is where a command's keys are, as COMMAND INFO says.
type keyPositions struct{ first, last, step int64 }

// unknownKeys finds the keys of a command that the table lacks. Where the server
// will not say, the command goes to any node and follows the redirect.
func (s *session) unknownKeys(keys, args [][]byte) [][]byte {
	name := strings.ToLower(string(args[0]))
	known, ok := s.srv.keySpecs.Load(name)
	if !ok {
		var reply resp.Reply
		node, login := s.defaultNode(), s.login
		err := s.reach(node, func() (err error) {
			reply, err = node.Ask(login, resp.Command("COMMAND", "INFO", name), true)
			return err
		})
		if err != nil || reply.At(0).Len() < 6 {
			return keys
		}
		var p keyPositions
		p.first, _ = reply.At(0).At(3).Int()
		p.last, _ = reply.At(0).At(4).Int()
		p.step, _ = reply.At(0).At(5).Int()
		known, _ = s.srv.keySpecs.LoadOrStore(name, p)
	}
	p := known.(keyPositions)
	if p.last < 0 {
		p.last += int64(len(args))
	}
	for i := p.first; i > 0 && i <= p.last && i < int64(len(args)); i += max(p.step, 1) {
		keys = append(keys, args[i])
	}
	return keys
}
