package discovery

import (
	"errors"
	"os"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/redisconn"
)

// maxReply is the length in bytes past which a reply closes its connection. It is far more
// than CLUSTER NODES takes for the largest Cluster.
const maxReply = 16 << 20

// replyFunc takes the outcome of one command. An error reply comes as a Refusal.
type replyFunc func(resp.Reply, error)

// Dial starts a connection such as a poll uses.
func Dial(host wire.Host, target wire.Target) *redisconn.Conn {
	return redisconn.Dial(host, target, redisconn.Options{MaxFrame: maxReply, WaitOutDial: true})
}

// lazyConn is a connection that dials, and logs in, whenever a request needs that. It
// carries one request at a time.
type lazyConn struct {
	host wire.Host

	conn    *redisconn.Conn // nil before the first request, and after a failure or close
	address string          // which conn was dialled at
	login   Login           // the last that the server has accepted on conn
}

// request is one command, with where and as whom to send it.
type request struct {
	target wire.Target
	login  Login
	args   []string
}

// do sends a request, and calls done later unless close comes first.
func (c *lazyConn) do(req request, done replyFunc) {
	reused := c.suits(req)
	if !reused {
		c.close()
		c.conn = Dial(c.host, req.target)
		c.address = req.target.Addr
	}
	conn := c.conn
	c.logInAndSend(req, func(reply resp.Reply, err error) {
		if c.conn != conn {
			return // close has cancelled the request
		}
		if Answered(err) {
			done(reply, err)
			return
		}
		c.close()
		if reused && !errors.Is(err, os.ErrDeadlineExceeded) {
			c.do(req, done) // the server may have closed an idle connection, so a new one is tried
			return
		}
		done(nil, err)
	})
}

// wasOpened reports whether there is a connection, although the server may have closed it since.
func (c *lazyConn) wasOpened() bool { return c.conn != nil }

// suits reports whether the present connection can carry a request.
func (c *lazyConn) suits(req request) bool {
	switch {
	case c.conn == nil || c.conn.Closed():
		return false
	case c.address != req.target.Addr:
		return false
	case req.login == Login{}:
		return c.login == Login{} // no command logs a connection out on every server
	}
	return true
}

// logInAndSend sends AUTH if the connection has another login, and the command only if that succeeds.
func (c *lazyConn) logInAndSend(req request, done replyFunc) {
	conn := c.conn
	send := func() {
		conn.Do(req.target.Timeout, func(reply resp.Reply, err error) {
			done(reply, Redact(err))
		}, req.args...)
	}
	if req.login == c.login {
		send()
		return
	}
	credentials := redisconn.NewCredentials(req.login.User, req.login.Password)
	conn.LogIn(credentials, req.target.Timeout, func(err error) {
		if err != nil {
			done(nil, Redact(err))
			return
		}
		c.login = req.login
		send()
	})
}

// listen hands all further frames to onFrame. It must be called from the done of a request
// that has succeeded. onLost is called if the connection ends by anything but close.
func (c *lazyConn) listen(onFrame func(resp.Reply), onLost func()) {
	conn := c.conn
	conn.Listen(onFrame, func(error) {
		if c.conn == conn {
			onLost()
		}
	})
}

// ping sends PING while listening. Its reply is one of the frames.
func (c *lazyConn) ping() { c.conn.Write(resp.Command("PING")) }

// close closes the connection, and cancels any request. The next request dials again.
func (c *lazyConn) close() {
	conn := c.conn
	c.conn = nil
	c.login = Login{}
	if conn != nil {
		conn.Abort(redisconn.ErrClosed)
	}
}
