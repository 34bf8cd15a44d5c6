package upstream

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

const (
	maxGreetings    = 64
	maxGreetingSize = 512
)

// greeting is what Redis has lately answered a user who sent a handshake or ECHO. An
// acceptance stands for all requests of its kind, such as any well-formed name. A
// refusal stands for that very request, since its text may quote it.
type greeting struct {
	kind    string
	request []byte
	reply   resp.Reply
	sent    time.Duration
	usage
}

// kindOf returns what the requests have in common that Redis treats like this one, and
// one of them that holds no password. The kind is empty if there is no telling.
func kindOf(h Handshake) (kind string, request []byte) {
	args, last := h.Args, h.Args[len(h.Args)-1]
	switch {
	case len(h.Raw) > maxGreetingSize && h.Role != command.Hello:
	case h.Role == command.Select && len(args) == 2:
		return "select " + string(last), h.Raw
	case h.Role == command.SetName && len(args) == 3 && isName(last):
		return "name", h.Raw
	case h.Role == command.SetInfo && len(args) == 4 && isName(last):
		return "info " + string(bytes.ToLower(args[2])), h.Raw
	case h.Role == command.Hello && len(args) > 1 && len(args[1]) == 1:
		options := len(args) - 2
		if helloOption(args, "auth", 2) != nil {
			options -= 3
		}
		if name := helloOption(args, "setname", 1); name != nil && isName(name[0]) {
			options -= 2
		}
		if options == 0 {
			return "hello " + string(args[1]), resp.AppendCommand(nil, args[:2]...)
		}
	case h.Echo:
		return "echo", h.Raw
	case h.Role == command.Plain:
		return string(h.Raw), h.Raw
	}
	return "", nil
}

// isName reports whether Redis takes the bytes for a client's name.
func isName(name []byte) bool {
	return !slices.ContainsFunc(name, func(c byte) bool { return c < '!' || c > '~' })
}

func (a *UserPool) greeting(kind string, h Handshake) *greeting {
	for _, g := range a.greetings {
		if g.kind == kind && (!g.reply.IsError() || bytes.Equal(g.request, h.Raw)) {
			return g
		}
	}
	return nil
}

// CachedHandshake returns what Redis has just answered the user for such a request, or nil.
func (a *UserPool) CachedHandshake(h Handshake, now time.Duration) resp.Reply {
	kind, _ := kindOf(h)
	g := a.greeting(kind, h)
	if g == nil {
		return nil
	}
	if g.note(now); g.sent <= a.node.logins.forgotten {
		return nil
	}
	switch {
	case now-g.sent >= a.node.env.wordLife() && !a.node.ServesStale(now):
		return nil
	case kind == "echo" && !g.reply.IsError():
		return resp.AppendBulk(nil, h.Args[1])
	}
	return g.reply
}

// CacheHandshake keeps Redis's answer to a request that was sent at the given moment.
func (a *UserPool) CacheHandshake(h Handshake, reply resp.Reply, sent time.Duration) {
	kind, request := kindOf(h)
	if kind == "" || (reply.IsError() && (!lasting(reply) || !bytes.Equal(request, h.Raw))) || (!reply.IsError() && kind == string(h.Raw)) {
		return
	}
	g := a.greeting(kind, h)
	if g == nil {
		if len(a.greetings) == maxGreetings {
			a.greetings = slices.Delete(a.greetings, 0, 1)
		}
		g = &greeting{kind: kind, usage: usage{last: sent}}
		a.greetings = append(a.greetings, g)
	}
	g.request = bytes.Clone(request)
	g.learn(reply, sent)
}

func (g *greeting) learn(reply resp.Reply, sent time.Duration) {
	if !reply.IsError() || lasting(reply) {
		g.reply, g.sent = bytes.Clone(reply), sent
	}
}

// dueGreetings returns those that are in use, if any of them is older than given.
func (a *UserPool) dueGreetings(now, age time.Duration) (due []*greeting) {
	if !slices.ContainsFunc(a.greetings, func(g *greeting) bool { return g.inUse(now) && now-g.sent > age }) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.greetings), func(g *greeting) bool { return !g.inUse(now) })
}
