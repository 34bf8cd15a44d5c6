package upstream

import (
	"slices"
	"strconv"

	"github.com/nearside/nearside/internal/resp"
)

// unblocking is whether a user's blocked connections can be woken with CLIENT UNBLOCK.
type unblocking struct {
	ability ability
	// byHousekeeper says that it takes the credentials under upstream, and not the user's own.
	byHousekeeper bool
	waiters       []func() // for the probe that is out
}

// unblockRequests is CLIENT UNBLOCK behind an empty script. Redis 6.2 and 7.0 crash if it
// names a client whose command is held by a pause of writes, as in a failover or a shutdown.
// Such a pause holds the script too. The two arrive together, so Redis runs them together.
func unblockRequests(id int64) []byte {
	return resp.AppendCommand(resp.Command("EVAL", "-- nearside", "0"), "CLIENT", "UNBLOCK", strconv.FormatInt(id, 10))
}

// Unblockable reports whether Unblock will work, and whether ProbeUnblock has found that out yet.
func (p *DedicatedConn) Unblockable() (can, known bool) {
	a := p.link.account
	if a == nil || p.link.id == 0 || p.link.superseded {
		return false, true
	}
	return a.unblocking.ability == able, a.unblocking.ability != untried
}

// ProbeUnblock tries CLIENT UNBLOCK on an id that no connection has, with the credentials
// under upstream and then with the user's. A passing state, such as BUSY, settles nothing.
func (a *UserPool) ProbeUnblock(done func()) {
	a.unblocking.waiters = append(a.unblocking.waiters, done)
	if len(a.unblocking.waiters) == 1 {
		own := a.node.env.OwnCredentials()
		a.probeUnblock(own != Credentials{} && own.UserName() != a.credentials.UserName())
	}
}

func (a *UserPool) probeUnblock(byHousekeeper bool) {
	u := &a.unblocking
	u.byHousekeeper = byHousekeeper
	e := &errand{login: a.unblocker(), slow: true, requests: unblockRequests(0), count: 2}
	a.node.ask(e, func(o outcome) {
		refused := Denied(o.err) || slices.ContainsFunc(o.replies, lasting)
		switch {
		case refused && byHousekeeper:
			a.probeUnblock(false)
			return
		case refused:
			u.ability = unable
		case o.err == nil && !slices.ContainsFunc(o.replies, resp.Reply.IsError):
			u.ability = able
		}
		waiters := u.waiters
		u.waiters = nil
		for _, done := range waiters {
			done()
		}
	})
}

func (a *UserPool) unblocker() Login {
	if a.unblocking.byHousekeeper {
		return Login{Credentials: a.node.env.OwnCredentials()}
	}
	return Login{Credentials: a.credentials}
}

// Unblock has Redis end the connection's blocking command as if its timeout had run out.
// It changes nothing if the command has yet to block, or has been answered. done is told
// whether asking again may help.
func (p *DedicatedConn) Unblock(done func(hopeful bool)) {
	target, n := p.link, p.link.node
	if target.account == nil || target.id == 0 {
		done(false)
		return
	}
	switch a := target.account; a.unblocking.ability {
	case untried: // as for a connection from an upgrade
		a.ProbeUnblock(func() { done(true) })
		return
	case unable:
		done(false)
		return
	case able:
	}
	n.run(&errand{login: target.account.unblocker(), anyDB: true, done: func(o outcome) {
		switch {
		case o.err != nil:
			done(!Denied(o.err))
		case target.user != linkUser(p) || target.closed || target.superseded: // its id may be another client's by now
			o.link.release()
			done(true)
		default:
			o.link.exchange(unblockRequests(target.id), 2, 0, func(replies []resp.Reply, _ error) {
				o.link.release()
				done(!slices.ContainsFunc(replies, lasting))
			})
		}
	}})
}
