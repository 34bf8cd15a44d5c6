package upstream

import (
	"bytes"
	"errors"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// Login is the connection state that a client has asked for, and that each
// connection is given before it carries that client's commands.
type Login struct {
	Credentials
	RESP3      bool
	DB         int
	SelectedAs Credentials // those under which it chose the database
	Name       string
	LibName    string
	LibVersion string
}

// Credentials are what a client has authenticated with.
type Credentials struct {
	Auth        bool // false if it has not
	Named       bool // it gave a user's name, which may be the empty one
	Certificate bool // it is whoever the proxy's own certificate makes it
	User        string
	Password    string
}

// UserName returns the user whom Redis takes the client for.
func (c Credentials) UserName() string {
	switch {
	case c.Certificate:
		return "(the certificate's)" // no user's name has a space
	case c.Named:
		return c.User
	}
	return "default"
}

func (c Credentials) request() []byte {
	if c.Named {
		return resp.Command("AUTH", c.User, c.Password)
	}
	return resp.Command("AUTH", c.Password)
}

// After returns a login as it is once Redis has accepted a handshake.
func (l Login) After(role command.Role, args [][]byte) Login {
	last := string(args[len(args)-1])
	switch role {
	case command.Auth:
		if l.Credentials = (Credentials{Auth: true, Password: last}); len(args) == 3 {
			l.Named, l.User = true, string(args[1])
		}
	case command.Hello:
		if len(args) > 1 {
			l.RESP3 = string(args[1]) == "3"
		}
		if auth := helloOption(args, "auth", 2); auth != nil {
			l.Credentials = Credentials{Auth: true, Named: true, User: string(auth[0]), Password: string(auth[1])}
		}
		if name := helloOption(args, "setname", 1); name != nil {
			l.Name = string(name[0])
		}
	case command.Select:
		db, _ := resp.ParseInt([]byte(last))
		l.DB, l.SelectedAs = int(db), l.Credentials
	case command.Reset:
		l = Login{LibName: l.LibName, LibVersion: l.LibVersion}
	case command.SetName:
		l.Name = last
	case command.SetInfo:
		if len(args) == 4 && Is(args[2], "lib-name") {
			l.LibName = last
		} else {
			l.LibVersion = last
		}
	default:
	}
	return l
}

// IsHandshake reports whether a command with that role changes a Login.
func IsHandshake(role command.Role) bool {
	switch role {
	case command.Auth, command.Hello, command.Select, command.Reset, command.SetName, command.SetInfo:
		return true
	default:
		return false
	}
}

// LogsIn reports whether a command gives credentials.
func LogsIn(role command.Role, args [][]byte) bool {
	return role == command.Auth || (role == command.Hello && helloOption(args, "auth", 2) != nil)
}

// AcceptsLogin reports whether a reply is the one with which Redis accepts a login.
func AcceptsLogin(role command.Role, reply resp.Reply) bool {
	if role == command.Hello {
		return !reply.Field("proto").IsNull()
	}
	return string(reply) == resp.OK
}

// MayHaveLoggedIn reports whether a refused command may have changed its connection's
// user all the same. HELLO applies its options one by one, and may have several AUTHs.
func MayHaveLoggedIn(role command.Role, args [][]byte, refusal resp.Reply) bool {
	const withOneAuth = 7 // HELLO 3 AUTH user password SETNAME name
	return role == command.Hello && LogsIn(role, args) && (!refusal.HasCode("WRONGPASS") || len(args) > withOneAuth)
}

// helloOption returns the values of HELLO's last option of that name, or nil.
func helloOption(args [][]byte, name string, count int) (values [][]byte) {
	for i := 2; i < len(args); i += 2 {
		if Is(args[i], name) && i+count < len(args) {
			values = args[i+1 : i+1+count]
		}
		if Is(args[i], "auth") {
			i++
		}
	}
	return values
}

// Is compares an argument with a word, in any letter case.
func Is(arg []byte, word string) bool { return bytes.EqualFold(arg, []byte(word)) }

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

// Refused returns Redis's reply if that is what an error is, and otherwise nil.
func Refused(err error) resp.Reply {
	var refusal *Refusal
	if errors.As(err, &refusal) {
		return refusal.Reply
	}
	return nil
}

// lasting reports whether an error reply will be the same next time, unlike BUSY or LOADING.
func lasting(reply resp.Reply) bool {
	return reply.HasCode("ERR") || reply.HasCode("NOPERM") || reply.HasCode("NOPROTO") || reply.HasCode("NOAUTH")
}

func isUnknownCommand(reply resp.Reply) bool {
	return bytes.HasPrefix(reply, []byte("-ERR unknown command"))
}
