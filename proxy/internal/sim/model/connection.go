package model

// These are the commands that set a connection up, or that are about connections or the server.

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

const version = "7.0.15"

// WrongPass is the error for a login that is refused.
const WrongPass = "WRONGPASS invalid username-password pair or user is disabled."

// logIn makes the client a user's, or replies with an error and returns false.
func (c *client) logIn(name, password []byte) bool {
	user := c.server.users[string(name)]
	if user == nil || !user.Accepts(string(password)) {
		c.replyError(WrongPass)
		return false
	}
	c.user = user.Name
	c.loggedIn = true
	return true
}

func (c *client) auth(args [][]byte) {
	name := []byte("default")
	switch {
	case len(args) > 3:
		c.replyError(badSyntax)
		return
	case len(args) == 3:
		name = args[1]
	case c.server.users["default"].noPass:
		c.replyError("ERR AUTH <password> called without any password configured for the default user. " +
			"Are you sure your configuration is correct?")
		return
	}
	accepted := c.logIn(name, args[len(args)-1])
	if accepted {
		c.replyOK()
	}
}

func (c *client) hello(args [][]byte) {
	resp3 := c.resp3
	if len(args) > 1 {
		protocol, isInt := resp.ParseInt(args[1])
		if !isInt {
			c.replyError("ERR Protocol version is not an integer or out of range")
			return
		}
		if protocol != 2 && protocol != 3 {
			c.replyError("NOPROTO unsupported protocol version")
			return
		}
		resp3 = protocol == 3
		applied := c.applyHelloOptions(args[2:])
		if !applied {
			return
		}
	}
	if !c.loggedIn {
		c.replyError("NOAUTH HELLO must be called with the client already authenticated, " +
			"otherwise the HELLO AUTH <user> <pass> option can be used to authenticate the client " +
			"and select the RESP protocol version at the same time")
		return
	}
	c.resp3 = resp3
	c.replyHeader(resp.Map, 7)
	c.replyStrings("server", "redis", "version", version, "proto")
	c.replyRaw(c.byProtocol(":2\r\n", ":3\r\n"))
	c.replyStrings("id")
	c.replyInt(int64(c.id))
	c.replyStrings("mode", c.server.mode(), "role", c.server.role("replica"), "modules")
	c.replyHeader(resp.Array, 0)
}

// applyHelloOptions applies them in turn. At the first that fails, it replies with an error and returns false.
func (c *client) applyHelloOptions(options [][]byte) bool {
	ok := true
	for ok && len(options) > 0 {
		switch {
		case isWord(options[0], "AUTH") && len(options) >= 3:
			ok = c.logIn(options[1], options[2])
			options = options[3:]
		case isWord(options[0], "SETNAME") && len(options) >= 2:
			ok = c.rename(options[1])
			options = options[2:]
		default:
			c.replyError("ERR Syntax error in HELLO option '" + string(options[0]) + "'")
			ok = false
		}
	}
	return ok
}

// role returns the server's role. It takes the word for a replica, which differs between commands.
func (s *Server) role(replica string) string {
	if s.replica {
		return replica
	}
	return "master"
}

func (c *client) role([][]byte) {
	if c.server.replica {
		c.replyRaw("*5\r\n$5\r\nslave\r\n$7\r\nprimary\r\n:6379\r\n$7\r\nconnect\r\n:-1\r\n")
	} else {
		c.replyRaw("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n")
	}
}

func (c *client) resetCommand([][]byte) {
	c.reset()
	c.replyRaw("+RESET\r\n")
}

func (c *client) quit([][]byte) {
	c.quitting = true
	c.replyOK()
}

func (c *client) selectDB(args [][]byte) {
	switch n, ok := resp.ParseInt(args[1]); {
	case !ok:
		c.replyError(notInteger)
	case n != 0 && c.server.shard != nil:
		c.replyError("ERR SELECT is not allowed in cluster mode")
	case n < 0 || n >= Databases:
		c.replyError(noSuchDB)
	default:
		c.db = int(n)
		c.replyOK()
	}
}

func (c *client) ping(args [][]byte) {
	switch {
	case len(args) > 2:
		c.replyError(wrongArity("ping"))
	case c.isRESP2Subscriber():
		c.replyHeader(resp.Array, 2)
		c.replyStrings("pong", string(bytes.Join(args[1:], nil)))
	case len(args) == 2:
		c.replyBulk(args[1])
	default:
		c.replyRaw("+PONG\r\n")
	}
}

// time counts the virtual clock from an arbitrary date.
// epoch is the Unix time, in seconds, at which the host's clock reads zero.
const epoch = 1_800_000_000

func (c *client) time([][]byte) {
	const million = 1_000_000
	now := c.server.host.Now().Microseconds()
	c.replyHeader(resp.Array, 2)
	c.replyStrings(strconv.FormatInt(epoch+now/million, 10), strconv.FormatInt(now%million, 10))
}

// info has only the fields that a proxy or a test reads.
func (c *client) info(args [][]byte) {
	s := c.server
	isNamed := func(section string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool {
			return isWord(arg, section) || isWord(arg, "all")
		})
	}
	var sections []string
	for _, name := range []string{"Server", "Clients", "Memory", "Stats", "Replication", "Commandstats"} {
		byDefault := len(args) == 1 && name != "Commandstats"
		if byDefault || isNamed(name) {
			sections = append(sections, "# "+name+"\r\n"+s.infoSection(name))
		}
	}
	c.replyVerbatim(strings.Join(sections, "\r\n"))
}

// infoSection returns the lines under one heading of INFO.
func (s *Server) infoSection(name string) string {
	switch name {
	case "Server":
		return "redis_version:" + version + "\r\nredis_mode:" + s.mode() + "\r\nrun_id:" + s.runID + "\r\n"
	case "Clients":
		return fmt.Sprintf("connected_clients:%d\r\nmaxclients:10000\r\nblocked_clients:%d\r\n",
			len(s.clients), len(s.blocked))
	case "Memory": // the limit is only reported, for the proxy's tracking budget
		return "used_memory:1048576\r\nmaxmemory:16777216\r\nmaxmemory_policy:allkeys-lru\r\n"
	case "Stats":
		keys, items := s.tableSize()
		return fmt.Sprintf("tracking_total_keys:%d\r\ntracking_total_items:%d\r\n", keys, items)
	case "Replication":
		return "role:" + s.role("slave") + "\r\n"
	}
	const line = "cmdstat_%s:calls=%d,usec=%[2]d,usec_per_call=1.00,rejected_calls=0,failed_calls=0\r\n"
	var stats strings.Builder
	for i, calls := range s.calls {
		if calls > 0 {
			fmt.Fprintf(&stats, line, table[i].name, calls)
		}
	}
	return stats.String()
}

// rename gives the client a name, or replies with an error and returns false.
func (c *client) rename(name []byte) bool {
	if bytes.ContainsFunc(name, func(r rune) bool { return r < '!' || r > '~' }) {
		c.replyError("ERR Client names cannot contain spaces, newlines or special characters.")
		return false
	}
	c.name = string(name)
	return true
}

func (c *client) setName(args [][]byte) {
	renamed := c.rename(args[2])
	if renamed {
		c.replyOK()
	}
}

func (c *client) getName([][]byte) {
	if c.name == "" {
		c.replyNull()
	} else {
		c.replyStrings(c.name)
	}
}

// setTracking is CLIENT TRACKING with ON, ON OPTIN or OFF.
func (c *client) setTracking(args [][]byte) {
	switch on := isWord(args[2], "ON"); {
	case c.server.NoTracking:
		c.replyError("ERR unknown subcommand '" + string(args[1]) + "'. Try CLIENT HELP.")
	case len(args) == 4 && on && isWord(args[3], "OPTIN"):
		c.tracking = true
		c.optIn = true
		c.replyOK()
	case len(args) > 3 || (!on && !isWord(args[2], "OFF")):
		c.replyError(badSyntax)
	default:
		c.tracking = on
		c.optIn = false
		c.replyOK()
	}
}

// kill is CLIENT KILL USER.
func (c *client) kill(args [][]byte) {
	if len(args) != 4 || !isWord(args[2], "USER") {
		c.replyError(badSyntax)
		return
	}
	if c.server.users[string(args[3])] == nil {
		c.replyError("ERR No such user '" + string(args[3]) + "'")
		return
	}
	var n int64
	for _, other := range slices.Clone(c.server.clients) {
		if other != c && other.user == string(args[3]) {
			other.close()
			n++
		}
	}
	c.replyInt(n)
}
