package model

// These are the commands for strings, and those for keys of any type.

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// useKey returns a key's value, which is the zero Value if there is none. It removes a key that has expired.
func (c *client) useKey(key []byte) Value {
	if v := c.server.expireIfDue(c.db, key); v != nil {
		return *v
	}
	return Value{}
}

// replyValue replies with a string, or with a null for any other value.
func (c *client) replyValue(v Value) {
	if v.Text == nil {
		c.replyNull()
	} else {
		c.replyBulk(v.Text)
	}
}

func (c *client) get(args [][]byte) {
	if v := c.useKey(args[1]); v.isCollection() {
		c.replyError(wrongType)
	} else {
		c.replyValue(v)
	}
}

func (c *client) mget(args [][]byte) {
	c.replyHeader(resp.Array, len(args)-1)
	for _, key := range args[1:] {
		c.replyValue(c.useKey(key))
	}
}

// exists is EXISTS and TOUCH.
func (c *client) exists(args [][]byte) {
	var n int64
	for _, key := range args[1:] {
		if c.server.expireIfDue(c.db, key) != nil {
			n++
		}
	}
	c.replyInt(n)
}

// pfcount knows no HyperLogLog, so only absent keys can be counted.
func (c *client) pfcount(args [][]byte) {
	for _, key := range args[1:] {
		v := c.useKey(key)
		if v.Text != nil {
			c.replyError("WRONGTYPE Key is not a valid HyperLogLog string value.")
			return
		}
		if v.Exists() {
			c.replyError(wrongType)
			return
		}
	}
	c.replyInt(0)
}

// unit returns the milliseconds in the unit of a command or an option. Those that count milliseconds, such as
// PTTL and PX, start with a P.
func unit(name []byte) int64 {
	if isWord(name[:1], "P") {
		return 1
	}
	return 1000
}

// ttl is TTL and PTTL.
func (c *client) ttl(args [][]byte) {
	v := c.useKey(args[1])
	switch {
	case !v.Exists():
		c.replyInt(-2)
	case v.Expires == 0:
		c.replyInt(-1)
	default:
		millis := unit(args[0])
		c.replyInt((v.TTL(c.server.host.Now()) + millis/2) / millis)
	}
}

// setOptions is what follows the value in a SET.
type setOptions struct {
	nx, xx, get, keepTTL bool
	ttlOption            []byte // EX or PX, or nil
	ttl                  []byte // the number behind that
}

// parseSetOptions stops at the first argument that is unknown or contradicts an earlier one, and returns the
// arguments from there on.
func parseSetOptions(args [][]byte) (o setOptions, rest [][]byte) {
	for len(args) > 0 {
		arg := args[0]
		isTTLOption := (isWord(arg, "EX") || isWord(arg, "PX")) && len(args) > 1
		switch {
		case isWord(arg, "NX") && !o.xx:
			o.nx = true
		case isWord(arg, "XX") && !o.nx:
			o.xx = true
		case isWord(arg, "GET"):
			o.get = true
		case isWord(arg, "KEEPTTL") && o.ttlOption == nil:
			o.keepTTL = true
		case isTTLOption && !o.keepTTL && o.ttlOption == nil:
			o.ttlOption = arg
			o.ttl = args[1]
			args = args[1:]
		default:
			return o, args
		}
		args = args[1:]
	}
	return o, nil
}

func (c *client) set(args [][]byte) {
	options, rest := parseSetOptions(args[3:])
	switch {
	case len(rest) == 0:
	case isWord(rest[0], "IFDEQ") && c.server.AnswersTwice != nil:
		c.get(args) // as the first of Redis 8.8.0's two replies
		return
	default:
		c.replyError(badSyntax)
		return
	}
	v := Value{Text: bytes.Clone(args[2])}
	if options.ttlOption != nil {
		ttl, isInt := resp.ParseInt(options.ttl)
		if !isInt {
			c.replyError(notInteger)
			return
		}
		if ttl <= 0 {
			c.replyError("ERR invalid expire time in '" + strings.ToLower(string(args[0])) + "' command")
			return
		}
		v.Expires = c.server.expiry(ttl * unit(options.ttlOption))
	}
	old := c.useKey(args[1])
	skipped := (options.nx && old.Exists()) || (options.xx && !old.Exists())
	switch {
	case options.get && old.isCollection():
		c.replyError(wrongType)
		return
	case options.get:
		c.replyValue(old)
	case skipped:
		c.replyNull()
	default:
		c.replyOK()
	}
	if options.keepTTL {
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
		c.replyError(wrongArity("mset"))
		return
	}
	for i := 1; i < len(args); i += 2 {
		c.useKey(args[i]) // an old value that has expired sends its own invalidation
		c.server.store(c.db, args[i], Value{Text: bytes.Clone(args[i+1])})
	}
	c.replyOK()
}

// incr is INCR and INCRBY.
func (c *client) incr(args [][]byte) {
	by := int64(1)
	isInt := true
	if len(args) > 2 {
		by, isInt = resp.ParseInt(args[2])
	}
	if !isInt {
		c.replyError(notInteger)
		return
	}
	var n int64
	v := c.useKey(args[1])
	if v.Text != nil {
		n, isInt = resp.ParseInt(v.Text)
	}
	switch {
	case v.isCollection():
		c.replyError(wrongType)
	case !isInt:
		c.replyError(notInteger)
	default:
		v.Text = strconv.AppendInt(nil, n+by, 10)
		c.server.store(c.db, args[1], v)
		c.replyInt(n + by)
	}
}

func (c *client) del(args [][]byte) {
	var n int64
	for _, key := range args[1:] {
		if c.server.expireIfDue(c.db, key) != nil {
			c.server.store(c.db, key, Value{})
			n++
		}
	}
	c.replyInt(n)
}

// AskedExpiry returns the Value.Expires that an EXPIRE, one of its kin or a GETEX asks for, if Redis runs it at
// a moment. The request has no condition.
func AskedExpiry(args [][]byte, now time.Duration) (expires time.Duration, isInt bool) {
	form := args[len(args)-2] // GETEX's option
	if len(args) == 3 {
		form = args[0]
	}
	n, isInt := resp.ParseInt(args[len(args)-1])
	millis := n * unit(form)
	if isWord(form[len(form)-2:], "AT") {
		millis -= UnixMillis(now)
	}
	return expiryAfter(now, millis), isInt
}

// UnixMillis returns what a server's clock reads at a moment.
func UnixMillis(now time.Duration) int64 { return epoch*1000 + now.Milliseconds() }

// expire is EXPIRE, PEXPIRE, EXPIREAT and PEXPIREAT, with no condition.
func (c *client) expire(args [][]byte) {
	expires, isInt := AskedExpiry(args, c.server.host.Now())
	if !isInt {
		c.replyError(notInteger)
		return
	}
	v := c.useKey(args[1])
	if !v.Exists() {
		c.replyInt(0)
		return
	}
	c.retime(args[1], v, expires)
	c.replyInt(1)
}

// getex takes only EX, PX, EXAT or PXAT, with a number above zero.
func (c *client) getex(args [][]byte) {
	expires, _ := AskedExpiry(args, c.server.host.Now())
	v := c.useKey(args[1])
	if v.isCollection() {
		c.replyError(wrongType)
		return
	}
	c.replyValue(v)
	if v.Exists() {
		c.retime(args[1], v, expires)
	}
}

// retime gives a key a new deadline, or removes it if that has been reached.
func (c *client) retime(key []byte, v Value, expires time.Duration) {
	v.Expires = expires
	if expires <= c.server.expiry(0) {
		v = Value{}
	}
	c.server.store(c.db, key, v)
}
