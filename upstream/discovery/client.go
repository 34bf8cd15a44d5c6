package discovery

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// loginRetry is how long a list of logins is left alone after all of them were refused.
const loginRetry = time.Second

// client sends commands to one server, one at a time, under whichever of several logins may
// run them. Each refusal is an entry in Redis's ACL LOG, so it remembers them.
type client struct {
	host wire.Host
	conn lazyConn

	refused map[string]refusedLogins // by command
	denials *denials                 // nil if what the ACL has denied is tried again like any other refusal
	replay  timer                    // delivers a remembered denial in place of a reply
}

// refusedLogins have all been refused one command.
type refusedLogins struct {
	logins []Login
	until  time.Duration // when they may be tried again
	err    error         // the first refusal
}

func newClient(host wire.Host) *client {
	return &client{host: host, conn: lazyConn{host: host}, refused: map[string]refusedLogins{}}
}

// query is a command on its way through the logins.
type query struct {
	target  wire.Target
	args    []string
	untried []Login
	refused refusedLogins
	done    replyFunc
}

func (q *query) command() string { return strings.Join(q.args, " ") }

// ask sends a command under the first of the logins that may run it, and keeps to that login
// for as long as it is listed. It calls done later, unless close comes first.
func (c *client) ask(target wire.Target, logins []Login, done replyFunc, args ...string) {
	now := c.host.Now()
	q := &query{target: target, args: args, done: done}
	q.refused = c.refused[q.command()]
	if now <= q.refused.until && slices.Equal(logins, q.refused.logins) {
		c.tryPresentLogin(q)
		return
	}
	q.refused = refusedLogins{logins: logins, until: now + loginRetry}
	first := 0
	if c.conn.wasOpened() {
		first = max(0, slices.Index(logins, c.conn.login))
	}
	q.untried = slices.Concat(logins[first:], logins[:first])
	c.tryNextLogin(q)
}

func (c *client) tryNextLogin(q *query) {
	if len(q.untried) == 0 {
		c.refused[q.command()] = q.refused
		c.tryPresentLogin(q)
		return
	}
	login := q.untried[0]
	q.untried = q.untried[1:]
	c.sendUnlessDenied(q, login, func(reply resp.Reply, err error) {
		if !isLasting(err) {
			q.done(reply, err)
			return
		}
		q.refused.err = cmp.Or(q.refused.err, err)
		c.tryNextLogin(q)
	})
}

// tryPresentLogin is the last resort: the connection as it stands. So polls go on when a
// password is changed in the proxy before it is changed on the server.
func (c *client) tryPresentLogin(q *query) {
	c.sendUnlessDenied(q, c.conn.login, func(reply resp.Reply, err error) {
		if isLasting(err) {
			err = cmp.Or(q.refused.err, err) // the refusal of the best login says most
		}
		q.done(reply, err)
	})
}

func (c *client) sendUnlessDenied(q *query, login Login, done replyFunc) {
	req := request{target: q.target, login: login, args: q.args}
	if c.denials == nil {
		c.conn.do(req, done)
		return
	}
	use := commandUse{user: login.User, command: q.command()}
	if denial := c.denials.errors[use]; denial != nil {
		c.replay.set(c.host, 0, func() { done(nil, denial) })
		return
	}
	c.conn.do(req, func(reply resp.Reply, err error) {
		c.denials.record(use, err)
		done(reply, err)
	})
}

// close closes the connection, and cancels any command.
func (c *client) close() {
	c.replay.stop()
	c.conn.close()
}

// denials are the commands that the ACL has denied to each user, and that are not sent again.
type denials struct {
	errors map[commandUse]error
	// worked has the commands that have succeeded for any user. A denial of one of those is not
	// remembered, since nothing but another try would show that it works again.
	worked map[string]bool
}

type commandUse struct{ user, command string }

func newDenials() *denials {
	return &denials{errors: map[commandUse]error{}, worked: map[string]bool{}}
}

func (d *denials) record(use commandUse, outcome error) {
	switch {
	case outcome == nil:
		d.worked[use.command] = true
	case RefusalCode(outcome) == "NOPERM" && !d.worked[use.command]:
		d.errors[use] = outcome
	}
}
