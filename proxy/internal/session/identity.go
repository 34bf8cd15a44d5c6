package session

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

const (
	protectedMode = "DENIED Nearside is in protected mode: Redis needs no password, and this client is on another " +
		"host. Give Redis's default user a password, or set protected-mode: false in Nearside's config."
	protectedLogin = "DENIED Nearside is in protected mode: with login-clients it needs no password, and this client is " +
		"on another host. Have clients show a certificate, or set protected-mode: false in Nearside's config."
	// maxRun bounds the handshakes that go to Redis together.
	maxRun = 16
)

// identity is who a client is to Redis, and which nodes have accepted that.
type identity struct {
	s         *Session
	login     upstream.Login
	locked    bool // Redis wants a password that it has not given
	lent      bool // its credentials are upstream's, under login-clients
	status    loginStatus
	inherited inheritedWrites
	visits    []*visit
}

// visit is a client's dealings with one node.
type visit struct {
	node   *upstream.Node
	pass   upstream.AuthGrant
	seat   seat
	noLine uint64 // the batch up to which no line could be opened
	writes
}

func (id *identity) visit(node *upstream.Node) *visit {
	for _, v := range id.visits {
		if v.node == node {
			return v
		}
	}
	id.visits = slices.DeleteFunc(id.visits, func(v *visit) bool { return v.node.Closed() && !v.recent && v.seat.head == nil })
	v := &visit{node: node, seat: seat{s: id.s}, writes: id.inherited.at(node)}
	id.visits = append(id.visits, v)
	return v
}

func (v *visit) admit(a *upstream.UserPool) {
	v.pass.Drop()
	v.pass = a.NewGrant()
}

func (id *identity) leave() {
	for _, v := range id.visits {
		v.pass.Drop()
	}
}

// remembers reports whether Redis's recent word on a password may be taken.
func (id *identity) remembers() bool {
	h := id.s.hub
	return h.answersLocally(config.LocalHandshakes) && h.env.Config.Cache.Consistency != config.Strict
}

// admit returns the client's visit to a node that has accepted its credentials. Otherwise
// the request waits, has been answered, or is to be routed again as a locked client's.
func (id *identity) admit(e *request, node *upstream.Node) (*visit, wait) {
	s, v, c := id.s, id.visit(node), id.login.Credentials
	if v.pass.Valid() {
		return v, notWaiting
	}
	if !c.Auth || id.lent || id.remembers() || node.ServesStale(s.now) {
		if a, known := node.CachedLogin(c, s.now); known {
			if id.judged(v, a); a == nil {
				return nil, notWaiting
			}
			id.letIn()
			return v, notWaiting
		}
	}
	return nil, s.waiter.await(e, forLogin, node, func(done func(error)) {
		since := id.status.since
		if id.status.standing == confirmed || (id.lent && c.Auth) {
			since = 0 // any check will do
		}
		node.Verify(c, since, func(a *upstream.UserPool, err error) {
			if own := node.OwnUserPool(); id.lent && c.Auth && upstream.Denied(err) && own != nil {
				a, err = own, nil // the file and the server do not change at the same moment
			}
			if s.phase != ended && (err == nil || (upstream.Denied(err) && !c.Auth)) {
				id.judged(v, a)
				if a != nil {
					id.status.standing = confirmed
				}
				err = nil
			}
			done(err)
		})
	})
}

// judged takes in Redis's word: an account, or nil if it wants a password.
func (id *identity) judged(v *visit, a *upstream.UserPool) {
	if id.locked = a == nil; a != nil {
		v.admit(a)
	}
	if id.login.Credentials == (upstream.Credentials{}) {
		id.s.hub.guarded = id.locked
	}
}

func (id *identity) defaultNode() *upstream.Node { return id.s.topology.Owner(hashslot.None) }

// greet learns, before a client's first request, whether Redis wants a password. If it
// is not over, the request waits or has been answered.
func (id *identity) greet(e *request) (reason wait, over bool) {
	s, cfg := id.s, id.s.hub.env.Config
	welcome := s.trusted || !cfg.ProtectedMode
	if cfg.Upstream.LoginClients && !id.login.Auth && !id.lent {
		if !s.queue.settled() {
			return forEarlier, false
		}
		s.privates.closeAll() // RESET has logged out any that it still has
		id.login.Credentials, id.lent = s.hub.env.OwnCredentials(), true
	}
	if welcome && e.logsIn() {
		return notWaiting, true // its own login will tell
	}
	if !id.locked && (welcome || !id.lent) {
		v, reason := id.admit(e, id.defaultNode())
		if e.state != unsent && !welcome { // with Redis down nobody can tell, and it may come back without a password
			s.hub.counts.RejectedClients++
			s.close()
		}
		if v == nil && !id.locked {
			return reason, false
		}
	}
	if !id.locked && !welcome {
		s.hub.counts.RejectedClients++
		if id.lent {
			e.refuse(protectedLogin)
		} else {
			e.refuse(protectedMode)
		}
		s.close()
		return notWaiting, false
	}
	s.phase = serving
	return notWaiting, true
}

// check returns the error for a client of the proxy's own commands that Redis would not
// serve. While Redis is down, its last word counts.
func (id *identity) check(e *request) (reason wait, refusal resp.Reply) {
	s := id.s
	noAuth := resp.AppendError(nil, "NOAUTH Authentication required.")
	t, welcome := s.hub.router.Topology(), s.trusted || !s.hub.env.Config.ProtectedMode
	var err error
	if t != nil {
		s.topology = t
		err = s.waiter.failed(e, id.defaultNode())
	}
	switch down := t == nil || (err != nil && !upstream.Denied(err)); {
	case s.phase == serving && id.locked:
		return notWaiting, noAuth
	case s.phase == serving && (len(s.privates.all) > 0 || slices.ContainsFunc(id.visits, func(v *visit) bool { return v.pass.Valid() })):
		return notWaiting, nil
	case down && s.phase == greeting && !welcome:
		s.close()
		return notWaiting, noAuth
	case down:
		if s.hub.guarded && !id.login.Auth && !s.hub.env.Config.Upstream.LoginClients {
			return notWaiting, noAuth
		}
		return notWaiting, nil
	case s.phase == greeting:
		if reason, over := id.greet(e); !over {
			return reason, nil
		}
	case e.spec.Role == command.Nearside && !e.malformed:
		if v, reason := id.admit(e, id.defaultNode()); v == nil && !id.locked {
			return reason, nil
		}
	}
	if id.locked {
		return notWaiting, noAuth
	}
	return notWaiting, nil
}

// relend follows a change of the credentials under upstream.
func (id *identity) relend() {
	if own := id.s.hub.env.OwnCredentials(); id.lent {
		if own.UserName() != id.login.UserName() {
			id.leave()
		}
		id.login.Credentials = own
	}
}

// shakeHands answers a handshake with what Redis has just said to its like, or has Redis
// answer it and those behind it on a pooled connection. It leaves the handshake to a
// private connection that the client has to keep.
func (id *identity) shakeHands(e *request) (reason wait, taken bool) {
	s, node := id.s, id.defaultNode()
	if !s.queue.settled() {
		return forEarlier, true
	}
	if id.locked && !e.logsIn() {
		return notWaiting, false
	}
	if s.queue.head != e && id.status.standing == provisional && (e.logsIn() || e.spec.Role == command.Reset) {
		return forEarlier, true // whose replies may be waiting for the present login
	}
	if s.privates.releaseIdle(true); len(s.privates.all) > 0 {
		return notWaiting, false
	}
	var a *upstream.UserPool
	request := e.handshake()
	switch {
	case e.logsIn() && request.NeedsLogin():
		return id.refuseOverlong(e, node), true
	case e.logsIn():
		if (id.remembers() || node.ServesStale(s.now)) && (e.spec.Role == command.Hello || len(e.args) == 2 || len(e.args) == 3) {
			a, _ = node.CachedLogin(id.login.After(e.spec.Role, e.args).Credentials, s.now)
		}
	default:
		v, reason := id.admit(e, node)
		if v == nil {
			return reason, true
		}
		a = v.pass.User()
	}
	if a != nil && (s.hub.answersLocally(config.LocalHandshakes) || node.ServesStale(s.now)) {
		reply := resp.Reply(resp.OK)
		if e.spec.Role != command.Auth {
			reply = a.CachedHandshake(request, s.now)
		}
		if reply != nil && !s.hub.inShadow() {
			id.complete(e, reply, node, a)
			if e.logsIn() && !reply.IsError() {
				id.letIn()
				node.VerifyAhead(id.login.Credentials, id.status.since)
			}
			return notWaiting, true
		}
		if reply != nil {
			e.shadow = shadowHit
		}
	}
	return id.forward(e, node), true
}

func (id *identity) forward(first *request, node *upstream.Node) wait {
	s := id.s
	run, requests := []upstream.Handshake{first.handshake()}, []*request{first}
	for e, last := first.next, first; e != nil && e.state == unsent && e.isHandshake() && !e.logsIn() &&
		last.spec.Role != command.Reset && len(run) < maxRun; e, last = e.next, e {
		run, requests = append(run, e.handshake()), append(requests, e)
	}
	return s.waiter.await(first, forHandshake, node, func(done func(error)) {
		node.RunHandshakes(id.login, run, func(replies []resp.Reply, a *upstream.UserPool, err error) {
			for i, reply := range replies {
				if s.phase == ended {
					break
				}
				id.complete(requests[i], reply, node, a)
				if requests[i].logsIn() && !reply.IsError() {
					id.status.standing = confirmed
				}
			}
			done(err)
		})
	})
}

// tryFirst has Redis judge a login on a pooled connection, before it goes on one where
// a refusal might get no reply.
func (id *identity) tryFirst(e *request, node *upstream.Node) wait {
	if request := e.handshake(); request.NeedsLogin() {
		return id.refuseOverlong(e, node)
	}
	return id.s.waiter.await(e, forHandshake, node, func(done func(error)) {
		node.RunHandshakes(id.login, []upstream.Handshake{e.handshake()}, func(replies []resp.Reply, _ *upstream.UserPool, err error) {
			if e.probed = err == nil; e.probed && replies[0].IsError() {
				e.answer(replies[0])
			}
			done(err)
		})
	})
}

// refuseOverlong answers a login that Redis takes only from a client that is already
// logged in. It would close a new connection that repeated it, which looks like an outage.
func (id *identity) refuseOverlong(e *request, node *upstream.Node) wait {
	const refusal = "ERR nearside: Redis would refuse a login of over 16 KB on a new connection"
	if id.locked {
		e.refuse(refusal)
		return notWaiting
	}
	v, reason := id.admit(e, node)
	if v == nil {
		return reason
	}
	return id.s.waiter.await(e, forHandshake, v.node, func(done func(error)) {
		v.pass.User().TryLogin(e.raw, func(reply resp.Reply, err error) {
			if err == nil && reply.IsError() {
				e.answer(reply)
			} else if err == nil {
				e.refuse(refusal)
			}
			done(err)
		})
	})
}

// complete answers a handshake. If that logs in, a is the account.
func (id *identity) complete(e *request, reply resp.Reply, node *upstream.Node, a *upstream.UserPool) {
	if reply.IsError() && id.s.sentinel.admits(e, reply) {
		return
	}
	if !reply.IsError() {
		if id.adopt(e.spec.Role, e.args); e.logsIn() {
			id.visit(node).admit(a)
		}
	}
	e.answer(id.withOwnID(e.spec.Role, reply))
}

// adopt follows a handshake that Redis has accepted. No request of the client's is on a line.
func (id *identity) adopt(role command.Role, args [][]byte) {
	s, old := id.s, id.login.Credentials
	if !upstream.IsHandshake(role) {
		return
	}
	if id.login = id.login.After(role, args); id.login.Credentials != old || role == command.Reset {
		id.leave()
		id.lent = false
		id.status = loginStatus{since: s.hub.env.Host.Now()}
	}
	switch {
	case s.phase >= closing:
	case role == command.Reset:
		id.locked, s.phase, s.privates.waits = false, greeting, false
		s.tx.reset()
		s.spreader.reset()
	case upstream.LogsIn(role, args):
		id.locked, s.phase = false, serving
	}
}

// withOwnID puts the client's own id in HELLO's reply, since the connection that
// answered is not the client's to address.
func (id *identity) withOwnID(role command.Role, reply resp.Reply) resp.Reply {
	const label = "$2\r\nid\r\n"
	if role != command.Hello {
		return reply
	}
	at := bytes.Index(reply, []byte(label+":"))
	if at < 0 {
		return reply
	}
	at += len(label)
	rest := reply[at+bytes.IndexByte(reply[at:], '\n')+1:]
	return slices.Concat(reply[:at], resp.AppendInt(nil, id.s.id), rest)
}
