package model

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// blockedPop is a BLPOP that has found nothing yet.
type blockedPop struct {
	request []byte
	keys    [][]byte
	timeout wire.Timer // nil if it waits for ever
}

// list returns a key's value. If the key is no list, it replies with an error and returns false.
func (c *client) list(key []byte) (Value, bool) {
	v := c.useKey(key)
	if v.Exists() && len(v.Items) == 0 {
		c.replyError(wrongType)
		return v, false
	}
	return v, true
}

func (c *client) llen(args [][]byte) {
	if v, ok := c.list(args[1]); ok {
		c.replyInt(int64(len(v.Items)))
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
	c.server.listsGrew = true
	c.replyInt(int64(len(v.Items)))
}

func (c *client) lpop(args [][]byte) {
	v, ok := c.list(args[1])
	switch {
	case !ok:
	case v.Exists():
		c.pop(args[1], v)
	default:
		c.replyNull()
	}
}

// pop replies with a list's first item, and removes it.
func (c *client) pop(key []byte, v Value) {
	c.replyStrings(v.Items[0])
	v.Items = v.Items[1:]
	if len(v.Items) == 0 {
		v = Value{}
	}
	c.server.store(c.db, key, v)
}

func (c *client) popWithKey(key []byte, v Value) {
	c.replyHeader(resp.Array, 2)
	c.replyBulk(key)
	c.pop(key, v)
}

func (c *client) blpop(args [][]byte) {
	seconds, err := strconv.ParseFloat(string(args[len(args)-1]), 64)
	if err != nil {
		c.replyError("ERR timeout is not a float or out of range")
		return
	}
	pop := &blockedPop{request: resp.AppendCommand(nil, args...)}
	for _, key := range args[1 : len(args)-1] {
		v, ok := c.list(key)
		if !ok {
			return
		}
		if v.Exists() {
			c.popWithKey(key, v)
			return
		}
		pop.keys = append(pop.keys, bytes.Clone(key))
	}
	if c.inMulti { // a transaction never blocks
		c.replyNullArray()
		return
	}
	c.blockedPop = pop
	c.server.blocked = append(c.server.blocked, c)
	if seconds > 0 {
		pop.timeout = c.server.host.After(time.Duration(seconds*float64(time.Second)), func() {
			c.replyNullArray()
			c.wake()
			c.resume()
		})
	}
}

// unblock forgets the client's blocked pop, if it has one, and gives no reply.
func (c *client) unblock() {
	if c.blockedPop == nil {
		return
	}
	if c.blockedPop.timeout != nil {
		c.blockedPop.timeout.Stop()
	}
	c.blockedPop = nil
	c.server.blocked = without(c.server.blocked, c)
}

// unblockOther is CLIENT UNBLOCK, which ends a wait as its timeout would.
func (c *client) unblockOther(args [][]byte) {
	s := c.server
	i := slices.IndexFunc(s.blocked, func(other *client) bool { return strconv.Itoa(other.id) == string(args[2]) })
	if i < 0 {
		c.replyInt(0)
		return
	}
	other := s.blocked[i]
	other.replyNullArray()
	other.wake()
	s.host.Soon(other.resume)
	s.current = c
	c.replyInt(1)
}

// wake ends a wait with the reply that has been written.
func (c *client) wake() {
	request := c.blockedPop.request
	c.reportRan(request)
	c.unblock()
	c.endReply(resp.Split(nil, request))
}

// serveBlocked hands new items to those who wait. Their further requests run once the client that pushed has
// had its turn.
func (s *Server) serveBlocked() {
	if !s.listsGrew {
		return
	}
	s.listsGrew = false
	for _, c := range slices.Clone(s.blocked) {
		c.retryPop()
	}
}

// retryPop ends a blocked pop if one of its lists has an item.
func (c *client) retryPop() {
	s := c.server
	for _, key := range c.blockedPop.keys {
		if v := s.dbs[c.db][string(key)]; v == nil || len(v.Items) == 0 {
			continue
		}
		list := s.expireIfDue(c.db, key)
		if list == nil {
			continue
		}
		s.current = c
		c.popWithKey(key, *list)
		c.wake()
		s.host.Soon(c.resume)
		return
	}
}
