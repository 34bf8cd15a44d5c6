package session

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

// When the upstream is Sentinel, the proxy is also its clients' sentinel: one whose
// primary is the proxy itself, has no replicas and never fails over.
//
// A connection for discovery begins like any other, so Redis judges its login first: the
// sentinels' password may be Redis's too. The proxy steps in only where Redis would turn
// the client away, and never lets it reach Redis on the strength of that.

const (
	// sentinelVersion is the Redis whose discovery commands are answered.
	sentinelVersion = "6.2.0"
	// maxEvents bounds the channels of one client, and maxEventName each one's name.
	maxEvents, maxEventName = 64, 128
)

// sentinel answers one client's discovery.
type sentinel struct {
	s *Session
	// withheld is the error for its login, if it was let in by the sentinels' password.
	withheld resp.Reply
	events   []string // the channels that it has subscribed to, on which nothing is published
}

// confined reports whether the client gets discovery and nothing else.
func (d *sentinel) confined() bool { return len(d.withheld) > 0 || len(d.events) > 0 }

// offered reports whether there is discovery, and protected mode does not stand in its way.
func (d *sentinel) offered() bool {
	s, cfg := d.s, d.s.hub.env.Config
	return cfg.Upstream.Sentinel.Name != "" && (s.phase == serving || s.trusted || !cfg.ProtectedMode)
}

// take takes the requests of discovery, and all those of a client that is confined to it.
func (d *sentinel) take(e *request) (reason wait, taken bool) {
	s, role := d.s, e.spec.Role
	switch {
	case !d.confined() && (!d.offered() || !d.concerns(e)), e.malformed, role == command.Quit, role == command.Attack:
		return notWaiting, false
	case !s.queue.settled():
		return forEarlier, true
	case !d.confined() && (s.inTransaction() || s.privates.deciding() != nil):
		return notWaiting, false
	}
	s.privates.releaseIdle(true)
	switch {
	case isSentinelCommand(e):
		e.answer(d.describe(e.args[1:]))
	case role == command.Subscribe && namesEvents(e.args[1:]), role == command.Unsubscribe:
		d.subscribe(e)
	case isOpening(e), e.logsIn() && d.hasPassword(e):
		e.answer(d.open(e))
	case len(d.withheld) == 0:
		e.refuse("ERR nearside: a connection that has subscribed to +switch-master is for discovery alone")
	default:
		// It may have meant Redis, which could not be asked. It is, when the client connects again.
		if e.answer(d.withheld); e.spec.Route != command.Spare {
			s.close()
		}
	}
	return notWaiting, true
}

func (d *sentinel) concerns(e *request) bool {
	if e.spec.Role == command.Subscribe {
		return namesEvents(e.args[1:]) && slices.ContainsFunc(e.args[1:], func(name []byte) bool { return string(name) == "+switch-master" })
	}
	return isSentinelCommand(e) || (d.s.who.locked && isOpening(e))
}

func isSentinelCommand(e *request) bool { return !e.spec.Known() && upstream.Is(e.args[0], "sentinel") }

// isOpening reports whether a request is one that clients send before they say what they want.
func isOpening(e *request) bool {
	role := e.spec.Role
	return e.spec == pingSpec || role == command.SetName || role == command.SetInfo || (role == command.Hello && !e.logsIn())
}

func namesEvents(channels [][]byte) bool {
	return len(channels) > 0 && !slices.ContainsFunc(channels, func(name []byte) bool {
		return len(name) == 0 || len(name) > maxEventName || (name[0] != '+' && name[0] != '-')
	})
}

// admits answers a first login that has failed, if it has the sentinels' password, and
// confines the client.
func (d *sentinel) admits(e *request, failure resp.Reply) bool {
	s := d.s
	if !d.offered() || !e.logsIn() || (s.who.login.Auth && !s.who.lent) || s.inTransaction() || !d.hasPassword(e) {
		return false
	}
	s.who.leave()
	d.withheld = bytes.Clone(failure)
	e.answer(d.open(e))
	return true
}

func (d *sentinel) hasPassword(e *request) bool {
	own, given := &d.s.hub.env.Config.Upstream.Sentinel, upstream.Login{}.After(e.spec.Role, e.args)
	want, got := sha256.Sum256([]byte(own.Password)), sha256.Sum256([]byte(given.Password)) // which hides the length too
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1 && own.Password != "" && given.UserName() == cmp.Or(own.Username, "default")
}

// open answers PING or a handshake. Of what that sets, only the protocol is kept.
func (d *sentinel) open(e *request) []byte {
	s, args := d.s, e.args[1:]
	switch {
	case e.spec == pingSpec && len(d.events) > 0 && !s.who.login.RESP3:
		return resp.AppendCommand(nil, []byte("pong"), bytes.Join(args, nil))
	case e.spec == pingSpec && len(args) > 0:
		return resp.AppendBulk(nil, args[0])
	case e.spec == pingSpec:
		return []byte("+PONG\r\n")
	case e.spec.Role != command.Hello:
		return []byte(resp.OK)
	case len(args) > 0 && string(args[0]) != "2" && string(args[0]) != "3":
		return resp.AppendError(nil, "NOPROTO unsupported protocol version")
	}
	protocol := int64(2)
	if s.who.login.RESP3 = s.who.login.After(command.Hello, e.args).RESP3; s.who.login.RESP3 {
		protocol = 3
	}
	reply := appendBulks(resp.AppendHeader(nil, resp.Map, 6), "server", "redis", "version", sentinelVersion, "proto")
	reply = appendBulks(resp.AppendInt(reply, protocol), "id")
	reply = appendBulks(resp.AppendInt(reply, s.id), "mode", "sentinel", "modules")
	return s.inProtocol(resp.AppendHeader(reply, resp.Array, 0))
}

// describe answers SENTINEL.
func (d *sentinel) describe(args [][]byte) []byte {
	s, own, self := d.s, &d.s.hub.env.Config.Upstream.Sentinel, d.s.self()
	if self.Port == 0 {
		return resp.AppendError(nil, "ERR nearside: this connection has no TCP address to give for the primary: set announce")
	}
	asks := func(subcommand string, count int) bool { return len(args) == count && upstream.Is(args[0], subcommand) }
	port, known := strconv.Itoa(self.Port), len(args) == 2 && string(args[1]) == own.Name
	primary := appendBulks(resp.AppendHeader(nil, resp.Map, 7), "name", own.Name, "ip", self.Host, "port", port, "flags", "master",
		"role-reported", "master", "num-slaves", "0", "num-other-sentinels", strconv.Itoa(max(len(own.Addresses)-1, 0)))
	switch others := asks("replicas", 2) || asks("slaves", 2) || asks("sentinels", 2); {
	case asks("get-master-addr-by-name", 2) && known:
		return resp.Command(self.Host, port)
	case asks("get-master-addr-by-name", 2):
		return s.nullArray()
	case asks("masters", 1):
		return s.inProtocol(append(resp.AppendHeader(nil, resp.Array, 1), primary...))
	case !others && !asks("master", 2):
		return resp.AppendError(nil, "ERR nearside: only discovery is answered: SENTINEL MASTERS, and "+
			"GET-MASTER-ADDR-BY-NAME, MASTER, REPLICAS, SLAVES or SENTINELS with a name")
	case !known:
		return resp.AppendError(nil, "ERR No such master with that name")
	case others:
		return resp.AppendHeader(nil, resp.Array, 0)
	}
	return s.inProtocol(primary)
}

// subscribe answers SUBSCRIBE or UNSUBSCRIBE. Neither goes to Redis, where anyone who
// may publish could send the client to another primary.
func (d *sentinel) subscribe(e *request) {
	s, joins, kind := d.s, e.spec.Role == command.Subscribe, byte(resp.Array)
	if s.who.login.RESP3 {
		kind = resp.Push
	}
	if joins && len(d.events)+len(e.args)-1 > maxEvents {
		e.refuse(fmt.Sprintf("ERR nearside: a client may subscribe to %d of a sentinel's channels", maxEvents))
		return
	}
	var reply []byte
	confirm := func(name []byte) {
		reply = append(resp.AppendBulk(resp.AppendHeader(reply, kind, 3), strings.ToLower(e.spec.Name)), name...)
		reply = resp.AppendInt(reply, int64(len(d.events)))
	}
	for _, name := range e.args[1:] {
		if d.events = slices.DeleteFunc(d.events, func(event string) bool { return event == string(name) }); joins {
			d.events = append(d.events, string(name))
		}
		confirm(resp.AppendBulk(nil, name))
	}
	for len(e.args) == 1 && len(d.events) > 0 {
		name := d.events[0]
		d.events = d.events[1:]
		confirm(resp.AppendBulk(nil, name))
	}
	if reply == nil {
		confirm(s.inProtocol([]byte("_\r\n")))
	}
	s.who.leave() // so that it takes no short cut to a hit
	e.answer(reply)
}

func appendBulks(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = resp.AppendBulk(dst, text)
	}
	return dst
}
