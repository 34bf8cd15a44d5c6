package local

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
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/request"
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
	// maxChannels bounds the channels of one client, and maxChannelName each one's name.
	maxChannels    = 64
	maxChannelName = 128
)

// Sentinel answers one client's discovery.
type Sentinel struct {
	// Refusal is Redis's error for the client's login, if only the sentinels' password let it in.
	Refusal resp.Reply
	// Channels is those that it has subscribed to. Nothing is ever published on them.
	Channels []string

	backend *backend.Backend
	conn    wire.Conn
	queue   *request.Queue
	login   *login.Client
}

// SentinelMode is what the proxy is to a client as a sentinel.
type SentinelMode uint8

// The modes.
const (
	NoSentinel   SentinelMode = iota // the upstream is not Sentinel, or protected mode is in the way
	AlsoSentinel                     // the client gets discovery beside Redis
	OnlySentinel                     // it gets discovery and nothing else
)

// NewSentinel returns the Sentinel for a client that has just connected.
func NewSentinel(b *backend.Backend, conn wire.Conn, queue *request.Queue, who *login.Client) Sentinel {
	return Sentinel{backend: b, conn: conn, queue: queue, login: who}
}

// Mode returns what the proxy is to the client.
func (s *Sentinel) Mode() SentinelMode {
	switch {
	case len(s.Refusal) > 0 || len(s.Channels) > 0:
		return OnlySentinel
	case s.isOffered():
		return AlsoSentinel
	}
	return NoSentinel
}

func (s *Sentinel) isOffered() bool {
	return s.backend.Config.Upstream.Sentinel.Name != "" && !s.login.IsBarred()
}

// IsDiscovery reports whether a command is one that a client sends to a sentinel, and not to Redis.
func IsDiscovery(cmd *request.Command) bool {
	if cmd.Spec.Role != command.Subscribe {
		return isSentinelCommand(cmd)
	}
	isSwitch := func(channel []byte) bool { return string(channel) == "+switch-master" }
	return areEvents(cmd.Args[1:]) && slices.ContainsFunc(cmd.Args[1:], isSwitch)
}

// IsOpening reports whether a command is one that clients send before they say what they want.
func IsOpening(cmd *request.Command) bool {
	switch cmd.Spec.Role {
	case command.SetName, command.SetInfo:
		return true
	case command.Hello:
		return !cmd.LogsIn()
	default:
		return cmd.Spec == request.Ping
	}
}

func isSentinelCommand(cmd *request.Command) bool {
	return !cmd.Spec.Known() && upstream.Is(cmd.Args[0], "sentinel")
}

// areEvents reports whether there are channels, and all are named like a sentinel's.
func areEvents(channels [][]byte) bool {
	for _, name := range channels {
		isEvent := bytes.HasPrefix(name, []byte("+")) || bytes.HasPrefix(name, []byte("-"))
		if !isEvent || len(name) > maxChannelName {
			return false
		}
	}
	return len(channels) > 0
}

// Answer answers a request of discovery, or any request of a client that gets nothing else.
func (s *Sentinel) Answer(req *request.Request) request.Outcome {
	role := req.Spec.Role
	switch {
	case isSentinelCommand(&req.Command):
		return req.Answer(s.describe(req.Args[1:]))
	case role == command.Subscribe && areEvents(req.Args[1:]):
		return s.subscribe(req)
	case role == command.Unsubscribe:
		return s.unsubscribe(req)
	case IsOpening(&req.Command), req.LogsIn() && s.hasPassword(req):
		return req.Answer(s.open(req))
	case len(s.Refusal) == 0:
		return req.Refuse("ERR nearside: a connection that has subscribed to +switch-master is for discovery alone")
	}
	// It may have meant Redis, which could not be asked. It is, when the client connects again.
	if req.Spec.Route != command.Pooled {
		s.queue.Close()
	}
	return req.Answer(s.Refusal)
}

// TakeRefusedLogin answers a first login that Redis has refused, if it has the sentinels' password.
// The client then gets discovery and nothing else. It reports whether it has answered.
func (s *Sentinel) TakeRefusedLogin(req *request.Request, refusal resp.Reply) bool {
	isFirstLogin := req.LogsIn() && !s.login.HasOwnCredentials()
	if !s.isOffered() || !isFirstLogin || !s.hasPassword(req) {
		return false
	}
	s.login.DropGrants()
	s.Refusal = bytes.Clone(refusal)
	req.Answer(s.open(req))
	return true
}

func (s *Sentinel) hasPassword(login *request.Request) bool {
	own := &s.backend.Config.Upstream.Sentinel
	given := upstream.Login{}.After(login.Spec.Role, login.Args)
	want := sha256.Sum256([]byte(own.Password)) // which hides the length too
	got := sha256.Sum256([]byte(given.Password))
	same := subtle.ConstantTimeCompare(want[:], got[:]) == 1
	return same && own.Password != "" && given.UserName() == cmp.Or(own.Username, "default")
}

// open answers PING or a handshake. Of what that sets, only the protocol is kept.
func (s *Sentinel) open(req *request.Request) []byte {
	args := req.Args[1:]
	switch {
	case req.Spec.Role == command.Hello:
		return s.hello(req)
	case req.Spec != request.Ping:
		return []byte(resp.OK)
	case len(s.Channels) > 0 && !s.login.RESP3:
		return resp.AppendCommand(nil, []byte("pong"), bytes.Join(args, nil))
	case len(args) > 0:
		return resp.AppendBulk(nil, args[0])
	}
	return []byte("+PONG\r\n")
}

func (s *Sentinel) hello(req *request.Request) []byte {
	if len(req.Args) > 1 && string(req.Args[1]) != "2" && string(req.Args[1]) != "3" {
		return resp.AppendError(nil, "NOPROTO unsupported protocol version")
	}
	s.login.RESP3 = s.login.After(command.Hello, req.Args).RESP3

	reply := resp.AppendHeader(nil, resp.Map, 6)
	reply = appendBulks(reply, "server", "redis", "version", sentinelVersion, "proto")
	reply = resp.AppendInt(reply, protocolOf(&s.login.Login))
	reply = resp.AppendBulk(reply, "id")
	reply = resp.AppendInt(reply, s.login.ID)
	reply = appendBulks(reply, "mode", "sentinel", "modules")
	reply = resp.AppendHeader(reply, resp.Array, 0)
	return request.InProtocol(reply, s.login.RESP3)
}

// describe answers SENTINEL, given its arguments.
func (s *Sentinel) describe(args [][]byte) []byte {
	self := s.backend.Announced(s.conn.LocalAddr())
	if self.Port == 0 {
		return resp.AppendError(nil, "ERR nearside: this connection has no TCP address to give for the primary: set announce")
	}
	resp3 := s.login.RESP3
	asksByName := func(subcommand string) bool { return len(args) == 2 && upstream.Is(args[0], subcommand) }
	knownName := len(args) == 2 && string(args[1]) == s.backend.Config.Upstream.Sentinel.Name
	asksForOthers := asksByName("replicas") || asksByName("slaves") || asksByName("sentinels")
	switch {
	case len(args) == 1 && upstream.Is(args[0], "masters"):
		return request.InProtocol(s.appendPrimary(resp.AppendHeader(nil, resp.Array, 1), self), resp3)
	case asksByName("get-master-addr-by-name") && knownName:
		return resp.Command(self.Host, strconv.Itoa(self.Port))
	case asksByName("get-master-addr-by-name"):
		return request.NullArray(resp3)
	case !asksForOthers && !asksByName("master"):
		return resp.AppendError(nil, "ERR nearside: only discovery is answered: SENTINEL MASTERS, and "+
			"GET-MASTER-ADDR-BY-NAME, MASTER, REPLICAS, SLAVES or SENTINELS with a name")
	case !knownName:
		return resp.AppendError(nil, "ERR No such master with that name")
	case asksForOthers:
		return resp.AppendHeader(nil, resp.Array, 0)
	}
	return request.InProtocol(s.appendPrimary(nil, self), resp3)
}

// appendPrimary appends the description of the primary, which is the proxy.
func (s *Sentinel) appendPrimary(dst []byte, self backend.Endpoint) []byte {
	sentinels := &s.backend.Config.Upstream.Sentinel
	return appendBulks(resp.AppendHeader(dst, resp.Map, 7),
		"name", sentinels.Name,
		"ip", self.Host,
		"port", strconv.Itoa(self.Port),
		"flags", "master",
		"role-reported", "master",
		"num-slaves", "0",
		"num-other-sentinels", strconv.Itoa(max(len(sentinels.Addresses)-1, 0)),
	)
}

// subscribe answers SUBSCRIBE. It does not go to Redis, where anyone who may publish could send
// the client to another primary.
func (s *Sentinel) subscribe(req *request.Request) request.Outcome {
	names := req.Args[1:]
	if len(s.Channels)+len(names) > maxChannels {
		return req.Refuse(fmt.Sprintf("ERR nearside: a client may subscribe to %d of a sentinel's channels", maxChannels))
	}
	var reply []byte
	for _, name := range names {
		s.dropChannel(string(name))
		s.Channels = append(s.Channels, string(name))
		reply = s.appendConfirmation(reply, req, resp.AppendBulk(nil, name))
	}
	s.login.DropGrants() // it is no client of Redis's any more
	return req.Answer(reply)
}

func (s *Sentinel) unsubscribe(req *request.Request) request.Outcome {
	var names []string
	for _, name := range req.Args[1:] {
		names = append(names, string(name))
	}
	if len(names) == 0 {
		names = slices.Clone(s.Channels)
	}
	var reply []byte
	for _, name := range names {
		s.dropChannel(name)
		reply = s.appendConfirmation(reply, req, resp.AppendBulk(nil, name))
	}
	if len(names) == 0 {
		reply = s.appendConfirmation(reply, req, request.InProtocol([]byte("_\r\n"), s.login.RESP3))
	}
	return req.Answer(reply)
}

func (s *Sentinel) dropChannel(name string) {
	s.Channels = slices.DeleteFunc(s.Channels, func(channel string) bool { return channel == name })
}

// appendConfirmation appends the frame for one channel, whose name is given as a reply.
func (s *Sentinel) appendConfirmation(dst []byte, req *request.Request, name resp.Reply) []byte {
	kind := byte(resp.Array)
	if s.login.RESP3 {
		kind = resp.Push
	}
	dst = resp.AppendHeader(dst, kind, 3)
	dst = resp.AppendBulk(dst, strings.ToLower(req.Spec.Name))
	dst = append(dst, name...)
	return resp.AppendInt(dst, int64(len(s.Channels)))
}
