package upstream

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"

	"github.com/nearside/nearside/internal/resp"
)

// Replies are matched to requests by position, and a client's request may get two, the second late:
// Redis 8.8.0 leaves line breaks in some errors, for example. So a link that has carried one proves
// that it is in step, with a token that Redis has to send back. It may be lent again meanwhile,
// since the next borrower's replies come behind the token. A frame ahead of the token reaches
// nobody, and its link is closed, at once or when that borrower is done.

// token is random text that no client can foretell.
type token [16]byte

func (env *Env) newToken() (t token) {
	var random [8]byte
	binary.LittleEndian.PutUint64(random[:], env.Host.Random())
	hex.Encode(t[:], random[:])
	return t
}

// appendPing appends PING with the token.
func (t *token) appendPing(dst []byte) []byte {
	return append(append(append(dst, "*2\r\n$4\r\nPING\r\n$16\r\n"...), t[:]...), '\r', '\n')
}

// appendUnknown appends the token as a command, which Redis quotes in any state and to any user.
func (t *token) appendUnknown(dst []byte) []byte {
	return append(append(append(dst, "*1\r\n$25\r\nnearside:"...), t[:]...), '\r', '\n')
}

func (t *token) isIn(reply resp.Reply) bool {
	const longestQuote = 256
	return len(reply) < longestQuote && bytes.Contains(reply, t[:])
}

// proof is a token that a pooled link waits for. It counts as one of the link's ignored replies.
type proof struct {
	token   token
	awaited bool
	ahead   int // replies to the proxy's own earlier requests
}

// requestFor returns the request that has Redis send a token back on this link.
func (l *link) requestFor(t *token) []byte {
	if l.account == nil || l.account.noPing || l.refusesPing {
		return t.appendUnknown(nil)
	}
	return t.appendPing(nil)
}

// prove sends a token, behind all that the link has carried.
func (l *link) prove() {
	if l.proof.awaited {
		return // it has been lent, and given back with nothing answered
	}
	l.proof = proof{token: l.node.env.newToken(), awaited: true, ahead: l.ignored}
	l.ignored = 0
	l.tell(l.requestFor(&l.proof.token), 1)
	l.unproven = false
	l.refusesPing = false
}

// takeProof takes a frame while a token is awaited.
func (l *link) takeProof(frame resp.Reply) {
	switch {
	case l.proof.token.isIn(frame):
		l.proof.awaited = false
		l.ignored--
	case frame[0] != resp.Push && l.proof.ahead > 0:
		l.proof.ahead--
	case refusesAnyPing(frame):
		l.proof.awaited = false
		l.ignore(frame)
		l.unproven = true
		l.refusesPing = true
		if l.user == nil {
			l.prove()
		}
	case l.user == nil:
		l.close(errClosed)
	default:
		l.spent = true
	}
}

// refusesAnyPing reports whether a reply is one of the errors that Redis gives in place of PONG.
func refusesAnyPing(reply resp.Reply) bool {
	for _, code := range []string{"BUSY", "LOADING", "MASTERDOWN", "NOAUTH", "NOPERM"} {
		if reply.HasCode(code) {
			return true
		}
	}
	return false
}
