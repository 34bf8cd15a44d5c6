package upstream

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/redisconn"
)

// DedicatedConn is a pooled connection on loan to one client. The loan ends with Release, Replace or
// Close, or when the Borrower is told that the connection is Lost.
type DedicatedConn struct {
	conn     *nodeConn
	borrower Borrower // nil once it has ended the loan
	unparsed bool     // Next returns bytes as they come
}

// Borrower reads a DedicatedConn.
type Borrower interface {
	// Receive says that bytes have arrived, for Next to take.
	Receive(now time.Duration)
	// Drained answers AwaitDrain.
	Drained()
	// Lost says that the connection has closed, other than by Close.
	Lost(err error)
}

// MigratedConn is what another process needs, beside the socket, to go on with a DedicatedConn. The
// fields' names are part of the format in which an upgrade hands clients over.
type MigratedConn struct {
	Node    string // its Key
	Login   Login
	ID      int64   // by which Redis knows it
	Ignored int     // replies that nobody waits for
	Unread  []byte  // the start of a frame
	Process Process // that it leads to; zero from release 0.2.0, which does not say

	// The borrower sets these two. Older releases say neither.
	Redirects    bool // Redis has accepted CLIENT CAPA redirect on it
	HearsNoWrite bool // none of its subscriptions can bring a keyspace notification
}

func lend(conn *nodeConn, borrower Borrower) *DedicatedConn {
	d := &DedicatedConn{conn: conn, borrower: borrower}
	conn.node.conns.lend(conn, loanReader{d})
	return d
}

// Node returns the connection's server.
func (d *DedicatedConn) Node() *Node { return d.conn.node }

// Conn returns the connection, for writing and back-pressure.
func (d *DedicatedConn) Conn() wire.Conn { return d.conn.Socket() }

// ID returns how Redis knows the connection, or 0 if it would not say.
func (d *DedicatedConn) ID() int64 { return d.conn.id }

// DB returns the connection's database.
func (d *DedicatedConn) DB() int { return d.conn.Login.DB }

// User returns whom the connection is logged in as, or nil.
func (d *DedicatedConn) User() *UserPool { return d.conn.user }

// LastHeard returns when Redis last sent anything.
func (d *DedicatedConn) LastHeard() time.Duration { return d.conn.LastHeard() }

// Busy reports whether replies to the proxy's own commands have yet to come.
func (d *DedicatedConn) Busy() bool { return !d.conn.isQuiet() }

// Next takes a frame, which is lent until Receive returns, or returns nil.
func (d *DedicatedConn) Next() resp.Reply {
	if unread := len(d.conn.Unread()); d.unparsed && unread > 0 {
		return d.conn.Take(unread)
	}
	frame := d.conn.NextLent()
	if frame == nil {
		return nil
	}
	return redisconn.WithinDepth(frame, d.conn.node.env.Config.Limits.MaxReplyDepth)
}

// StopParsing makes Next return bytes as they come, in place of frames.
func (d *DedicatedConn) StopParsing() { d.unparsed = true }

// Append appends a frame that Next has just returned to dst. A large one is not copied if that can be helped.
func (d *DedicatedConn) Append(in *wire.Buffer, dst []byte, frame resp.Reply) []byte {
	return d.conn.Append(in, dst, frame)
}

// Buffered returns the size in bytes of the memory used for an incomplete frame.
func (d *DedicatedConn) Buffered() int { return d.conn.Buffered() }

// FollowHandshake keeps up with a handshake that Redis has accepted on the connection, and that was sent
// at that moment.
func (d *DedicatedConn) FollowHandshake(role command.Role, args [][]byte, sent time.Duration) {
	d.conn.follow(role, args)
	if LogsIn(role, args) {
		d.conn.node.logins.record(d.conn.Login.Credentials, redisconn.Answer{Sent: sent})
	}
}

// SetAwaiting says whether a reply is due that should not take long.
func (d *DedicatedConn) SetAwaiting(due bool, now time.Duration) {
	if due {
		d.conn.StartWaiting(now)
	} else {
		d.conn.StopWaiting()
	}
}

// PlanTimestamp reports whether the requests just sent should be followed by TIME. If so, it also has
// TIME sent on the node's hot shared connections.
func (d *DedicatedConn) PlanTimestamp(now time.Duration) bool {
	if user := d.conn.user; user == nil || user.can.NoTime {
		return false
	}
	return d.conn.node.order.PlanTimestamp(nil, now)
}

// NoteTimeReply takes the reply to such a TIME, which may show that the user cannot run it.
func (d *DedicatedConn) NoteTimeReply(reply resp.Reply) {
	if user := d.conn.user; user != nil && capability.RefusesCommand(reply) {
		user.can.NoTime = true
	}
}

// KeepAlive keeps Redis from closing an idle connection for its old password, or for its silence if the
// client is active elsewhere. The connection's state must be one in which a command changes nothing.
func (d *DedicatedConn) KeepAlive(active bool, now time.Duration) {
	conn := d.conn
	switch {
	case !conn.isQuiet():
	case conn.hasOldPassword():
		conn.SendAndDiscard(conn.renewLogin())
	case active && now-conn.LastHeard() > keepAliveAfter-conn.node.env.tickInterval():
		conn.SendAndDiscard(redisconn.Encoded(conn.heartbeat()))
	}
}

// Unblockable reports whether Unblock will work, and whether ProbeUnblock has found that out yet.
func (d *DedicatedConn) Unblockable() (can, known bool) {
	if d.conn.user == nil || d.conn.id == 0 || d.conn.superseded {
		return false, true
	}
	return d.conn.user.can.Unblock.Ability().Known()
}

// Unblock has Redis end the connection's blocking command as if its timeout had run out. It changes
// nothing if the command has yet to block, or has been answered. done is told whether asking again may help.
func (d *DedicatedConn) Unblock(done func(hopeful bool)) {
	user := d.conn.user
	if user == nil || d.conn.id == 0 {
		done(false)
		return
	}
	switch user.can.Unblock.Ability() {
	case capability.Untried: // as for a connection from an upgrade
		user.ProbeUnblock(func() { done(true) })
	case capability.Unable:
		done(false)
	case capability.Able:
		startSetup(d.conn.node, emptyQuestion(ownQuestion, user.unblocker()), func(result connResult) {
			if result.Err != nil {
				done(!Denied(result.Err))
			} else {
				d.unblockFrom(result.conn, done)
			}
		})
	}
}

// unblockFrom sends CLIENT UNBLOCK on another connection, and releases that.
func (d *DedicatedConn) unblockFrom(other *nodeConn, done func(hopeful bool)) {
	if d.borrower == nil || d.conn.Closed() || d.conn.superseded {
		other.release() // the id may stand for another client by this time
		done(true)
		return
	}
	const noTimeout = 0 // a pause of writes holds the requests up
	other.Exchange(capability.UnblockRequests(d.conn.id), noTimeout, func(replies []resp.Reply, _ error) {
		other.release()
		done(!slices.ContainsFunc(replies, redisconn.IsLasting))
	})
}

// Describe returns the connection as it is between two calls of its borrower. inCluster is as for Node.Key.
func (d *DedicatedConn) Describe(inCluster bool) MigratedConn {
	conn := d.conn
	return MigratedConn{
		Node:    conn.node.Key(inCluster),
		Login:   conn.Login,
		ID:      conn.id,
		Ignored: conn.Discards(),
		Unread:  bytes.Clone(conn.Unread()),
		Process: conn.node.Process(),
	}
}

// Release gives back a connection on which no reply is due, and that has no state.
func (d *DedicatedConn) Release() {
	d.borrower = nil
	if !d.conn.Closed() {
		d.conn.node.conns.takeBack(d.conn)
		d.conn.release()
	}
}

// ReleaseFrom is Release for a client that may borrow the connection again. Its id is not 0.
func (d *DedicatedConn) ReleaseFrom(client int64) {
	d.conn.leftBy = client
	d.Release()
}

// Replace closes a connection on which a client may have left something, and dials another for the pool,
// so that the next borrower need not wait.
func (d *DedicatedConn) Replace() {
	conn := d.conn
	if conn.Closed() || conn.user == nil || conn.user.pool.Len() >= pooledPerUser {
		d.Close()
		return
	}
	d.borrower = nil
	conn.node.conns.takeBack(conn)
	// It stays open until the dial has ended, since the closing of a user's last connection voids the grants.
	conn.user.dialSpare(conn.Close)
}

// Close closes the connection, after what has been sent.
func (d *DedicatedConn) Close() {
	d.borrower = nil
	d.conn.Close()
}

// loanReader is the redisconn.Reader of a connection on loan. It passes everything on to the borrower.
type loanReader struct{ loan *DedicatedConn }

func (r loanReader) Receive(now time.Duration) { r.loan.borrower.Receive(now) }

func (r loanReader) Drained() { r.loan.borrower.Drained() }

func (r loanReader) Ended(cause error) {
	if r.loan.borrower != nil {
		r.loan.borrower.Lost(cause)
	}
}
