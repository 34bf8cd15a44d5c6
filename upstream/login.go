package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nearside/nearside/internal/resp"
)

// Login is the connection state that a client has asked for, and that is
// replayed on each connection opened for it.
type Login struct {
	Credentials
	RESP3      bool
	DB         int
	SelectedAs Credentials // those under which it chose the database
	Name       string
	LibName    string
	LibVersion string

	inRequest bool // it is empty, because the request that follows logs in
}

// Credentials are what a client has authenticated with.
type Credentials struct {
	Auth     bool // false if it has not
	Named    bool // it gave a user's name, which may be the empty one
	User     string
	Password string
}

// UserName returns the user whom Redis takes the client for.
func (c Credentials) UserName() string {
	if !c.Named {
		return "default"
	}
	return c.User
}

func (l Login) credentials() Login { return Login{Credentials: l.Credentials} }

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
var ErrNoRESP3 = errors.New("the server refuses HELLO 3")

const noRESP3 = "Redis refuses HELLO 3, so nothing is cached: caching needs Redis 6 or later"

// step is one command of a handshake.
type step uint8

const (
	stepOptional step = iota // its reply does not matter
	stepRequired
	stepAuth
	stepSelect // one of them is required
	stepHello  // required only for RESP3, since old servers lack it
)

// handshake is a batch of commands that sets up a connection. AUTH has to come
// first in its batch: from Redis 7.2 on, a failed one gets no reply while an earlier
// reply is waiting to go out.
type handshake struct {
	prelude *handshake // goes ahead, in a round trip of its own
	request []byte
	steps   []step
	resp3   bool
}

func (h *handshake) add(s step, args ...string) {
	h.request, h.steps = resp.AppendCommand(h.request, args...), append(h.steps, s)
}

func (h *handshake) authenticate(s step, c Credentials) {
	switch {
	case c.Auth && !c.Named:
		h.add(s, "AUTH", c.Password)
	case c.Auth:
		h.add(s, "AUTH", c.User, c.Password)
	}
}

// identify adds the commands for a login's user, protocol and name.
func (h *handshake) identify(l Login, greet bool) {
	h.authenticate(stepAuth, l.Credentials)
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
	if l.DB != 0 && l.SelectedAs.UserName() != l.UserName() {
		// Its present user may not be allowed to SELECT.
		h.prelude = new(handshake)
		h.prelude.authenticate(stepOptional, l.SelectedAs)
		h.prelude.add(stepSelect, "SELECT", strconv.Itoa(l.DB))
	}
	h.identify(l, true)
	if l.DB != 0 {
		h.add(stepSelect, "SELECT", strconv.Itoa(l.DB))
	}
	if l.LibName != "" {
		h.add(stepOptional, "CLIENT", "SETINFO", "LIB-NAME", l.LibName)
	}
	if l.LibVersion != "" {
		h.add(stepOptional, "CLIENT", "SETINFO", "LIB-VER", l.LibVersion)
	}
	return h
}

// shakeHands opens a connection and sends a handshake, into which it folds the prelude.
func (n *Node) shakeHands(h *handshake) (*wire, []resp.Reply, error) {
	if h.prelude == nil {
		return n.dial(h.request, len(h.steps))
	}
	w, first, err := n.dial(h.prelude.request, len(h.prelude.steps))
	if err != nil {
		return nil, nil, err
	}
	rest, err := w.exchange(n.ctx, h.request, len(h.steps))
	h.steps = slices.Concat(h.prelude.steps, h.steps)
	return w, append(first, rest...), err
}

// check judges the handshake's replies, and returns HELLO's if there is one.
func (h *handshake) check(replies []resp.Reply) (hello resp.Reply, err error) {
	hello = resp.Reply("_\r\n")
	selected := false
	for i, s := range h.steps {
		reply := replies[i]
		selected = selected || (s == stepSelect && !reply.IsError())
		switch {
		case s == stepSelect && (selected || slices.Contains(h.steps[i+1:], stepSelect)):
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

// olderThan reports whether HELLO's reply names a version before the given one.
func olderThan(hello resp.Reply, version ...int) bool {
	named := make([]int, 3)
	_, err := fmt.Sscanf(string(hello.Field("version").Text()), "%d.%d.%d", &named[0], &named[1], &named[2])
	return err == nil && slices.Compare(named, version) < 0
}
