package upstream

import (
	"errors"
	"fmt"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/redisconn"
)

// keepAliveAfter is how long a connection may be idle. It is below the shortest timeout that Redis can have.
const keepAliveAfter = 700 * time.Millisecond

var (
	pingRequest = resp.Command("PING")

	errServerReplaced = fmt.Errorf("%w: its server has been replaced", redisconn.ErrClosed)
)

// nodeConn is one connection of a node. Its Status says what it is being used for:
//
//	Exchanging  a set-up or one of the proxy's own questions has it
//	Idle        it is in a pool
//	Lent        it is a DedicatedConn
//	Streaming   it is a SharedConn
type nodeConn struct {
	*redisconn.Conn

	node  *Node
	user  *UserPool // nil unless it is known to be logged in
	index int       // in its node's list

	id      int64 // by which Redis knows it; 0 if it would not say
	idFloor int64 // the highest id that the server had given when it was dialled

	// identified says that its first handshake has shown it to reach the node's process.
	identified bool
	// superseded says that the node's address has since come to lead to another process. It serves its
	// borrower, and no other.
	superseded bool
	// leftBy is the client who has given it back, while nothing has been sent on it since; otherwise 0.
	leftBy int64
	// notified says that Redis may push notices of its maintenance on it.
	notified bool
}

// dialConn opens a connection, which has yet to be set up.
func dialConn(node *Node, target wire.Target) *nodeConn {
	c := &nodeConn{node: node, idFloor: node.server.HighestClientID()}
	c.Conn = redisconn.Dial(node.env.Host, target, redisconn.Options{Observer: connEvents{c}})
	node.conns.add(c)
	return c
}

// adoptConn goes on with a connection that another process has set up.
func adoptConn(node *Node, socket wire.Conn, from MigratedConn) *nodeConn {
	c := &nodeConn{node: node, id: from.ID, identified: true}
	state := redisconn.Handover{Login: from.Login, Discards: from.Ignored, Unread: from.Unread}
	c.Conn = redisconn.Adopt(node.env.Host, socket, state, redisconn.Options{Observer: connEvents{c}})
	c.setUser(node.admitUser(from.Login.Credentials))
	node.conns.add(c)
	return c
}

// peer returns what the node's address resolved to for this connection.
func (c *nodeConn) peer() string {
	if addr := c.Socket().RemoteAddr(); addr != nil {
		return addr.String()
	}
	return ""
}

// isQuiet reports whether no reply is due on a pooled connection. A login has to wait for any that is.
func (c *nodeConn) isQuiet() bool { return c.Discards() == 0 }

// isReady reports whether a pooled connection could carry a login at once.
func (c *nodeConn) isReady() bool { return c.isQuiet() && !c.Unproven() }

// prove sends a token, if the connection has carried a client's request since the last. It must come
// ahead of any other use.
func (c *nodeConn) prove() {
	c.leftBy = 0
	// safeguard: proof
	if c.Unproven() {
		c.Prove(c.user.tokenForm())
	}
}

// setUser makes the connection one of a user's, or of nobody's.
func (c *nodeConn) setUser(user *UserPool) {
	if user != nil {
		user.addConn()
	}
	if c.user != nil {
		c.user.removeConn()
	}
	c.user = user
}

// follow keeps up with a handshake that Redis has accepted on the connection.
func (c *nodeConn) follow(role command.Role, args [][]byte) {
	c.Login = c.Login.After(role, args)
	switch {
	case role == command.Reset:
		c.setUser(nil)
	case LogsIn(role, args):
		c.setUser(c.node.admitUser(c.Login.Credentials))
	}
}

// hasSettings reports whether applySettings would have nothing to send.
func (c *nodeConn) hasSettings(want Login) bool {
	return settingsRequests(c.Login, want, helloIfChanged).Count == 0
}

// applySettings gives the connection a login's protocol and names, and does not wait for the replies.
func (c *nodeConn) applySettings(want Login) {
	hello := helloIfChanged
	if c.node.server.NoHello() {
		hello = helloNever
	}
	c.SendAndDiscard(settingsRequests(c.Login, want, hello))
	c.Login.RESP3 = want.RESP3
	c.Login.Name = want.Name
	c.Login.LibName = want.LibName
	c.Login.LibVersion = want.LibVersion
}

// helloRequest returns a HELLO that changes nothing.
func (c *nodeConn) helloRequest() []byte { return resp.Command("HELLO", c.Login.Protocol()) }

// heartbeat returns a request that changes nothing, and that Redis does not refuse, since each refusal
// would be an entry in its ACL LOG. HELLO needs no grant.
func (c *nodeConn) heartbeat() []byte {
	if c.user != nil && c.user.can.NoPing && !c.node.server.NoHello() {
		return c.helloRequest()
	}
	return pingRequest
}

// keepAlive sends a heartbeat on a pooled connection.
func (c *nodeConn) keepAlive(now time.Duration) {
	c.SendAndDiscard(redisconn.Encoded(c.heartbeat()))
	c.Asked(now)
}

// hasOldPassword reports whether Redis has accepted another password for the connection's user since it
// logged in. A server may close a connection whose password was a token that has run out.
func (c *nodeConn) hasOldPassword() bool {
	if c.user == nil || !c.user.credentials.Auth || !c.Login.Auth {
		return false
	}
	return c.Login.Password != c.user.credentials.Password
}

// renewLogin returns the AUTH with the user's latest credentials, which the caller must send.
func (c *nodeConn) renewLogin() redisconn.Batch {
	c.Login.Credentials = c.user.credentials
	return c.user.credentials.AuthRequest()
}

// pool returns the pool that the connection is in whenever it is Idle.
func (c *nodeConn) pool() *connPool {
	if c.user == nil {
		return &c.node.conns.anonymous
	}
	return &c.user.pool
}

// release pools an Idle connection, and lets a waiting request have it. One that may not be used again
// is closed.
func (c *nodeConn) release() {
	if !c.Reusable() {
		c.Close()
		return
	}
	if c.notified {
		c.endNotifications()
		return
	}
	if c.Login.Name != "" { // or CLIENT LIST would show a client that has gone
		c.prove()
		nameless := c.Login
		nameless.Name = ""
		c.applySettings(nameless)
	}
	c.StopWaiting()
	c.pool().put(c, c.node.env.Host.Now())
	c.node.waiting.offerPooled()
}

// leaveServer gives up a connection to a process that the address does not lead to any more, and that
// had that role. A name may rotate among replicas, of which one is as good as another. So a client that
// is subscribed or blocked on a replica stays there, as it would without the proxy.
func (c *nodeConn) leaveServer(role identity.Role) {
	if role == identity.Replica && c.Status() == redisconn.Lent {
		c.superseded = true
		c.Retire()
	} else {
		c.Abort(errServerReplaced)
	}
}

// ended takes a connection that has closed out of its node, and works out what the loss
// says of Redis and of the user.
func (c *nodeConn) ended(cause error, was redisconn.Status) {
	node := c.node
	user := c.user
	node.conns.remove(c, was)
	if was == redisconn.Idle {
		c.pool().Remove(c)
	}
	c.setUser(nil)
	if errors.Is(cause, redisconn.ErrClosed) {
		return // the proxy has closed it, which says nothing of Redis
	}

	// The user may have been killed. A shared connection would show that too, so while there is one,
	// the loss of a pooled connection does not count. A lent one may have been killed for its client alone.
	// Nor does a pooled one count that has had a second reply for its last borrower.
	hadSecondReply := was == redisconn.Idle && errors.Is(cause, redisconn.ErrUnasked)
	lostToUser := user != nil && was != redisconn.Lent && !hadSecondReply
	// safeguard: shared-lost
	if lostToUser && (was == redisconn.Streaming || len(user.shared) == 0) {
		user.voidGrants()
		user.pool.CloseAll()
	}
	if c.identified && !node.conns.hasWatched() {
		node.reach.Doubt()
	}
}

// connEvents is the redisconn.Observer of a nodeConn.
type connEvents struct{ conn *nodeConn }

func (e connEvents) Asked(now time.Duration) { e.conn.node.responsiveness.Asked(now) }

func (e connEvents) Heard() { e.conn.node.responsiveness.Heard() }

func (e connEvents) Discarded(reply resp.Reply) { e.conn.node.responsiveness.NoteOwnReply(reply) }

func (e connEvents) PingDenied() {
	if user := e.conn.user; user != nil {
		user.can.NoPing = true // a user without a shared connection has had no capability probe
	}
}

func (e connEvents) Ended(cause error, was redisconn.Status) { e.conn.ended(cause, was) }
