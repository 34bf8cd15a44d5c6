package upstream

import (
	"bytes"

	"github.com/nearside/nearside/internal/wire"
)

// MigratedConn is what another process needs, beside the socket, to go on with a Private.
type MigratedConn struct {
	Node    string // its Key
	Login   Login
	ID      int64
	Ignored int     // replies that nobody waits for
	Unread  []byte  // the start of a frame
	Process Process // that it leads to; release 0.2.0 does not say
}

// Key is the same in two processes that reach a node in the same way.
// The node itself may not have said yet whether it is in a Cluster.
func (n *Node) Key(inCluster bool) string {
	to := n.env.Config.Upstream.Target(n.Address)
	key := to.Network + " " + to.Addr
	if to.TLS != nil {
		key += " tls"
	}
	if inCluster {
		key += " cluster"
	}
	return key
}

// Describe returns the connection as it is between two calls of its borrower.
func (p *DedicatedConn) Describe(inCluster bool) MigratedConn {
	l := p.link
	return MigratedConn{Node: l.node.Key(inCluster), Login: l.login, ID: l.id, Ignored: l.ignored, Unread: bytes.Clone(l.in.Bytes()), Process: l.node.Process()}
}

// Adopt lends a connection that another process has logged in, and returns its handler.
func (n *Node) Adopt(conn wire.Conn, m MigratedConn, b Borrower) (*DedicatedConn, wire.Handler) {
	l := &link{node: n, conn: conn, login: m.Login, used: true, id: m.ID, placed: true, ignored: m.Ignored, heard: n.env.Host.Now()}
	l.in.Add(m.Unread, 0)
	l.in.Keep()
	l.join(n.account(m.Login.Credentials))
	n.links = append(n.links, l)
	if m.Process != (Process{}) {
		n.adopted = append(n.adopted, adoptedLink{l, m.Process})
		n.env.Host.Soon(n.checkAdopted)
	}
	return lend(l, b), l
}

// adoptedLink is a link whose server has yet to be compared with the node's.
type adoptedLink struct {
	link    *link
	process Process
}

// checkAdopted lets go of the adopted links that lead to a server which has since been
// replaced. The other process may not have noticed that.
func (n *Node) checkAdopted() {
	if !n.server.met {
		return
	}
	adopted := n.adopted
	n.adopted = nil
	for _, a := range adopted {
		if !a.process.MayBe(n.Process()) {
			a.link.leaveServer(n.server.replica)
		}
	}
}
