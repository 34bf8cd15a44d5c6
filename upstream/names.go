package upstream

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/monitor"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/pipeline"
	"github.com/nearside/nearside/upstream/redisconn"
)

// This file names what a caller of this package needs from those beneath it, so that it has one import.

type (
	// Login is the connection state that a client has asked for.
	Login = redisconn.Login
	// Credentials are what a client has authenticated with.
	Credentials = redisconn.Credentials
	// Refusal is an error that Redis gave while a connection was being set up.
	Refusal = redisconn.Refusal

	// Call receives the outcome of requests on a SharedConn.
	Call = pipeline.Call
	// Load is what requests put on a SharedConn.
	Load = pipeline.Load
	// Traits is what kind of requests a Load has.
	Traits = pipeline.Traits
	// Tracking says whether Redis is to track a request's keys.
	Tracking = pipeline.Tracking

	// Hold keeps replies from being delivered until other connections have caught up with them.
	Hold = ordering.Hold
	// Waiter is a reply under a Hold.
	Waiter = ordering.Waiter

	// KeyScope is which keys a user may both read and write.
	KeyScope = capability.KeyScope
	// Process names the server at a node's address, in a way that another proxy process can check.
	Process = identity.Process
)

// The choices of Tracking.
const (
	Untracked   = pipeline.Untracked
	Tracked     = pipeline.Tracked
	Indifferent = pipeline.Indifferent
)

// The values of KeyScope.
const (
	UnknownScope = capability.UnknownScope
	SomeKeys     = capability.SomeKeys
	AllKeys      = capability.AllKeys
)

// The kinds of error for a request that found no way to Redis, and was not sent.
var (
	// ErrNoAnswer means that Redis is silent. The request may be tried again at once.
	ErrNoAnswer = monitor.ErrNoAnswer
	// ErrNoConnection means that Redis serves the connections that it has, and takes no more.
	ErrNoConnection = monitor.ErrNoConnection
	// ErrUndialable means that the request needs a connection which cannot be had, outside an outage.
	ErrUndialable = monitor.ErrUndialable
	// ErrUnreachable means an outage.
	ErrUnreachable = monitor.ErrUnreachable
)

// The proxy closes a SharedConn for these reasons.
var (
	// ErrOutOfStep means that its replies do not match its requests.
	ErrOutOfStep = pipeline.ErrOutOfStep
	// ErrTooLarge means that they are far larger than was expected.
	ErrTooLarge = pipeline.ErrTooLarge
)

// Refused returns Redis's reply if an error is a Refusal, and otherwise nil.
func Refused(err error) resp.Reply { return redisconn.Refused(err) }

// Denied reports whether Redis refused a login's credentials, or their absence.
func Denied(err error) bool { return redisconn.Denied(err) }

// IsHandshake reports whether a command with that role changes a Login.
func IsHandshake(role command.Role) bool { return redisconn.IsHandshake(role) }

// LogsIn reports whether a command gives credentials.
func LogsIn(role command.Role, args [][]byte) bool { return redisconn.LogsIn(role, args) }

// AcceptsLogin reports whether a reply is the one with which Redis accepts a login.
func AcceptsLogin(role command.Role, reply resp.Reply) bool {
	return redisconn.AcceptsLogin(role, reply)
}

// MayHaveLoggedIn reports whether a refused command may have changed its connection's user all the same.
func MayHaveLoggedIn(role command.Role, args [][]byte, refusal resp.Reply) bool {
	return redisconn.MayHaveLoggedIn(role, args, refusal)
}

// Is compares an argument with a word, in any letter case.
func Is(arg []byte, word string) bool { return redisconn.Is(arg, word) }

// ParseTimestamp reads the reply to a TIME that was sent at that moment. Any other reply gives no timestamp.
func ParseTimestamp(reply resp.Reply, sent time.Duration) coherence.Timestamp {
	return ordering.ParseTimestamp(reply, sent)
}
