package upstream

import (
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// step is what one request of a handshake is for. They are sent in this order.
type step uint8

const (
	stepAuth     step = iota // first in its batch: from Redis 7.2 on, a failed one gets no reply after another
	stepReset                // has Redis decide anew whether a connection is logged in
	stepWhoAmI               // a certificate may have logged it in
	stepSettings             // HELLO, and the client's and the library's names
	stepPing                 // shows whether Redis wants a password, where there may be no HELLO
	stepSelect               // the database
	stepInfo                 // which process it is
	stepTopology             // whether it is part of a Cluster
	stepCarried              // the connRequest's own batch
	stepToken                // proves that the connection is in step, after a client's requests
)

// handshake is the batch that sets up a connection.
type handshake struct {
	batch redisconn.Batch
	steps []step          // one for each request
	token redisconn.Token // of stepToken

	sent   time.Duration
	reused bool // the connection had been used before
}

func (h *handshake) add(s step, requests redisconn.Batch) {
	h.batch.Append(requests)
	for range requests.Count {
		h.steps = append(h.steps, s)
	}
}

// handshakeReplies is a handshake's replies, sorted by what they are for. Each is nil if there was none.
type handshakeReplies struct {
	sent time.Duration

	auth         resp.Reply
	denial       resp.Reply // refuses the credentials, or their absence
	userUnknown  bool       // after that refusal, nobody can tell whom the connection is logged in as
	resetRefused bool
	whoAmI       string // empty if Redis was not asked, or did not say

	hello, info, topology resp.Reply
	selectRefusal         resp.Reply

	carried      []resp.Reply
	carriedReset bool // one of those requests was a RESET, which has logged the connection out
	outOfStep    bool
}

// isCertificateUser reports whether the proxy's certificate has logged the connection in.
func (got *handshakeReplies) isCertificateUser() bool {
	return got.whoAmI != "" && got.whoAmI != "default"
}

// read sorts the replies, and follows the connection through each change that Redis has accepted.
func (h *handshake) read(conn *nodeConn, replies []resp.Reply) *handshakeReplies {
	got := &handshakeReplies{sent: h.sent}
	var parser resp.Parser
	rest := h.batch.Requests
	for i, reply := range replies {
		size, _ := parser.Next(rest) // the requests are well formed
		rest = rest[size:]
		spec := command.Lookup(parser.Args)
		role := spec.Role
		if spec == maintNotification && !reply.IsError() {
			conn.notified = true
		}
		if IsHandshake(role) && !reply.IsError() {
			conn.follow(role, parser.Args)
		}
		switch h.steps[i] {
		case stepAuth:
			got.takeAuth(role, parser.Args, reply)
		case stepToken:
			got.outOfStep = conn.CheckToken(&h.token, reply)
		case stepCarried:
			got.carried = append(got.carried, reply)
			got.carriedReset = got.carriedReset || (role == command.Reset && !reply.IsError())
		default:
			got.take(h.steps[i], role, reply)
		}
	}
	return got
}

func (got *handshakeReplies) takeAuth(role command.Role, args [][]byte, reply resp.Reply) {
	got.auth = reply
	switch {
	case reply.IsError():
		got.denial = reply
		got.userUnknown = MayHaveLoggedIn(role, args, reply)
	case !AcceptsLogin(role, reply): // it is the reply to the next request
		got.denial = resp.AppendError(nil, "ERR nearside: Redis left the login unanswered")
		got.userUnknown = true
	}
}

func (got *handshakeReplies) take(s step, role command.Role, reply resp.Reply) {
	switch {
	case reply.HasCode("NOAUTH") && got.denial == nil:
		got.denial = reply
	case s == stepReset && redisconn.IsLasting(reply):
		got.resetRefused = true
	case s == stepWhoAmI && !reply.IsError():
		got.whoAmI = string(reply.Text())
	case role == command.Hello:
		got.hello = reply
	case s == stepSelect && reply.IsError():
		got.selectRefusal = reply
	case s == stepInfo:
		got.info = reply
	case s == stepTopology:
		got.topology = reply
	}
}

// helloUse says when settingsRequests sends HELLO.
type helloUse uint8

const (
	helloIfChanged helloUse = iota // if the protocol or the name differs
	helloAlways                    // its reply is wanted
	helloNever                     // the server does not know it
)

// settingsRequests returns the requests that take a connection from one login's protocol and names to
// another's. None can fail in a way that matters, so commands may be pipelined after them.
func settingsRequests(have, want Login, hello helloUse) redisconn.Batch {
	var batch redisconn.Batch
	renamed := want.Name != have.Name
	switch {
	case hello == helloNever && renamed:
		batch.Add("CLIENT", "SETNAME", want.Name)
	case hello == helloNever:
	case renamed:
		batch.Add("HELLO", want.Protocol(), "SETNAME", want.Name) // unlike CLIENT SETNAME, it needs no grant
	case hello == helloAlways || want.RESP3 != have.RESP3:
		batch.Add("HELLO", want.Protocol())
	}
	if want.LibName != have.LibName {
		batch.Add("CLIENT", "SETINFO", "LIB-NAME", want.LibName)
	}
	if want.LibVersion != have.LibVersion {
		batch.Add("CLIENT", "SETINFO", "LIB-VER", want.LibVersion)
	}
	return batch
}

func selectRequest(db int) redisconn.Batch { return redisconn.Command("SELECT", strconv.Itoa(db)) }
