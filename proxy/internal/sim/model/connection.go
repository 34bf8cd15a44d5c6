package model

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

func (c *client) logIn(name, password []byte) bool {
	u := c.server.users[string(name)]
	if u == nil || !u.Accepts(string(password)) {
		c.fail(WrongPass)
		return false
	}
	c.user, c.loggedIn = u.Name, true
	return true
}

func (c *client) auth(args [][]byte) {
	name := args[1]
	if len(args) == 2 {
		name = []byte("default")
	}
	switch {
	case len(args) > 3:
		c.fail(badSyntax)
	case len(args) == 2 && c.server.users["default"].noPass:
		c.fail("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case c.logIn(name, args[len(args)-1]):
		c.ok()
	}
}

func (c *client) hello(args [][]byte) {
	resp3 := c.resp3
	if len(args) > 1 {
		n, ok := resp.ParseInt(args[1])
		if !ok {
			c.fail("ERR Protocol version is not an integer or out of range")
			return
		} else if n != 2 && n != 3 {
			c.fail("NOPROTO unsupported protocol version")
			return
		}
		resp3 = n == 3
	}
	for rest := args[min(2, len(args)):]; len(rest) > 0; {
		switch {
		case is(rest[0], "AUTH") && len(rest) >= 3:
			if !c.logIn(rest[1], rest[2]) {
				return
			}
			rest = rest[3:]
		case is(rest[0], "SETNAME") && len(rest) >= 2:
			if !c.rename(rest[1]) {
				return
			}
			rest = rest[2:]
		default:
			c.fail("ERR Syntax error in HELLO option '" + string(rest[0]) + "'")
			return
		}
	}
	if !c.loggedIn {
		c.fail("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> " +
			"option can be used to authenticate the client and select the RESP protocol version at the same time")
		return
	}
	c.resp3 = resp3
	c.header(resp.Map, 7)
	c.texts("server", "redis", "version", version, "proto")
	c.raw(c.either(":2\r\n", ":3\r\n"))
	c.texts("id")
	c.integer(int64(c.id))
	c.texts("mode", c.server.mode(), "role", c.server.role("replica"), "modules")
	c.header(resp.Array, 0)
}

// role takes the word for a replica, which differs between commands.
func (s *Server) role(replica string) string {
	if s.replica {
		return replica
	}
	return "master"
}

func (c *client) role([][]byte) {
	if c.server.replica {
		c.raw("*5\r\n$5\r\nslave\r\n$7\r\nprimary\r\n:6379\r\n$7\r\nconnect\r\n:-1\r\n")
	} else {
		c.raw("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n")
	}
}

func (c *client) resetCommand([][]byte) {
	c.reset()
	c.raw("+RESET\r\n")
}

func (c *client) quit([][]byte) {
	c.quitting = true
	c.ok()
}

func (c *client) selectDB(args [][]byte) {
	switch n, ok := resp.ParseInt(args[1]); {
	case !ok:
		c.fail(notInteger)
	case n != 0 && c.server.shard != nil:
		c.fail("ERR SELECT is not allowed in cluster mode")
	case n < 0 || n >= Databases:
		c.fail(noSuchDB)
	default:
		c.db = int(n)
		c.ok()
	}
}

func (c *client) ping(args [][]byte) {
	switch {
	case len(args) > 2:
		c.fail(wrongArity("ping"))
	case len(c.channels) > 0 && !c.resp3:
		c.header(resp.Array, 2)
		c.texts("pong", string(bytes.Join(args[1:], nil)))
	case len(args) == 2:
		c.bulk(args[1])
	default:
		c.raw("+PONG\r\n")
	}
}

func (c *client) time([][]byte) {
	const epoch, million = 1_800_000_000, 1_000_000
	now := c.server.host.Now().Microseconds()
	c.header(resp.Array, 2)
	c.texts(strconv.FormatInt(epoch+now/million, 10), strconv.FormatInt(now%million, 10))
}

func (c *client) info(args [][]byte) {
	s := c.server
	var sections []string
	wanted := func(section string, usual bool) bool {
		return (usual && len(args) == 1) || slices.ContainsFunc(args[1:], func(arg []byte) bool { return is(arg, section) || is(arg, "all") })
	}
	if wanted("server", true) {
		sections = append(sections, "# Server\r\nredis_version:"+version+"\r\nredis_mode:"+s.mode()+"\r\nrun_id:"+s.runID+"\r\n")
	}
	if wanted("clients", true) {
		sections = append(sections, fmt.Sprintf("# Clients\r\nconnected_clients:%d\r\nmaxclients:10000\r\nblocked_clients:%d\r\n", len(s.clients), len(s.blocked)))
	}
	if wanted("memory", true) { // the limit is only reported, for the proxy's tracking budget
		sections = append(sections, "# Memory\r\nused_memory:1048576\r\nmaxmemory:16777216\r\nmaxmemory_policy:allkeys-lru\r\n")
	}
	if wanted("stats", true) {
		keys, items := s.tableSize()
		sections = append(sections, fmt.Sprintf("# Stats\r\ntracking_total_keys:%d\r\ntracking_total_items:%d\r\n", keys, items))
	}
	if wanted("replication", true) {
		sections = append(sections, "# Replication\r\nrole:"+s.role("slave")+"\r\n")
	}
	if wanted("commandstats", false) {
		stats := []byte("# Commandstats\r\n")
		for i, calls := range s.calls {
			if calls > 0 {
				stats = fmt.Appendf(stats, "cmdstat_%s:calls=%d,usec=%[2]d,usec_per_call=1.00,rejected_calls=0,failed_calls=0\r\n", table[i].name, calls)
			}
		}
		sections = append(sections, string(stats))
	}
	c.verbatim(strings.Join(sections, "\r\n"))
}

func (c *client) rename(name []byte) bool {
	if bytes.ContainsFunc(name, func(r rune) bool { return r < '!' || r > '~' }) {
		c.fail("ERR Client names cannot contain spaces, newlines or special characters.")
		return false
	}
	c.name = string(name)
	return true
}

func (c *client) setName(args [][]byte) {
	if c.rename(args[2]) {
		c.ok()
	}
}

func (c *client) getName([][]byte) {
	if c.name == "" {
		c.null()
	} else {
		c.texts(c.name)
	}
}

func (c *client) setTracking(args [][]byte) {
	switch on := is(args[2], "ON"); {
	case c.server.NoTracking:
		c.fail("ERR unknown subcommand '" + string(args[1]) + "'. Try CLIENT HELP.")
	case len(args) == 4 && on && is(args[3], "OPTIN"):
		c.tracking = true
		c.optIn = true
		c.ok()
	case len(args) > 3 || (!on && !is(args[2], "OFF")):
		c.fail(badSyntax)
	default:
		c.tracking = on
		c.optIn = false
		c.ok()
	}
}

func (c *client) kill(args [][]byte) {
	if len(args) != 4 || !is(args[2], "USER") {
		c.fail(badSyntax)
		return
	}
	if c.server.users[string(args[3])] == nil {
		c.fail("ERR No such user '" + string(args[3]) + "'")
		return
	}
	var n int64
	for _, other := range slices.Clone(c.server.clients) {
		if other != c && other.user == string(args[3]) {
			other.close()
			n++
		}
	}
	c.integer(n)
}
