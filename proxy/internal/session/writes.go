package session

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

const (
	orphanedWrites  = "ERR nearside: a node that took this client's writes has restarted or been replaced, so they may be lost"
	uncoveredWrites = "ERR nearside: inside a transaction this would not count the client's earlier writes: send it after EXEC"
)

// writes is where a client's writes to one node have gone, for WAIT and WAITAOF. Those give
// the true count or an error, although the writes went on other connections (marker.go).
type writes struct {
	wrote, recent bool     // ever, and since the last WAIT that got its count
	generation    int      // the node's, at the first of the recent ones
	covering      *private // whose WAIT covers them all
	onDisk        bool     // and so does its WAITAOF
	writtenKey    []byte   // one that Redis has let it write
	unmarkable    bool     // it has been told that no marker is allowed, so its next write stands for one
}

// noteWrite records a write on a private connection, or with nil on the line.
func (v *visit) noteWrite(p *private) {
	if !v.wrote || v.unmarkable {
		v.covering = p
		v.onDisk = true
		v.unmarkable = false
	} else if v.covering != p {
		v.covering = nil
	}
	v.wrote = true
	v.noteUnconfirmed()
}

func (v *visit) noteUnconfirmed() {
	if !v.recent {
		v.generation = v.node.Generation()
	}
	v.recent = v.wrote
}

// fellShort reports whether it is a WAIT or WAITAOF that got fewer copies than it asked for.
func (e *request) fellShort() bool {
	reply := resp.Reply(e.reply)
	fewer := func(count resp.Reply, arg int) bool {
		got, counted := count.Int()
		asked, _ := resp.ParseInt(e.args[arg])
		return counted && got < asked
	}
	switch role := e.spec.Role; {
	case !e.isWait() || len(reply) == 0 || !e.spec.Fits(len(e.args)):
		return false
	case reply.IsError():
		return true
	case role == command.Wait:
		return fewer(reply, 1)
	}
	return reply.Len() == 2 && (fewer(reply.At(0), 1) || fewer(reply.At(1), 2))
}

func (e *request) isWait() bool { return e.spec.Role == command.Wait || e.spec.Role == command.WaitAOF }

// covers reports whether a WAIT on a connection, or with aof a WAITAOF, counts all the writes.
func (w *writes) covers(p *private, aof bool) bool {
	return !w.wrote || (w.covering == p && (w.onDisk || !aof))
}

// isOrphaned reports whether writes since the last WAIT went to a server that has been replaced.
func (v *visit) isOrphaned() bool {
	return v.recent && (v.node.Closed() || v.generation != v.node.Generation())
}

// hasOrphans is for a WAIT on its way to a node. It reports whether writes since the last
// WAIT went to a server whose place that node's has taken.
func (id *identity) hasOrphans(node *upstream.Node) bool {
	t := id.s.topology
	for _, v := range id.visits {
		replaced := v.recent && v.node != node && !t.IsCluster()
		if replaced || (v.node == node && v.isOrphaned()) {
			return true
		}
	}
	for _, process := range id.inherited.servers {
		if !slices.ContainsFunc(t.Primaries, func(n *upstream.Node) bool { return process.MayBe(n.Process()) }) {
			return true
		}
	}
	return false
}

// takeOrphans is hasOrphans, after which those writes no longer count.
func (id *identity) takeOrphans(node *upstream.Node) bool {
	found := id.hasOrphans(node)
	id.inherited.servers = nil
	id.inherited.recent = false
	for _, v := range id.visits {
		if v.node == node || !id.s.topology.IsCluster() {
			v.recent = false
		}
	}
	return found
}

// inheritedWrites is what a client has written through another process, before an upgrade.
// Nothing says to which node, so each visit starts with them.
type inheritedWrites struct {
	wrote, recent bool // as in writes
	// servers took the recent ones. The zero Process is one that is known to have been replaced.
	servers []upstream.Process
	key     []byte
}

func (in *inheritedWrites) at(node *upstream.Node) writes {
	return writes{wrote: in.wrote, recent: in.recent, generation: node.Generation(), writtenKey: bytes.Clone(in.key)}
}

// exportWrites describes the client's writes for the next process.
func (id *identity) exportWrites(state *clientstate.Client) {
	state.Wrote = id.inherited.wrote
	state.WrittenKey = id.inherited.key
	state.Unconfirmed = slices.Clone(id.inherited.servers)
	state.Confirmed = !id.inherited.recent
	for _, v := range id.visits {
		state.Wrote = state.Wrote || v.wrote
		state.Confirmed = state.Confirmed && !v.recent
		if len(v.writtenKey) > 0 {
			state.WrittenKey = bytes.Clone(v.writtenKey)
		}
		process := v.node.Process()
		if v.isOrphaned() {
			process = upstream.Process{}
		}
		if v.recent && !slices.Contains(state.Unconfirmed, process) {
			state.Unconfirmed = append(state.Unconfirmed, process)
		}
	}
}

// importWrites takes that description in. It visits the primaries at once, so that a failover
// shows even if it comes before the client's next request.
func (id *identity) importWrites(state *clientstate.Client) {
	router := id.s.hub.router
	id.inherited = inheritedWrites{wrote: state.Wrote, recent: state.Wrote && !state.Confirmed, servers: state.Unconfirmed, key: state.WrittenKey}
	if id.inherited.recent && router.Known() {
		for _, node := range router.Topology().Primaries {
			id.visit(node)
		}
	}
}

// takeMiscount returns the error for a WAIT or WAITAOF that is being queued in a transaction,
// or nothing if Redis's count will be true. It is too late for a marker: Redis counts only
// what came before MULTI. Like takeOrphans, it tells of a replaced server only once.
func (p *private) takeMiscount(role command.Role) string {
	id, node := &p.s.who, p.conn.Node()
	if id.hasOrphans(node) {
		id.takeOrphans(node)
		return orphanedWrites
	}
	id.visit(node)
	for _, v := range id.visits {
		elsewhere := v.node != node && v.wrote && p.s.topology.Has(v.node)
		if elsewhere || (v.node == node && node.WaitCountsOwnWrites() && !v.covers(p, role == command.WaitAOF)) {
			p.s.privates.waits = true // so the next transaction gets a marker
			return uncoveredWrites
		}
	}
	return ""
}

// withErrors returns EXEC's reply with errors in place of some of its elements.
func withErrors(reply resp.Reply, errors map[int]string) resp.Reply {
	if len(errors) == 0 || reply.Len() == 0 {
		return reply
	}
	amended, i := resp.AppendHeader(nil, resp.Array, reply.Len()), 0
	for element := range reply.Elements() {
		if text, replaced := errors[i]; replaced && !element.IsError() {
			element = resp.AppendError(nil, text)
		}
		amended = append(amended, element...)
		i++
	}
	return amended
}
