package model

// Hashes are as in Redis 8.8. A field that has expired leaves the replies at once, but
// stays in its hash, with no invalidation, until HGET asks for it or active expiry finds it.

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// Field is one field of a hash.
type Field struct {
	Name string
	Text string
	// Expires is the first moment on the host's clock at which the field is gone, or 0.
	Expires time.Duration
}

// ExpiredBy reports whether the field is gone at a moment.
func (f Field) ExpiredBy(at time.Duration) bool { return f.Expires != 0 && f.Expires <= at }

// FieldIndex returns where a field is among the value's, or -1.
func (v *Value) FieldIndex(name []byte) int {
	return slices.IndexFunc(v.Fields, func(f Field) bool { return f.Name == string(name) })
}

// hash returns a copy of a key's value. If the key is no hash, it replies with an error and returns false.
func (c *client) hash(key []byte) (Value, bool) {
	v := c.useKey(key)
	if v.Exists() && len(v.Fields) == 0 {
		c.replyError(wrongType)
		return v, false
	}
	v.Fields = slices.Clone(v.Fields) // the observer keeps the old ones
	return v, true
}

// reclaim removes those of a key's fields that have expired and are wanted. Like the
// expiry of a key, that is signalled and not reported.
func (s *Server) reclaim(db int, key string, wanted func(Field) bool) {
	v := s.dbs[db][key]
	if v == nil || s.replica {
		return
	}
	now := s.host.Now()
	left := slices.DeleteFunc(slices.Clone(v.Fields), func(f Field) bool { return f.ExpiredBy(now) && wanted(f) })
	if len(left) == len(v.Fields) {
		return
	}
	v.Fields = left
	if len(left) == 0 {
		delete(s.dbs[db], key)
	}
	s.signalChange(db, key)
}

func (c *client) hset(args [][]byte) {
	if len(args)%2 != 0 {
		c.replyError(wrongArity("hset"))
		return
	}
	v, ok := c.hash(args[1])
	if !ok {
		return
	}
	var added int64
	for pair := range slices.Chunk(args[2:], 2) {
		f := Field{Name: string(pair[0]), Text: string(pair[1])}
		i := v.FieldIndex(pair[0])
		if i < 0 {
			v.Fields = append(v.Fields, f)
			added++
		} else {
			v.Fields[i] = f
		}
	}
	c.server.store(c.db, args[1], v)
	c.replyInt(added)
}

func (c *client) hget(args [][]byte) {
	v, ok := c.hash(args[1])
	if !ok {
		return
	}
	i := v.FieldIndex(args[2])
	switch {
	case i < 0:
		c.replyNull()
	case v.Fields[i].ExpiredBy(c.server.host.Now()):
		c.server.reclaim(c.db, string(args[1]), func(f Field) bool { return f.Name == string(args[2]) })
		c.replyNull()
	default:
		c.replyStrings(v.Fields[i].Text)
	}
}

// liveFields returns the fields that have not expired, or false once it has replied with an error.
func (c *client) liveFields(key []byte) ([]Field, bool) {
	v, ok := c.hash(key)
	now := c.server.host.Now()
	return slices.DeleteFunc(v.Fields, func(f Field) bool { return f.ExpiredBy(now) }), ok
}

func (c *client) hgetall(args [][]byte) {
	fields, ok := c.liveFields(args[1])
	if !ok {
		return
	}
	c.replyHeader(resp.Map, len(fields))
	for _, f := range fields {
		c.replyStrings(f.Name, f.Text)
	}
}

func (c *client) hkeys(args [][]byte) {
	fields, ok := c.liveFields(args[1])
	if !ok {
		return
	}
	c.replyHeader(resp.Array, len(fields))
	for _, f := range fields {
		c.replyStrings(f.Name)
	}
}

// fieldNames returns the names in "FIELDS count name...", or nil once it has replied with an error.
func (c *client) fieldNames(args [][]byte) [][]byte {
	count, _ := resp.ParseInt(args[1])
	if !isWord(args[0], "FIELDS") || int(count) != len(args)-2 {
		c.replyError(badSyntax)
		return nil
	}
	return args[2:]
}

func (c *client) hpttl(args [][]byte) {
	v, ok := c.hash(args[1])
	if !ok {
		return
	}
	names := c.fieldNames(args[2:])
	if names == nil {
		return
	}
	now := c.server.host.Now()
	c.replyHeader(resp.Array, len(names))
	for _, name := range names {
		i := v.FieldIndex(name)
		if i >= 0 && v.Fields[i].Expires == 0 {
			c.replyInt(-1)
			continue
		}
		var left int64
		if i >= 0 {
			left = millisLeft(v.Fields[i].Expires, now)
		}
		if left <= 0 { // in its last millisecond a field can still be read, and yet has no TTL
			left = -2
		}
		c.replyInt(left)
	}
}

// hexpire is HEXPIRE and HPEXPIRE, with a positive TTL and no condition.
func (c *client) hexpire(args [][]byte) {
	v, ok := c.hash(args[1])
	if !ok {
		return
	}
	ttl, _ := resp.ParseInt(args[2])
	if ttl <= 0 {
		c.replyError(notInteger)
		return
	}
	names := c.fieldNames(args[3:])
	if names == nil {
		return
	}
	changed := false
	c.replyHeader(resp.Array, len(names))
	for _, name := range names {
		i := v.FieldIndex(name)
		if i < 0 {
			c.replyInt(-2)
			continue
		}
		v.Fields[i].Expires = c.server.expiry(ttl * unit(args[0][1:]))
		changed = true
		c.replyInt(1)
	}
	if changed {
		c.server.store(c.db, args[1], v)
	}
}
