package model

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

func (c *client) find(key []byte) Value {
	if v := c.server.find(c.db, key); v != nil {
		return *v
	}
	return Value{}
}

func (c *client) text(v Value) {
	if v.Text == nil {
		c.null()
	} else {
		c.bulk(v.Text)
	}
}

func (c *client) get(args [][]byte) {
	if v := c.find(args[1]); v.isCollection() {
		c.fail(wrongType)
	} else {
		c.text(v)
	}
}

func (c *client) mget(args [][]byte) {
	c.header(resp.Array, len(args)-1)
	for _, key := range args[1:] {
		c.text(c.find(key))
	}
}

func (c *client) exists(args [][]byte) {
	var n int64
	for _, key := range args[1:] {
		if c.server.find(c.db, key) != nil {
			n++
		}
	}
	c.integer(n)
}

// pfcount knows no HyperLogLog, so only absent keys can be counted.
func (c *client) pfcount(args [][]byte) {
	for _, key := range args[1:] {
		if v := c.find(key); v.Text != nil {
			c.fail("WRONGTYPE Key is not a valid HyperLogLog string value.")
			return
		} else if v.Exists() {
			c.fail(wrongType)
			return
		}
	}
	c.integer(0)
}

// unit returns the milliseconds in the unit of a command or option, such as TTL or PX.
func unit(name []byte) int64 {
	if name[0]|' ' == 'p' {
		return 1
	}
	return 1000
}

func (c *client) ttl(args [][]byte) {
	switch v, unit := c.find(args[1]), unit(args[0]); {
	case !v.Exists():
		c.integer(-2)
	case v.Expires == 0:
		c.integer(-1)
	default:
		c.integer((v.TTL(c.server.host.Now()) + unit/2) / unit)
	}
}

func (c *client) set(args [][]byte) {
	var nx, xx, get, keep bool
	var scale, ttl []byte
	for i := 3; i < len(args); i++ {
		switch arg := args[i]; {
		case is(arg, "NX") && !xx:
			nx = true
		case is(arg, "XX") && !nx:
			xx = true
		case is(arg, "GET"):
			get = true
		case is(arg, "KEEPTTL") && ttl == nil:
			keep = true
		case (is(arg, "EX") || is(arg, "PX")) && !keep && ttl == nil && i+1 < len(args):
			scale, ttl = arg, args[i+1]
			i++
		case is(arg, "IFDEQ") && c.server.AnswersTwice != nil:
			c.get(args)
			return
		default:
			c.fail(badSyntax)
			return
		}
	}
	v := Value{Text: bytes.Clone(args[2])}
	if ttl != nil {
		n, ok := resp.ParseInt(ttl)
		if !ok {
			c.fail(notInteger)
			return
		} else if n <= 0 {
			c.fail("ERR invalid expire time in '" + strings.ToLower(string(args[0])) + "' command")
			return
		}
		v.Expires = c.server.expiry(n * unit(scale))
	}
	old := c.find(args[1])
	skipped := (nx && old.Exists()) || (xx && !old.Exists())
	switch {
	case get && old.isCollection():
		c.fail(wrongType)
		return
	case get:
		c.text(old)
	case skipped:
		c.null()
	default:
		c.ok()
	}
	if keep {
		v.Expires = old.Expires
	}
	if !skipped {
		c.server.store(c.db, args[1], v)
	}
}

func (c *client) setex(args [][]byte) {
	c.set([][]byte{args[0], args[1], args[3], []byte("EX"), args[2]})
}

func (c *client) mset(args [][]byte) {
	if len(args)%2 == 0 {
		c.fail(wrongArity("mset"))
		return
	}
	for i := 1; i < len(args); i += 2 {
		c.find(args[i])
		c.server.store(c.db, args[i], Value{Text: bytes.Clone(args[i+1])})
	}
	c.ok()
}

func (c *client) incr(args [][]byte) {
	by, ok := int64(1), true
	if len(args) > 2 {
		if by, ok = resp.ParseInt(args[2]); !ok {
			c.fail(notInteger)
			return
		}
	}
	var n int64
	v := c.find(args[1])
	if v.Text != nil {
		n, ok = resp.ParseInt(v.Text)
	}
	switch {
	case v.isCollection():
		c.fail(wrongType)
	case !ok:
		c.fail(notInteger)
	default:
		v.Text = strconv.AppendInt(nil, n+by, 10)
		c.server.store(c.db, args[1], v)
		c.integer(n + by)
	}
}

func (c *client) del(args [][]byte) {
	var n int64
	for _, key := range args[1:] {
		if c.server.find(c.db, key) != nil {
			c.server.store(c.db, key, Value{})
			n++
		}
	}
	c.integer(n)
}

func (c *client) expire(args [][]byte) {
	n, ok := resp.ParseInt(args[2])
	if !ok {
		c.fail(notInteger)
		return
	}
	v := c.find(args[1])
	if !v.Exists() {
		c.integer(0)
		return
	}
	if v.Expires = c.server.expiry(n * unit(args[0])); n <= 0 {
		v = Value{}
	}
	c.server.store(c.db, args[1], v)
	c.integer(1)
}

// Script is the one script that the model can run. Its arguments are a command, whose
// keys need not be declared. On a Cluster they must be.
const Script = "return(redis.call(unpack(ARGV)))"

// declaredKeys returns how many keys an EVAL declares, or 0 if it gives no such number.
func declaredKeys(args [][]byte) int {
	n, _ := resp.ParseInt(args[2])
	if n < 0 || int(n) > len(args)-3 {
		return 0
	}
	return int(n)
}

func (c *client) eval(args [][]byte) {
	call := args[3+declaredKeys(args):]
	if string(args[1]) != Script || len(call) == 0 {
		c.fail("ERR the model has no Lua")
		return
	}
	cmd, refusal := c.server.lookUp(call)
	if refusal == "" {
		refusal = c.refusal(cmd, call)
	}
	if refusal != "" {
		c.fail(refusal)
		return
	}
	c.call(cmd, call)
}
