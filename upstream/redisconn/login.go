package redisconn

import (
	"bytes"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// Credentials are what a client has authenticated with. The zero Credentials are those of a client
// that has not. The fields' names are part of the format in which an upgrade hands clients over.
type Credentials struct {
	Auth        bool // it has sent AUTH, or HELLO with AUTH
	Named       bool // it gave a user's name, which may be the empty one
	Certificate bool // it is whoever the proxy's own TLS certificate makes it
	User        string
	Password    string
}

// NewCredentials returns the credentials that a configuration gives. Either string may be empty.
func NewCredentials(user, password string) Credentials {
	return Credentials{Auth: user != "" || password != "", Named: user != "", User: user, Password: password}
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

// AuthRequest returns the AUTH that gives the credentials.
func (c Credentials) AuthRequest() Batch { return Command(c.authArgs()...) }

func (c Credentials) authArgs() []string {
	if c.Named {
		return []string{"AUTH", c.User, c.Password}
	}
	return []string{"AUTH", c.Password}
}

// Login is the state that handshakes give a connection. A client has one too, which each connection is
// given before it carries that client's commands. The fields' names are part of the format in which an
// upgrade hands clients over.
type Login struct {
	Credentials
	RESP3      bool
	DB         int
	SelectedAs Credentials // those under which it chose the database
	Name       string
	LibName    string
	LibVersion string
}

// Protocol returns the login's protocol version, as HELLO takes it.
func (l Login) Protocol() string {
	if l.RESP3 {
		return "3"
	}
	return "2"
}

// After returns a login as it is once Redis has accepted a handshake.
func (l Login) After(role command.Role, args [][]byte) Login {
	last := args[len(args)-1]
	switch role {
	case command.Auth:
		l.Credentials = Credentials{Auth: true, Password: string(last)}
		if len(args) == 3 {
			l.Named = true
			l.User = string(args[1])
		}
	case command.Hello:
		l = l.afterHello(args)
	case command.Select:
		db, _ := resp.ParseInt(last)
		l.DB = int(db)
		l.SelectedAs = l.Credentials
	case command.Reset:
		l = l.AfterReset()
	case command.SetName:
		l.Name = string(last)
	case command.SetInfo:
		if len(args) == 4 && Is(args[2], "lib-name") {
			l.LibName = string(last)
		} else {
			l.LibVersion = string(last)
		}
	default:
	}
	return l
}

func (l Login) afterHello(args [][]byte) Login {
	if len(args) > 1 {
		l.RESP3 = string(args[1]) == "3"
	}
	if auth := HelloOption(args, "auth", 2); auth != nil {
		l.Credentials = Credentials{Auth: true, Named: true, User: string(auth[0]), Password: string(auth[1])}
	}
	if name := HelloOption(args, "setname", 1); name != nil {
		l.Name = string(name[0])
	}
	return l
}

// AfterReset returns a login as it is after RESET, which keeps only the library's name and version.
func (l Login) AfterReset() Login { return Login{LibName: l.LibName, LibVersion: l.LibVersion} }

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
	return role == command.Auth || (role == command.Hello && HelloOption(args, "auth", 2) != nil)
}

// AcceptsLogin reports whether a reply is the one with which Redis accepts a login.
func AcceptsLogin(role command.Role, reply resp.Reply) bool {
	if role == command.Hello {
		return !reply.Field("proto").IsNull()
	}
	return string(reply) == resp.OK
}

// MayHaveLoggedIn reports whether a refused command may have changed its connection's user all the
// same. HELLO applies its options one by one, and may have several AUTHs.
func MayHaveLoggedIn(role command.Role, args [][]byte, refusal resp.Reply) bool {
	const mostArgsWithOneAuth = 7 // HELLO 3 AUTH user password SETNAME name
	if role != command.Hello || !LogsIn(role, args) {
		return false
	}
	return !refusal.HasCode("WRONGPASS") || len(args) > mostArgsWithOneAuth
}

// HelloOption returns the values of HELLO's last option of that name, which takes count of them, or nil.
func HelloOption(args [][]byte, name string, count int) (values [][]byte) {
	for i := 2; i < len(args); i += 2 {
		if Is(args[i], name) && i+count < len(args) {
			values = args[i+1 : i+1+count]
		}
		if Is(args[i], "auth") {
			i++ // AUTH has two values, and any other option one
		}
	}
	return values
}

// Is compares an argument with a word, in any letter case.
func Is(arg []byte, word string) bool { return bytes.EqualFold(arg, []byte(word)) }
