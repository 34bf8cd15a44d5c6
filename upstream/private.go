package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// DedicatedConn is a connection that one client has borrowed.
type DedicatedConn struct {
	link     *link
	borrower Borrower
	opaque   bool
}

// Borrower reads a Private.
type Borrower interface {
	// Receive says that bytes have arrived, for Next to take.
	Receive(now time.Duration)
	// Drained answers AwaitDrain.
	Drained()
	// Lost says that the connection has closed, other than by Close.
	Lost(err error)
}

func lend(l *link, b Borrower) *DedicatedConn {
	p := &DedicatedConn{link: l, borrower: b}
	l.user = p
	l.unproven = true
	l.node.lent++
	return p
}

// Take lends a pooled connection that suits a login without a round trip, or returns nil.
// A brief loan is for one command that leaves no state, and any database will do.
func (a *UserPool) Take(login *Login, brief bool, b Borrower) *DedicatedConn {
	if !brief && !a.node.hasSpare() {
		return nil
	}
	l := a.pool.take(login.DB, !brief)
	if l == nil {
		return nil
	}
	l.wear(*login)
	return lend(l, b)
}

// Borrow lends a connection once Redis has confirmed the login on it. The client must
// have a pass, unless it is locked: then it may get one that is not logged in.
func (n *Node) Borrow(login Login, brief, locked bool, b Borrower, done func(*DedicatedConn, error)) {
	n.run(&errand{login: login, anyDB: brief, lends: true, keeps: !brief && !locked, client: !locked, verify: locked, locked: locked, done: func(o outcome) {
		if o.err != nil {
			done(nil, o.err)
		} else {
			done(lend(o.link, b), nil)
		}
	}})
}

// Node returns the connection's server.
func (p *DedicatedConn) Node() *Node { return p.link.node }

// Conn returns the connection, for writing and back-pressure.
func (p *DedicatedConn) Conn() wire.Conn { return p.link.conn }

// ID returns how Redis knows the connection, or 0 if it would not say.
func (p *DedicatedConn) ID() int64 { return p.link.id }

// DB returns the connection's database.
func (p *DedicatedConn) DB() int { return p.link.login.DB }

// User returns whom the connection is logged in as, or nil.
func (p *DedicatedConn) User() *UserPool { return p.link.account }

// LastHeard returns when Redis last sent anything.
func (p *DedicatedConn) LastHeard() time.Duration { return p.link.heard }

// Busy reports whether the connection owes replies to the proxy's own commands.
func (p *DedicatedConn) Busy() bool { return p.link.ignored > 0 }

// FollowHandshake keeps up with a handshake that Redis has accepted on the connection, and that was sent at that moment.
func (p *DedicatedConn) FollowHandshake(role command.Role, args [][]byte, sent time.Duration) {
	l := p.link
	if l.follow(role, args); LogsIn(role, args) {
		l.node.logins.record(l.login.Credentials, outcome{sent: sent})
	}
}

// SetAwaiting says whether the connection owes a reply that should not take long.
func (p *DedicatedConn) SetAwaiting(owed bool, now time.Duration) {
	if l := p.link; !owed {
		l.asked = 0
	} else if l.asked == 0 {
		l.asked = now
	}
}

// WantsTimestamp reports whether the requests just sent should be followed by TIME.
func (p *DedicatedConn) WantsTimestamp(now time.Duration) bool {
	return p.link.node.order.wantsStamp(nil, p.link.account, now)
}

// NoteTimeReply notes that the user may not run TIME.
func (p *DedicatedConn) NoteTimeReply(reply resp.Reply) {
	if a := p.link.account; a != nil && lacks(reply) {
		a.noTime = true
	}
}

// KeepAlive keeps Redis from closing an idle connection for its silence or its old
// token. Its state must be one in which a command changes nothing.
func (p *DedicatedConn) KeepAlive(active bool, now time.Duration) {
	l := p.link
	if l.ignored > 0 {
		return
	}
	if request := l.renewal(); request != nil {
		l.tell(request, 1)
	} else if active && now-l.heard > keepAliveAfter-l.node.env.tick() {
		l.tell(l.heartbeat(), 1)
	}
}

// StopParsing makes Next return bytes as they come, in place of frames.
func (p *DedicatedConn) StopParsing() { p.opaque = true }

// Next takes a frame, which is lent until Receive returns, or returns nil.
func (p *DedicatedConn) Next() resp.Reply {
	l := p.link
	if p.opaque && len(l.in.Bytes()) > 0 {
		return l.in.Take(len(l.in.Bytes()))
	}
	for frame := l.next(); frame != nil; frame = l.next() {
		if l.ignored == 0 || (frame[0] == resp.Push && !l.proof.awaited) {
			return withinDepth(frame, l.node.env.Config.Limits.MaxReplyDepth)
		}
		l.ignore(frame)
	}
	return nil
}

// Append appends a frame that is in hand to dst. A large one is not copied if that can be helped.
func (p *DedicatedConn) Append(dst []byte, frame resp.Reply) []byte {
	return p.link.in.Append(dst, frame)
}

// Buffered returns the memory that holds an incomplete frame.
func (p *DedicatedConn) Buffered() int { return p.link.in.Size() }

// Release gives back a connection that owes no reply and holds no state.
func (p *DedicatedConn) Release() {
	if p.borrower = nil; !p.link.closed {
		p.link.node.lent--
		p.link.release()
	}
}

// Replace closes a connection on which a client may have left something, and dials another for
// the pool, so that the next borrower need not wait.
func (p *DedicatedConn) Replace() {
	l, a := p.link, p.link.account
	if l.closed || a == nil || len(a.pool) >= pooledPerAccount {
		p.Close()
		return
	}
	// It stays open until then, since a user's last connection takes its passes along.
	p.borrower = nil
	l.user = nil
	l.node.lent--
	l.node.ask(&errand{login: Login{Credentials: a.credentials}, dial: true, client: true}, func(outcome) { l.close(errClosed) })
}

// Close closes the connection, behind what has been sent.
func (p *DedicatedConn) Close() {
	p.borrower = nil
	p.link.close(errClosed)
}

func (p *DedicatedConn) receive(now time.Duration) { p.borrower.Receive(now) }

func (p *DedicatedConn) ended(err error) {
	p.link.node.lent--
	if p.borrower != nil {
		p.borrower.Lost(err)
	}
}
