package upstream

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

var (
	errClosed  = errors.New("the connection was closed by the proxy")
	errUnasked = errors.New("a reply arrived that nothing had asked for")
)

// link is one connection to a node. It is used in one of these ways at a time:
//
//	dialled → an errand's exchange ⇄ pooled ⇄ a Private
//	                 ↓
//	               a Line
//
// and may close at any time.
type link struct {
	node    *Node
	conn    wire.Conn
	in      wire.Inbox
	scanner resp.Scanner
	user    linkUser // nil while it is pooled
	closed  bool

	login   Login     // as Redis has it
	account *UserPool // nil unless it is known to be logged in
	used    bool      // it has been sent something
	id      int64     // by which Redis knows it; 0 if it would not say
	floor   int64     // the highest id that the node had given when it was dialled
	placed  bool      // it is known to reach the node's process
	// superseded says that it has outlived its process's place at the node's address. It
	// serves its borrower, and no other.
	superseded bool

	unproven    bool // it has carried a client's request since it last proved that it is in step
	refusesPing bool // the latest attempt at that got an error
	proof       proof
	spent       bool // it may not be pooled again

	ignored int           // replies that nobody waits for, which come first
	heard   time.Duration // when bytes last arrived
	asked   time.Duration // since when it has owed a reply that should not take long; 0 if none
	rested  time.Duration // when it was pooled
}

// linkUser is whoever reads a link.
type linkUser interface {
	// receive takes what it can from the link's inbox.
	receive(now time.Duration)
	// ended says that the link has closed.
	ended(err error)
}

// Receive implements wire.Handler.
func (l *link) Receive(p []byte) {
	now := l.node.env.Host.Now()
	l.heard, l.node.health.asked = now, 0
	if l.asked != 0 {
		l.asked = now
	}
	l.in.Add(p, l.scanner.Need())
	defer l.in.Keep()
	lent := l.isLent() // and so may get pushes among the ignored replies
	for (l.ignored > 0 && !lent) || l.user == nil {
		frame := l.next()
		if frame == nil {
			return
		}
		if l.ignored == 0 {
			l.close(errUnasked)
			return
		}
		l.ignore(frame)
		if l.closed {
			return
		}
		if l.node.health.note(frame); l.ignored == 0 && l.user == nil {
			l.asked = 0
		}
	}
	l.user.receive(now)
}

func (l *link) isLent() bool {
	_, lent := l.user.(*DedicatedConn)
	return lent
}

// next takes a frame from the inbox, or returns nil.
func (l *link) next() resp.Reply {
	n, err := l.scanner.Next(l.in.Bytes())
	if err != nil {
		l.close(err)
	}
	if n == 0 || l.closed {
		return nil
	}
	return l.in.Take(n)
}

// Drained implements wire.Handler.
func (l *link) Drained() {
	if p, lent := l.user.(*DedicatedConn); lent {
		p.borrower.Drained()
	}
}

// Ended implements wire.Handler.
func (l *link) Ended(err error) { l.close(err) }

// tell sends requests whose replies do not matter, ahead of any that do.
func (l *link) tell(requests []byte, count int) {
	if count > 0 {
		l.conn.Write(requests)
		l.ignored += count
	}
}

// ignore takes the reply to a request that was sent by tell.
func (l *link) ignore(reply resp.Reply) {
	if l.proof.awaited {
		l.takeProof(reply)
		return
	}
	l.ignored--
	if l.account != nil && reply.HasCode("NOPERM") && bytes.Contains(reply, []byte("'ping'")) {
		l.account.noPing = true // a user without a line has had no survey
	}
}

// await notes that a reply is due.
func (l *link) await(now time.Duration) {
	if l.asked == 0 {
		l.asked = now
	}
	if l.node.health.asked == 0 {
		l.node.health.asked = now
	}
}

// follow keeps up with a handshake that Redis has accepted on the link.
func (l *link) follow(role command.Role, args [][]byte) {
	l.login = l.login.After(role, args)
	switch {
	case role == command.Reset:
		l.join(nil)
	case LogsIn(role, args):
		l.join(l.node.account(l.login.Credentials))
	}
}

// join makes the link one of an account's, or of none.
func (l *link) join(a *UserPool) {
	if a != nil {
		a.links++
	}
	if old := l.account; old != nil {
		if old.links--; old.links == 0 {
			// safeguard: last-link
			old.epoch++ // nothing would show any more if its user were killed
		}
	}
	l.account = a
}

func (l *link) close(cause error) {
	if l.closed {
		return
	}
	n, a := l.node, l.account
	l.closed = true
	if !l.placed {
		n.unplaced--
	}
	if cause == errClosed { //nolint:errorlint // it is never wrapped here
		l.conn.Close()
	} else {
		l.conn.Abort()
	}
	n.links = slices.DeleteFunc(n.links, func(other *link) bool { return other == l })
	if l.user == nil {
		n.poolOf(a).remove(l)
	}
	lent := l.isLent()
	_, line := l.user.(*SharedConn)
	l.join(nil)
	lost := a != nil && !lent && !errors.Is(cause, errClosed)
	// safeguard: line-lost
	if lost && (line || len(a.lines) == 0) {
		a.epoch++ // its user may have been killed
		a.pool.purge()
	}
	if l.placed && !errors.Is(cause, errClosed) && !n.hasConnections() {
		n.doubt()
	}
	if l.user != nil {
		l.user.ended(cause)
	}
}

// exchange is a link in lockstep: it has been sent a batch, and waits for the replies.
type exchange struct {
	link    *link
	replies []resp.Reply
	count   int
	timer   wire.Timer
	done    func([]resp.Reply, error)
}

// exchange sends requests and hands their replies to done. After an error the link
// is closed. A patience of 0 has no end.
func (l *link) exchange(requests []byte, count int, patience time.Duration, done func([]resp.Reply, error)) {
	host := l.node.env.Host
	x := &exchange{link: l, count: count, done: done}
	if patience > 0 {
		x.timer = host.After(patience, func() { l.close(os.ErrDeadlineExceeded) })
	}
	l.user, l.used = x, true
	l.await(host.Now())
	l.conn.Write(requests)
}

func (x *exchange) receive(time.Duration) {
	l := x.link
	for len(x.replies) < x.count {
		switch frame := l.next(); {
		case frame == nil:
			return
		case frame[0] == resp.Push: // a line's survey has read a key, which is in no cache
		case len(x.replies) == 0 && turnsAway(frame):
			l.close(&Refusal{Reply: bytes.Clone(frame)})
		default:
			x.replies = append(x.replies, bytes.Clone(frame))
		}
	}
	l.asked = 0
	x.ended(nil)
}

func (x *exchange) ended(err error) {
	if x.timer != nil {
		x.timer.Stop()
	}
	if done := x.done; done != nil {
		x.done = nil
		done(x.replies, err)
	}
}

// turnsAway reports whether a reply is one with which Redis greets a connection
// that it is about to close.
func turnsAway(reply resp.Reply) bool { return reply.HasCode("DENIED") || isFull(reply) }

func isFull(reply resp.Reply) bool {
	return bytes.HasPrefix(reply, []byte("-ERR max number of clients"))
}
