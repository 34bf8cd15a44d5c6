package dedicated

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// WAIT and WAITAOF count the copies of what their own connection has written, but a client's
// writes have mostly gone on the shared one. They still give the true count, or else one of
// these errors. This file knows where the writes went, and marker.go makes them count.
const (
	// LostWrites is the error for a WAIT whose writes went to a server that has been replaced.
	LostWrites = "ERR nearside: a node that took this client's writes has restarted or been replaced, " +
		"so they may be lost"
	uncountedWrites = "ERR nearside: inside a transaction this would not count the client's earlier writes: " +
		"send it after EXEC"
)

// maxWrittenKey is how much of a key's name is remembered for a marker.
const maxWrittenKey = 256

// Writes is where a client's writes have gone.
type Writes struct {
	// UsesWait says that the client has sent WAIT. From then on it keeps its dedicated
	// connections, and sends all its writes there.
	UsesWait bool

	queue     *request.Queue
	nodes     []*nodeWrites
	inherited WriteHistory
	keys      [][]byte // scratch
}

// WriteHistory is what a client has written through one process, for the next after an upgrade.
// It does not say to which node, so it counts for each.
type WriteHistory struct {
	Wrote       bool // ever
	Unconfirmed bool // since its last WAIT that got its count
	// Servers took the unconfirmed writes. The zero Process is one that is known to have been replaced.
	Servers []upstream.Process
	Key     []byte // one that Redis has let it write
}

// nodeWrites is a client's writes to one node.
type nodeWrites struct {
	node        *upstream.Node
	wrote       bool   // ever
	unconfirmed bool   // since the last WAIT that got its count
	generation  int    // the node's, at the first of the unconfirmed ones
	key         []byte // one that Redis has let it write

	// coveredBy is the connection on which WAIT counts them all, or nil. With onDisk so does WAITAOF.
	coveredBy *Conn
	onDisk    bool
	// unmarkable says that the client has been told that no marker is allowed. Its next write stands for one.
	unmarkable bool
}

// to returns the client's writes to a node.
func (w *Writes) to(node *upstream.Node) *nodeWrites {
	for _, writes := range w.nodes {
		if writes.node == node {
			return writes
		}
	}
	w.nodes = slices.DeleteFunc(w.nodes, func(old *nodeWrites) bool { return old.node.Closed() && !old.unconfirmed })
	writes := &nodeWrites{
		node:        node,
		wrote:       w.inherited.Wrote,
		unconfirmed: w.inherited.Unconfirmed,
		generation:  node.Generation(),
		key:         bytes.Clone(w.inherited.Key),
	}
	w.nodes = append(w.nodes, writes)
	return writes
}

// NoteNode must be told of each node that the client uses, since inherited writes may have gone there.
func (w *Writes) NoteNode(node *upstream.Node) {
	if w.inherited.Wrote {
		w.to(node)
	}
}

// NoteShared records a write on a node's shared connection.
func (w *Writes) NoteShared(node *upstream.Node) { w.noteWrite(node, nil) }

func (w *Writes) noteWrite(node *upstream.Node, conn *Conn) {
	writes := w.to(node)
	switch {
	case !writes.wrote || writes.unmarkable:
		writes.coveredBy = conn
		writes.onDisk = true
		writes.unmarkable = false
	case writes.coveredBy != conn:
		writes.coveredBy = nil
	}
	writes.wrote = true
	writes.noteUnconfirmed()
}

// NoteAccepted remembers a key that a node has let the client write, for a marker's name.
func (w *Writes) NoteAccepted(req *request.Request, node *upstream.Node) {
	write := &req.Command
	if req.Tx != nil {
		for i := range req.Tx.Commands {
			if req.Tx.Commands[i].Spec.ChangesData() {
				write = &req.Tx.Commands[i]
			}
		}
	}
	if write.Spec.Role == command.Exec || !write.Spec.ChangesData() {
		return
	}
	w.keys = write.Spec.AppendKeys(w.keys[:0], write.Args)
	if len(w.keys) > 0 {
		key := w.keys[0]
		writes := w.to(node)
		writes.key = append(writes.key[:0], key[:min(len(key), maxWrittenKey)]...)
	}
	clear(w.keys)
}

func (n *nodeWrites) noteUnconfirmed() {
	if !n.unconfirmed {
		n.generation = n.node.Generation()
	}
	n.unconfirmed = n.wrote
}

// areCounted reports whether a WAIT or a WAITAOF on a connection counts all the writes.
func (n *nodeWrites) areCounted(conn *Conn, wait command.Role) bool {
	return !n.wrote || (n.coveredBy == conn && (n.onDisk || wait != command.WaitAOF))
}

// areLost reports whether the unconfirmed writes went to a server that has been replaced.
func (n *nodeWrites) areLost() bool {
	return n.unconfirmed && (n.node.Closed() || n.generation != n.node.Generation())
}

// hasLost is for a WAIT on its way to a node. It reports whether unconfirmed writes went to a
// server whose place that node's has taken.
func (w *Writes) hasLost(node *upstream.Node) bool {
	nodes := w.queue.Topology
	for _, writes := range w.nodes {
		if writes.node == node && writes.areLost() {
			return true
		}
		if writes.node != node && writes.unconfirmed && !nodes.IsCluster() {
			return true // the sentinels have named another primary
		}
	}
	for _, server := range w.inherited.Servers {
		stillServes := func(primary *upstream.Node) bool { return server.MayBe(primary.Process()) }
		if !slices.ContainsFunc(nodes.Primaries, stillServes) {
			return true
		}
	}
	return false
}

// takeLost is hasLost, after which those writes no longer count as unconfirmed.
func (w *Writes) takeLost(node *upstream.Node) bool {
	lost := w.hasLost(node)
	w.inherited.Servers = nil
	w.inherited.Unconfirmed = false
	for _, writes := range w.nodes {
		if writes.node == node || !w.queue.Topology.IsCluster() {
			writes.unconfirmed = false
		}
	}
	return lost
}

// TakeNodes returns the primaries of a Cluster that a WAIT has to ask. It reports, once, whether
// unconfirmed writes went to a node that is no primary any more.
func (w *Writes) TakeNodes() (nodes []*upstream.Node, lost bool) {
	for _, primary := range w.queue.Topology.Primaries {
		w.NoteNode(primary)
	}
	for _, writes := range w.nodes {
		if writes.wrote && w.queue.Topology.Has(writes.node) {
			nodes = append(nodes, writes.node)
			continue
		}
		lost = lost || writes.unconfirmed
		writes.unconfirmed = false
	}
	return nodes, lost
}

// History describes the client's writes for the next process.
func (w *Writes) History() WriteHistory {
	history := w.inherited
	history.Servers = slices.Clone(history.Servers)
	for _, writes := range w.nodes {
		history.Wrote = history.Wrote || writes.wrote
		if len(writes.key) > 0 {
			history.Key = bytes.Clone(writes.key)
		}
		if !writes.unconfirmed {
			continue
		}
		history.Unconfirmed = true
		server := writes.node.Process()
		if writes.areLost() {
			server = upstream.Process{}
		}
		if !slices.Contains(history.Servers, server) {
			history.Servers = append(history.Servers, server)
		}
	}
	return history
}

// Inherit takes in another process's History. It notes the present primaries, if those are
// known, so that a failover shows even if it comes before the client's next request.
func (w *Writes) Inherit(history WriteHistory, primaries []*upstream.Node) {
	w.inherited = history
	if !history.Unconfirmed {
		return
	}
	for _, primary := range primaries {
		w.to(primary)
	}
}
