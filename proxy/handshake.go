package proxy

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
)

const protectedMode = "DENIED Nearside is in protected mode: Redis needs no password, and this client is on another " +
	"host. Give Redis's default user a password, or set protected-mode: false in Nearside's config."

// greet learns, before a client's first request, whether Redis wants a password.
func (s *session) greet() {
	t, err := s.currentTopology()
	if err == nil {
		node := t.Owner(hashslot.None)
		pass := node.NewPass()
		if err = s.reach(node, node.Anonymous); err == nil {
			s.pass = pass
		}
	}
	if s.phase == greeting {
		s.phase = serving
	}
	s.locked = upstream.Denied(err)
	if err == nil || s.locked {
		s.srv.guarded.Store(s.locked)
	}
	if s.locked || s.trusted || !s.cfg.ProtectedMode {
		return
	}
	// With Redis down nobody can tell, and it may come back without a password.
	if s.srv.counters.rejectedClients.Add(1); err == nil {
		s.answer(resp.AppendError(nil, protectedMode))
	} else {
		s.answer(errorReply(err))
	}
	s.end()
}

func isHandshake(role command.Role) bool {
	switch role {
	case command.Auth, command.Hello, command.Select, command.Reset, command.SetName, command.SetInfo:
		return true
	default:
		return false
	}
}

func logsIn(role command.Role, args [][]byte) bool {
	return role == command.Auth || (role == command.Hello && helloOption(args, "auth", 2) != nil)
}

// askSpare has Redis answer a command on a spare connection.
func (s *session) askSpare(node *upstream.Node, spec *command.Spec, req *resp.Request) {
	if !s.drain() {
		return
	}
	if reply, err := s.spareReply(node, spec, req); err != nil {
		s.fail(spec, err)
	} else {
		s.answer(reply)
	}
}

// spareReply is askSpare without the answering. A handshake that Redis accepts
// becomes part of the client's login.
func (s *session) spareReply(node *upstream.Node, spec *command.Spec, req *resp.Request) (reply resp.Reply, err error) {
	login, handshake := s.login, isHandshake(spec.Role)
	next, pass := loginAfter(login, spec.Role, req.Args), node.NewPass()
	err = s.reach(node, func() (err error) {
		switch {
		case logsIn(spec.Role, req.Args) && login.Auth && req.NeedsLogin():
			if reply, err = node.Ask(login, req.Raw, false); err == nil && !reply.IsError() {
				reply = resp.AppendError(nil, "ERR nearside: Redis would refuse a login of over 16 KB on a new connection")
			}
		case logsIn(spec.Role, req.Args):
			reply, err = node.Authenticate(req.Raw)
		case spec.Role == command.Reset: // which needs no login, except on Redis 6.2
			if reply, err = node.Ask(upstream.Login{}, req.Raw, true); err == nil && reply.HasCode("NOAUTH") {
				reply, err = node.Ask(login, req.Raw, true)
			}
		default:
			if reply, err = node.Ask(login, req.Raw, handshake); err == nil && !handshake {
				node.AwaitSync(nil)
			}
		}
		return err
	})
	if err != nil || !handshake || reply.IsError() {
		return reply, err
	}
	s.adopt(next, spec.Role)
	if s.login.Auth {
		s.pass = pass
	}
	return s.withOwnID(spec.Role, reply), nil
}

// loginAfter returns a login as it is once Redis has accepted a handshake.
func loginAfter(l upstream.Login, role command.Role, args [][]byte) upstream.Login {
	last := string(args[len(args)-1])
	switch role {
	case command.Auth:
		if l.Credentials = (upstream.Credentials{Auth: true, Password: last}); len(args) == 3 {
			l.Named, l.User = true, string(args[1])
		}
	case command.Hello:
		if len(args) > 1 {
			l.RESP3 = string(args[1]) == "3"
		}
		if auth := helloOption(args, "auth", 2); auth != nil {
			l.Credentials = upstream.Credentials{Auth: true, Named: true, User: string(auth[0]), Password: string(auth[1])}
		}
		if name := helloOption(args, "setname", 1); name != nil {
			l.Name = string(name[0])
		}
	case command.Select:
		db, _ := resp.ParseInt([]byte(last))
		l.DB, l.SelectedAs = int(db), l.Credentials
	case command.Reset:
		l = upstream.Login{LibName: l.LibName, LibVersion: l.LibVersion}
	case command.SetName:
		l.Name = last
	case command.SetInfo:
		if len(args) == 4 && is(args[2], "lib-name") {
			l.LibName = last
		} else {
			l.LibVersion = last
		}
	default:
	}
	return l
}

// helloOption returns the values of HELLO's last option of that name, or nil.
func helloOption(args [][]byte, name string, count int) (values [][]byte) {
	for i := 2; i < len(args); i += 2 {
		if is(args[i], name) && i+count < len(args) {
			values = args[i+1 : i+1+count]
		}
		if is(args[i], "auth") {
			i++
		}
	}
	return values
}

func is(arg []byte, word string) bool { return bytes.EqualFold(arg, []byte(word)) }

// adopt makes a login the client's. No command of its is on a line.
func (s *session) adopt(next upstream.Login, role command.Role) {
	old := s.login
	if next.Credentials != old.Credentials {
		s.pass, s.lanes = upstream.Pass{}, nil
	}
	if next.DB != old.DB {
		s.lanes = nil
	}
	s.login, s.locked = next, s.locked && !next.Auth
	if role == command.Reset {
		s.pass, s.lanes, s.waits = upstream.Pass{}, nil, false
		s.locked = s.srv.guarded.Load()
		if s.phase == serving {
			s.phase = greeting
		}
	}
	s.updateCard()
}

// withOwnID puts the client's own id in HELLO's reply, since the connection that
// answered is not the client's to address.
func (s *session) withOwnID(role command.Role, reply resp.Reply) resp.Reply {
	const label = "$2\r\nid\r\n"
	at := bytes.Index(reply, []byte(label+":"))
	if role != command.Hello || at < 0 {
		return reply
	}
	at += len(label)
	rest := reply[at+bytes.IndexByte(reply[at:], '\n')+1:]
	return slices.Concat(reply[:at], resp.AppendInt(nil, s.card.Load().id), rest)
}
