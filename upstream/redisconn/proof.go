package redisconn

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// Replies are matched to requests by position, and a client's request may get two, the second of them
// late. Redis 8.8.0 leaves line breaks in some errors, for example. So a connection that has carried a
// client's request proves that it is in step, with a token that Redis has to send back.
//
// It may be lent again meanwhile, since the next borrower's replies come after the token. A frame
// ahead of the token reaches nobody, and the connection is closed, at once or when that borrower is done.

// Token is random text that no client can guess.
type Token [16]byte

// NewToken returns a token that has not been used.
func NewToken(host wire.Host) Token {
	var random [8]byte
	binary.LittleEndian.PutUint64(random[:], host.Random())
	var token Token
	hex.Encode(token[:], random[:])
	return token
}

// TokenForm is a request that has Redis send a token back.
type TokenForm uint8

// The forms.
const (
	// AsPing is PING with the token, which Redis may refuse.
	AsPing TokenForm = iota
	// AsUnknownCommand is the token as a command's name, which Redis quotes in any state and to any user.
	AsUnknownCommand
	// AsHelloOption is for a connection that is not logged in, to which Valkey quotes no unknown command.
	AsHelloOption
)

// Append appends the request that has Redis send the token back.
func (t *Token) Append(dst []byte, form TokenForm) []byte {
	switch form {
	case AsPing:
		dst = append(dst, "*2\r\n$4\r\nPING\r\n$16\r\n"...)
	case AsUnknownCommand:
		dst = append(dst, "*1\r\n$25\r\nnearside:"...)
	case AsHelloOption:
		dst = append(dst, "*3\r\n$5\r\nHELLO\r\n$1\r\n2\r\n$16\r\n"...)
	}
	dst = append(dst, t[:]...)
	return append(dst, '\r', '\n')
}

// IsIn reports whether a reply brings the token back.
func (t *Token) IsIn(reply resp.Reply) bool {
	const longestQuote = 256
	return len(reply) < longestQuote && bytes.Contains(reply, t[:])
}

// proofNeed says whether a connection has to be sent a token before it is pooled.
//
//	noProofNeeded ── it carries a client's request ──▶ proofNeeded
//	any need ── a token is sent ──▶ noProofNeeded
//	any need ── an error comes in the token's place ──▶ proofNeededWithoutPing, or for NOAUTH proofNeededWithoutLogin
type proofNeed uint8

const (
	noProofNeeded proofNeed = iota
	proofNeeded
	proofNeededWithoutPing
	proofNeededWithoutLogin
)

// needAfter returns the need of a connection whose token has been refused.
func needAfter(refusal resp.Reply) proofNeed {
	if refusal.HasCode("NOAUTH") {
		return proofNeededWithoutLogin
	}
	return proofNeededWithoutPing
}

// proof is what a connection knows of being in step.
type proof struct {
	need proofNeed

	// While a token is awaited, it counts as one of the connection's discards.
	awaited bool
	token   Token
	form    TokenForm
	ahead   int // replies to discard that were due before the token was sent
}

// MarkUnproven notes that the connection has carried a client's request.
func (c *Conn) MarkUnproven() {
	if c.proof.need == noProofNeeded {
		c.proof.need = proofNeeded
	}
}

// Unproven reports whether the connection needs Prove before it is pooled.
func (c *Conn) Unproven() bool { return c.proof.need != noProofNeeded }

// Prove sends a token after all that the connection has carried, and does not wait for it.
func (c *Conn) Prove(form TokenForm) {
	if c.proof.awaited {
		return // it has been lent, and given back with nothing answered
	}
	switch c.proof.need {
	case proofNeededWithoutPing:
		form = AsUnknownCommand
	case proofNeededWithoutLogin:
		form = AsHelloOption
	case noProofNeeded, proofNeeded:
	}
	c.proof = proof{awaited: true, token: NewToken(c.host), form: form, ahead: c.discards}
	c.discards = 0
	c.SendAndDiscard(Encoded(c.proof.token.Append(nil, form)))
}

// takeWhileProving takes a frame while a token is awaited.
func (c *Conn) takeWhileProving(frame resp.Reply) {
	switch {
	case c.proof.token.IsIn(frame):
		c.proof.awaited = false
		c.discards--
	case frame[0] != resp.Push && c.proof.ahead > 0:
		c.proof.ahead--
	case refusesAnyPing(frame) && c.proof.form != AsHelloOption: // after that one, no form is left to try
		c.proof.awaited = false
		c.proof.need = needAfter(frame)
		c.discard(frame)
		if c.status == Idle {
			c.Prove(AsUnknownCommand)
		}
	case c.status == Idle:
		c.Close() // it is out of step
	default:
		c.Retire() // likewise, but its reader's replies come after the token and are sound
	}
}

// CheckToken takes the reply to a token that the caller has put at the end of an Exchange. It reports
// whether the connection is out of step, so that the other replies may belong to other requests.
func (c *Conn) CheckToken(token *Token, reply resp.Reply) (outOfStep bool) {
	switch {
	case token.IsIn(reply):
		c.proof.need = noProofNeeded
		return false
	case refusesAnyPing(reply):
		c.proof.need = needAfter(reply)
		return false
	}
	c.proof.need = proofNeeded
	c.Retire()
	return true
}

// Retire keeps the connection from being used again after its present use.
func (c *Conn) Retire() { c.retired = true }

// Reusable reports whether an Idle connection may be pooled.
func (c *Conn) Reusable() bool {
	hasUnaskedBytes := len(c.Unread()) > 0 && c.discards == 0
	return c.status == Idle && !c.retired && !hasUnaskedBytes
}
