package redisconn

import (
	"bytes"
	"os"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// Batch is requests that are sent together. The zero Batch is empty.
type Batch struct {
	Requests []byte // encoded
	Count    int    // of the requests, each of which gets one reply
}

// Command returns a batch of one command.
func Command(args ...string) Batch { return Encoded(resp.Command(args...)) }

// Encoded returns a batch of one request that is already encoded. The batch shares its bytes, and
// never changes them.
func Encoded(request []byte) Batch {
	return Batch{Requests: request[:len(request):len(request)], Count: 1}
}

// Add appends a command.
func (b *Batch) Add(args ...string) {
	b.Requests = resp.AppendCommand(b.Requests, args...)
	b.Count++
}

// Append appends a copy of another batch's requests.
func (b *Batch) Append(other Batch) {
	b.Requests = append(b.Requests, other.Requests...)
	b.Count += other.Count
}

// Answer is how a batch has ended, for those who have it sent on a connection that they do not see.
type Answer struct {
	Replies []resp.Reply  // one for each request, unless there is an error
	Sent    time.Duration // Redis ran the requests no earlier than this
	Err     error
}

// Exchange sends a batch on an Idle connection, and hands copies of its replies to done. The
// connection is then Idle again, or Closed if there is an error. An error reply is a reply like any
// other, and pushes are passed over. A timeout of 0 never runs out.
//
// An empty batch waits for the replies that are to be discarded, of which there must be some.
func (c *Conn) Exchange(batch Batch, timeout time.Duration, done func([]resp.Reply, error)) {
	if c.status == Closed {
		c.host.Soon(func() { done(nil, c.cause) })
		return
	}
	x := &exchange{conn: c, count: batch.Count, done: done}
	if timeout > 0 {
		x.startTimer(timeout)
	}
	c.handTo(x, Exchanging)
	c.used = true
	c.Asked(c.host.Now())
	c.socket.Write(batch.Requests)
}

// Do is Exchange for one command. An error reply comes as a *Refusal, and leaves the connection open.
func (c *Conn) Do(timeout time.Duration, done func(resp.Reply, error), args ...string) {
	c.Exchange(Command(args...), timeout, func(replies []resp.Reply, err error) {
		switch {
		case err != nil:
			done(nil, err)
		case replies[0].IsError():
			done(nil, &Refusal{Reply: replies[0]})
		default:
			done(replies[0], nil)
		}
	})
}

// LogIn sends AUTH, as Do would. For credentials that need no AUTH it sends nothing.
func (c *Conn) LogIn(credentials Credentials, timeout time.Duration, done func(error)) {
	if !credentials.Auth {
		c.host.Soon(func() { done(nil) })
		return
	}
	c.Do(timeout, func(_ resp.Reply, err error) {
		if err == nil {
			c.Login.Credentials = credentials
		}
		done(err)
	}, credentials.authArgs()...)
}

// exchange is the Reader of a connection that is Exchanging.
type exchange struct {
	conn    *Conn
	count   int // of the replies that are due in all
	replies []resp.Reply
	timer   wire.Timer // nil if there is no timeout
	done    func([]resp.Reply, error)
}

func (x *exchange) startTimer(timeout time.Duration) {
	c := x.conn
	x.timer = c.host.After(timeout, func() {
		if c.waitOutDial && c.socket.RemoteAddr() == nil {
			x.startTimer(timeout)
			return
		}
		c.Abort(os.ErrDeadlineExceeded)
	})
}

func (x *exchange) Receive(time.Duration) {
	for len(x.replies) < x.count {
		frame := x.conn.Next()
		switch {
		case frame == nil:
			return
		case frame[0] == resp.Push:
			// It is no reply. A batch that turns tracking on can cause one.
		case len(x.replies) == 0 && rejectsConnection(frame):
			x.conn.Abort(&Refusal{Reply: bytes.Clone(frame)})
		default:
			x.replies = append(x.replies, bytes.Clone(frame))
		}
	}
	x.conn.StopWaiting()
	x.conn.handTo(nil, Idle)
	x.Ended(nil)
}

func (x *exchange) Drained() {}

func (x *exchange) Ended(cause error) {
	if x.timer != nil {
		x.timer.Stop()
	}
	x.done(x.replies, cause)
}

// Listen hands every frame to onFrame for the rest of the connection's life, as a subscriber needs.
// A frame is lent until onFrame returns. onEnd is called once, when the connection closes.
func (c *Conn) Listen(onFrame func(resp.Reply), onEnd func(error)) {
	if c.status == Closed {
		c.host.Soon(func() { onEnd(c.cause) })
		return
	}
	l := &listener{conn: c, onFrame: onFrame, onEnd: onEnd}
	c.Stream(l)
	if len(c.Unread()) > 0 { // a message has come together with the reply to SUBSCRIBE
		c.host.Soon(func() { l.Receive(c.host.Now()) })
	}
}

// listener is the Reader that Listen makes.
type listener struct {
	conn    *Conn
	onFrame func(resp.Reply)
	onEnd   func(error)
}

func (l *listener) Receive(time.Duration) {
	for frame := l.conn.Next(); frame != nil; frame = l.conn.Next() {
		l.onFrame(frame)
	}
}

func (l *listener) Drained() {}

func (l *listener) Ended(cause error) { l.onEnd(cause) }
