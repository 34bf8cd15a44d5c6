package upstream

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

const (
	maxCachedHandshakes    = 64  // for each user
	maxCachedHandshakeSize = 512 // in bytes
)

// The classes of request whose acceptance stands for one another, or the start of their names.
const (
	selectClass  = "select "
	nameClass    = "name"
	setInfoClass = "info "
	helloClass   = "hello "
	echoClass    = "echo"
	resp3Class   = "resp3 "
)

// Handshake is one of a client's requests that Redis answers on a pooled connection.
type Handshake struct {
	Role command.Role
	Echo bool // it is ECHO, which clients' pools send to check a connection
	// RESP3 says that its client speaks that protocol, on which a command of the role Plain may depend.
	RESP3 bool
	resp.Request
}

// hasUnknownEffect reports whether it may change its connection in a way that the proxy does not follow.
func (h Handshake) hasUnknownEffect() bool {
	return h.Role == command.Plain && !h.Echo && !h.setsNotifications()
}

// class returns a name for the requests that Redis treats like this one, and one of them that has no
// password. The name is empty if there is no telling.
func (h Handshake) class() (name string, example []byte) {
	args := h.Args
	last := args[len(args)-1]
	switch {
	case len(h.Raw) > maxCachedHandshakeSize && h.Role != command.Hello:
	case h.Role == command.Select && len(args) == 2:
		return selectClass + string(last), h.Raw
	case h.Role == command.SetName && len(args) == 3 && isClientName(last):
		return nameClass, h.Raw
	case h.Role == command.SetInfo && len(args) == 4 && isClientName(last):
		return setInfoClass + string(bytes.ToLower(args[2])), h.Raw
	case h.Role == command.Hello && isPlainHello(args):
		return helloClass + string(args[1]), resp.AppendCommand(nil, args[:2]...)
	case h.Echo:
		return echoClass, h.Raw
	case h.Role == command.Plain && h.RESP3:
		return resp3Class + string(h.Raw), h.Raw
	case h.Role == command.Plain:
		return string(h.Raw), h.Raw
	}
	return "", nil
}

// isPlainHello reports whether a HELLO names a protocol, and has at most one AUTH and one sound SETNAME.
func isPlainHello(args [][]byte) bool {
	if len(args) < 2 || len(args[1]) != 1 {
		return false
	}
	plainLength := 2
	if redisconn.HelloOption(args, "auth", 2) != nil {
		plainLength += 3
	}
	if name := redisconn.HelloOption(args, "setname", 1); name != nil && isClientName(name[0]) {
		plainLength += 2
	}
	return len(args) == plainLength
}

// isClientName reports whether Redis takes the bytes for a client's name.
func isClientName(name []byte) bool {
	return !slices.ContainsFunc(name, func(c byte) bool { return c < '!' || c > '~' })
}

// cachedHandshake is what Redis has lately answered to a class of handshake. An acceptance stands for the
// whole class, such as any well-formed name. A refusal stands for that very request, since its text may
// quote it.
type cachedHandshake struct {
	class   string
	request []byte // with which Redis is asked again
	reply   resp.Reply
	sent    time.Duration // when the request that got the reply was
	usage   usage
}

// replyTo returns the reply for a request of the class.
func (c *cachedHandshake) replyTo(h Handshake) resp.Reply {
	if c.class == echoClass && !c.reply.IsError() {
		return resp.AppendBulk(nil, h.Args[1])
	}
	return c.reply
}

// isRefreshed reports whether Redis is asked again in the background. That is done in RESP2, which says
// nothing of what it accepts in RESP3. So such an answer runs out, and the next client's request renews it.
func (c *cachedHandshake) isRefreshed(now time.Duration) bool {
	needsRESP3 := strings.HasPrefix(c.class, resp3Class) && !c.reply.IsError()
	return c.usage.inUse(now) && !needsRESP3
}

// learn takes in Redis's latest answer, unless that shows only a passing state.
func (c *cachedHandshake) learn(reply resp.Reply, sent time.Duration) {
	if !reply.IsError() || redisconn.IsLasting(reply) {
		c.reply = bytes.Clone(reply)
		c.sent = sent
	}
}

// handshakeCache is Redis's latest answers to one user's handshakes, so that an application which
// connects for each request need not wait for them each time. The zero handshakeCache is empty.
type handshakeCache struct {
	entries []*cachedHandshake // oldest first
}

func (c *handshakeCache) find(class string, h Handshake) *cachedHandshake {
	for _, entry := range c.entries {
		if entry.class == class && (!entry.reply.IsError() || bytes.Equal(entry.request, h.Raw)) {
			return entry
		}
	}
	return nil
}

// use returns the entry for a request, however old, and notes that it was wanted. It may be nil.
func (c *handshakeCache) use(h Handshake, now time.Duration) *cachedHandshake {
	class, _ := h.class()
	entry := c.find(class, h)
	if entry != nil {
		entry.usage.note(now)
	}
	return entry
}

// store keeps Redis's answer to a request that was sent at that moment, if it can stand for a later one.
func (c *handshakeCache) store(h Handshake, reply resp.Reply, sent time.Duration) {
	class, example := h.class()
	refused := reply.IsError()
	switch {
	case class == "":
		return
	case refused && !redisconn.IsLasting(reply):
		return
	case refused && !bytes.Equal(example, h.Raw):
		return // it may be about an option that the example lacks
	case !refused && h.hasUnknownEffect():
		return // a command that the proxy does not know may change the connection, so only its refusal is kept
	}
	entry := c.find(class, h)
	if entry == nil {
		if len(c.entries) == maxCachedHandshakes {
			c.entries = slices.Delete(c.entries, 0, 1)
		}
		entry = &cachedHandshake{class: class, usage: usage{last: sent}}
		c.entries = append(c.entries, entry)
	}
	entry.request = bytes.Clone(example)
	entry.learn(reply, sent)
}

// dueForRefresh returns all the entries that are in use, if any of them is older than an age.
func (c *handshakeCache) dueForRefresh(age, now time.Duration) []*cachedHandshake {
	isDue := func(entry *cachedHandshake) bool { return entry.isRefreshed(now) && now-entry.sent > age }
	if !slices.ContainsFunc(c.entries, isDue) {
		return nil
	}
	var inUse []*cachedHandshake
	for _, entry := range c.entries {
		if entry.isRefreshed(now) {
			inUse = append(inUse, entry)
		}
	}
	return inUse
}

// deniedSelect returns the ACL's refusal of a SELECT that was sent after a moment, or nil.
func (c *handshakeCache) deniedSelect(after time.Duration) resp.Reply {
	for _, entry := range c.entries {
		if strings.HasPrefix(entry.class, selectClass) && entry.reply.HasCode("NOPERM") && entry.sent > after {
			return entry.reply
		}
	}
	return nil
}
