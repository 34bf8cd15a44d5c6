package redisconn

import (
	"bytes"
	"errors"

	"github.com/nearside/nearside/internal/resp"
)

// Refusal is an error reply, as a Go error.
type Refusal struct {
	Reply resp.Reply
	// OfCredentials is set by a caller who knows that the reply refuses a login's credentials, or their
	// absence, and that it is no passing state such as BUSY.
	OfCredentials bool
}

// Error returns Redis's text, which may quote the request's arguments.
func (r *Refusal) Error() string { return string(r.Reply.Text()) }

// Refused returns Redis's reply if an error is a Refusal, and otherwise nil.
func Refused(err error) resp.Reply {
	var refusal *Refusal
	if errors.As(err, &refusal) {
		return refusal.Reply
	}
	return nil
}

// Denied reports whether an error is a Refusal of a login's credentials, or of their absence.
func Denied(err error) bool {
	var refusal *Refusal
	return errors.As(err, &refusal) && refusal.OfCredentials
}

// IsLasting reports whether a reply is an error that will be the same next time, unlike BUSY or LOADING.
func IsLasting(reply resp.Reply) bool { return hasAnyCode(reply, "ERR", "NOPERM", "NOPROTO", "NOAUTH") }

// IsUnknownCommand reports whether a reply says that the server has no such command.
func IsUnknownCommand(reply resp.Reply) bool {
	return bytes.HasPrefix(reply, []byte("-ERR unknown command"))
}

// IsFull reports whether a reply says that the server has reached maxclients.
func IsFull(reply resp.Reply) bool {
	return bytes.HasPrefix(reply, []byte("-ERR max number of clients"))
}

// rejectsConnection reports whether a reply is one that Redis sends to a new connection before closing it.
func rejectsConnection(reply resp.Reply) bool { return reply.HasCode("DENIED") || IsFull(reply) }

// refusesAnyPing reports whether a reply is one of the errors that Redis gives in place of PONG.
func refusesAnyPing(reply resp.Reply) bool {
	return hasAnyCode(reply, "BUSY", "LOADING", "MASTERDOWN", "NOAUTH", "NOPERM")
}

// deniesPing reports whether a reply is the ACL's refusal of PING.
func deniesPing(reply resp.Reply) bool {
	return reply.HasCode("NOPERM") && bytes.Contains(reply, []byte("'ping'"))
}

func hasAnyCode(reply resp.Reply, codes ...string) bool {
	for _, code := range codes {
		if reply.HasCode(code) {
			return true
		}
	}
	return false
}

// WithinDepth returns a reply, or an error reply in its place if it nests deeper than the limit.
func WithinDepth(reply resp.Reply, limit int) resp.Reply {
	if reply.DeeperThan(limit) {
		return resp.AppendError(nil, "ERR nearside: the reply nests deeper than limits.max-reply-depth")
	}
	return reply
}
