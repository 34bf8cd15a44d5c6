package upstream

import (
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/redisconn"
)

// This file has the ways to get one of a Node's connections.

// Ask runs harmless requests as a user, on a pooled connection in any database.
func (n *Node) Ask(as Credentials, requests []byte, count int, done func([]resp.Reply, error)) {
	batch := redisconn.Batch{Requests: requests, Count: count}
	n.ask(question(ownQuestion, as, batch), func(result connResult) { done(result.Replies, result.Err) })
}

// ask runs a request whose connection goes back to its pool, before done is called.
func (n *Node) ask(request connRequest, done func(connResult)) {
	startSetup(n, request, func(result connResult) {
		if result.conn != nil {
			result.conn.release()
		}
		done(result)
	})
}

// Borrow lends a connection once Redis has confirmed the login on it. A brief loan is for one command that
// leaves no state, and any database will do. The client must have an AuthGrant, unless it is locked, which
// means that it has yet to give the password that Redis wants. Then it may get a connection that is not
// logged in.
func (n *Node) Borrow(login Login, brief, locked bool, borrower Borrower, done func(*DedicatedConn, error)) {
	request := connRequest{kind: longLoan, login: login, needsDB: !brief}
	switch {
	case locked:
		request.kind = lockedLoan
	case brief:
		request.kind = briefLoan
	}
	startSetup(n, request, func(result connResult) {
		if result.Err != nil {
			done(nil, result.Err)
		} else {
			done(lend(result.conn, borrower), nil)
		}
	})
}

// pooledConns returns how many connections are neither shared nor lent.
func (n *Node) pooledConns() int { return len(n.conns.all) - len(n.shared.connected) - n.conns.lent }

// hasSpareConn reports whether a connection can be lent for long, and still leave one for handshakes and
// the proxy's own questions in case no more can be dialled.
func (n *Node) hasSpareConn() bool { return n.pooledConns()-n.conns.unidentified > 1 }

// Adopt lends a connection that another process has logged in, and returns the handler for its socket.
func (n *Node) Adopt(socket wire.Conn, from MigratedConn, borrower Borrower) (*DedicatedConn, wire.Handler) {
	conn := adoptConn(n, socket, from)
	if from.Process != (Process{}) {
		n.conns.adopted = append(n.conns.adopted, adoptedConn{conn: conn, process: from.Process})
		n.env.Host.Soon(n.checkAdopted)
	}
	return lend(conn, borrower), conn.Conn
}

// checkAdopted lets go of the adopted connections that lead to a server which has since been replaced.
// The other process may not have noticed that.
func (n *Node) checkAdopted() {
	if !n.server.Met() {
		return
	}
	unchecked := n.conns.adopted
	n.conns.adopted = nil
	for _, adopted := range unchecked {
		if !adopted.process.MayBe(n.Process()) {
			adopted.conn.leaveServer(n.server.Role())
		}
	}
}

// SharedConnFor returns the shared connection of a login's user and database, or nil. Under
// stale-if-error it may have closed.
func (n *Node) SharedConnFor(login *Login) *SharedConn {
	key := n.users.keyOf(login.Credentials)
	for _, shared := range n.shared.all() {
		if shared.db == login.DB && n.users.keyOf(shared.user.credentials) == key {
			return shared
		}
	}
	return nil
}
