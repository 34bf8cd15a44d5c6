package model

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// wait is a BLPOP that has found nothing yet.
type wait struct {
	request []byte
	keys    [][]byte
	timeout wire.Timer // nil is for ever
}

// list returns a key's value, unless it has answered that the key is no list.
func (c *client) list(key []byte) (Value, bool) {
	v := c.find(key)
	if v.Exists() && len(v.Items) == 0 {
		c.fail(wrongType)
		return v, false
	}
	return v, true
}

func (c *client) llen(args [][]byte) {
	if v, ok := c.list(args[1]); ok {
		c.integer(int64(len(v.Items)))
	}
}

func (c *client) rpush(args [][]byte) {
	v, ok := c.list(args[1])
	if !ok {
		return
	}
	for _, item := range args[2:] {
		v.Items = append(v.Items, string(item))
	}
	c.server.store(c.db, args[1], v)
	c.server.pushed = true
	c.integer(int64(len(v.Items)))
}

func (c *client) lpop(args [][]byte) {
	if v, ok := c.list(args[1]); v.Exists() && ok {
		c.pop(args[1], v)
	} else if ok {
		c.null()
	}
}

func (c *client) pop(key []byte, v Value) {
	c.texts(v.Items[0])
	if v.Items = v.Items[1:]; len(v.Items) == 0 {
		v = Value{}
	}
	c.server.store(c.db, key, v)
}

func (c *client) popWithKey(key []byte, v Value) {
	c.header(resp.Array, 2)
	c.bulk(key)
	c.pop(key, v)
}

func (c *client) blpop(args [][]byte) {
	seconds, err := strconv.ParseFloat(string(args[len(args)-1]), 64)
	if err != nil {
		c.fail("ERR timeout is not a float or out of range")
		return
	}
	w := &wait{request: resp.AppendCommand(nil, args...)}
	for _, key := range args[1 : len(args)-1] {
		if v, ok := c.list(key); !ok {
			return
		} else if v.Exists() {
			c.popWithKey(key, v)
			return
		}
		w.keys = append(w.keys, bytes.Clone(key))
	}
	if c.inMulti {
		c.nullArray()
		return
	}
	c.wait, c.server.blocked = w, append(c.server.blocked, c)
	if seconds > 0 {
		w.timeout = c.server.host.After(time.Duration(seconds*float64(time.Second)), func() {
			c.nullArray()
			c.wake()
			c.resume()
		})
	}
}

func (c *client) unblock() {
	if c.wait == nil {
		return
	}
	if c.wait.timeout != nil {
		c.wait.timeout.Stop()
	}
	c.wait, c.server.blocked = nil, without(c.server.blocked, c)
}

// unblockOther is CLIENT UNBLOCK, which ends a wait as its timeout would.
func (c *client) unblockOther(args [][]byte) {
	s := c.server
	i := slices.IndexFunc(s.blocked, func(other *client) bool { return strconv.Itoa(other.id) == string(args[2]) })
	if i < 0 {
		c.integer(0)
		return
	}
	other := s.blocked[i]
	other.nullArray()
	other.wake()
	s.host.Soon(other.resume)
	s.current = c
	c.integer(1)
}

// wake ends a wait with the reply that has been written.
func (c *client) wake() {
	request := c.wait.request
	c.report(request)
	c.unblock()
	c.endReply(resp.Split(nil, request))
}

// serveBlocked hands new items to those who wait. Their further requests run once the
// client that pushed has had its turn.
func (s *Server) serveBlocked() {
	if !s.pushed {
		return
	}
	s.pushed = false
	for _, c := range slices.Clone(s.blocked) {
		for _, key := range c.wait.keys {
			if v := s.dbs[c.db][string(key)]; v != nil && len(v.Items) > 0 && s.find(c.db, key) != nil {
				s.current = c
				c.popWithKey(key, *v)
				c.wake()
				s.host.Soon(c.resume)
				break
			}
		}
	}
}
