package upstream

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/nearside/nearside/internal/resp"
)

// Login is the connection state that a client has asked for, and that is
// replayed on each connection opened for it.
type Login struct {
	Auth       bool   // it has authenticated, with the next two
	User       string // empty if it gave only a password
	Password   string
	RESP3      bool
	DB         int
	Name       string
	LibName    string
	LibVersion string
}

// UserName returns the user whom Redis takes the client for.
func (l Login) UserName() string { return cmp.Or(l.User, "default") }

func (l Login) credentials() Login { return Login{Auth: l.Auth, User: l.User, Password: l.Password} }

// Refusal is an error that Redis gave while a connection was being set up.
type Refusal struct {
	Reply resp.Reply

	credentials bool
}

func (r *Refusal) Error() string { return string(r.Reply.Text()) }

// Denied reports whether Redis refused the login's credentials, or their absence.
func Denied(err error) bool {
	var refusal *Refusal
	return errors.As(err, &refusal) && refusal.credentials
}

// ErrNoRESP3 means that the server cannot carry a line.
var ErrNoRESP3 = errors.New(noRESP3)

const noRESP3 = "Redis refuses HELLO 3, so nothing is cached: caching needs Redis 6 or later"

// step is one command of a handshake.
type step uint8

const (
	stepOptional step = iota // its reply does not matter
	stepRequired
	stepAuth
	stepHello // required only for RESP3, since old servers lack it
)

// handshake is a batch of commands that sets up a connection.
type handshake struct {
	request []byte
	steps   []step
	resp3   bool
}

func (h *handshake) add(s step, args ...string) {
	h.request, h.steps = resp.AppendCommand(h.request, args...), append(h.steps, s)
}

// identify adds the commands for a login's user, protocol and name.
func (h *handshake) identify(l Login, greet bool) {
	switch {
	case l.Auth && l.User == "":
		h.add(stepAuth, "AUTH", l.Password)
	case l.Auth:
		h.add(stepAuth, "AUTH", l.User, l.Password)
	}
	hello := []string{"HELLO", "2"}
	if h.resp3 = l.RESP3; l.RESP3 {
		hello[1] = "3"
	}
	if l.Name != "" {
		hello = append(hello, "SETNAME", l.Name) // unlike CLIENT SETNAME, it needs no grant
	}
	if greet || l.RESP3 || l.Name != "" {
		h.add(stepHello, hello...)
	}
}

// replay is the handshake of a line or a private connection.
func replay(l Login) handshake {
	var h handshake
	h.identify(l, true)
	if l.DB != 0 {
		h.add(stepRequired, "SELECT", strconv.Itoa(l.DB))
	}
	if l.LibName != "" {
		h.add(stepOptional, "CLIENT", "SETINFO", "LIB-NAME", l.LibName)
	}
	if l.LibVersion != "" {
		h.add(stepOptional, "CLIENT", "SETINFO", "LIB-VER", l.LibVersion)
	}
	return h
}

// check judges the handshake's replies, and returns HELLO's if there is one.
func (h *handshake) check(replies []resp.Reply) (hello resp.Reply, err error) {
	hello = resp.Reply("_\r\n")
	for i, s := range h.steps {
		reply := replies[i]
		switch {
		case s == stepHello && !reply.IsError():
			hello = reply
		case !reply.IsError() || s == stepOptional || (s == stepHello && !h.resp3):
		case s == stepAuth || reply.HasCode("NOAUTH"):
			return nil, &Refusal{Reply: reply, credentials: true}
		case s == stepHello && (reply.HasCode("ERR") || reply.HasCode("NOPROTO") || reply.HasCode("NOPERM")):
			return nil, ErrNoRESP3
		default:
			return nil, &Refusal{Reply: reply}
		}
	}
	return hello, nil
}
