package model

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// Value is what a key holds. The zero Value is no key.
type Value struct {
	Text   []byte   // nil unless it is a string
	Items  []string // empty unless it is a list
	Fields []Field  // empty unless it is a hash; never changed in place
	// Expires is the first moment on the host's clock at which the key is gone, or 0.
	Expires time.Duration
}

// Exists reports whether there is a key.
func (v *Value) Exists() bool { return v.Text != nil || v.isCollection() }

func (v *Value) isCollection() bool { return len(v.Items) > 0 || len(v.Fields) > 0 }

// TTL returns what PTTL says of a key that expires. It is 0 in the last millisecond.
func (v *Value) TTL(now time.Duration) int64 { return millisLeft(v.Expires, now) }

func millisLeft(expires, now time.Duration) int64 {
	return expires.Milliseconds() - 1 - now.Milliseconds()
}

// expiry returns Value.Expires for a TTL in milliseconds. Redis keeps a key through the whole of its last one.
func (s *Server) expiry(ttl int64) time.Duration { return expiryAfter(s.host.Now(), ttl) }

func expiryAfter(now time.Duration, ttl int64) time.Duration {
	return time.Duration(now.Milliseconds()+ttl+1) * time.Millisecond
}

// hasExpired takes nil for no key.
func (s *Server) hasExpired(v *Value) bool {
	return v != nil && v.Expires != 0 && s.host.Now() >= v.Expires
}

// expireIfDue removes a key that has expired, as a primary does on each use of it. It returns the value of a
// key that is alive, or nil.
func (s *Server) expireIfDue(db int, key []byte) *Value {
	v := s.dbs[db][string(key)]
	if !s.hasExpired(v) {
		return v
	}
	if !s.replica {
		delete(s.dbs[db], string(key))
		s.signalChange(db, string(key))
	}
	return nil
}

// store replaces a key's value, or removes the key.
func (s *Server) store(db int, name []byte, v Value) {
	key := string(name)
	switch old := s.dbs[db][key]; {
	case !v.Exists():
		delete(s.dbs[db], key)
	case old != nil:
		*old = v
	default:
		s.dbs[db][key] = new(v)
	}
	s.reportChange(db, key, v)
	s.signalChange(db, key)
}

func (s *Server) reportChange(db int, key string, v Value) {
	if s.Observer != nil {
		s.Observer.Changed(db, key, v)
	}
}

// signalChange breaks the WATCHes of a key, and sends an invalidation to those who track it. They then track
// it no more, until they read it again.
func (s *Server) signalChange(db int, key string) {
	for _, w := range s.watchers {
		if w.db == db && w.key == key {
			w.client.watchBroken = true
		}
	}
	trackers := s.tracked[key]
	if trackers == nil || len(*trackers) == 0 {
		return
	}
	var room [64]byte
	push := resp.AppendBulk(append(room[:0], invalidate+"*1\r\n"...), key)
	for _, c := range *trackers {
		s.notify(c, push)
	}
	*trackers = (*trackers)[:0]
}

// invalidate starts an invalidation. The keys follow, or a null for all of them.
const invalidate = ">2\r\n$10\r\ninvalidate\r\n"

// notify sends an invalidation to a client, if it can take one.
func (s *Server) notify(c *client, push []byte) {
	switch {
	case !c.tracking || !c.resp3 || c.closed:
	case c == s.current:
		s.ownPushes = append(s.ownPushes, push...)
	default:
		c.unsent = append(c.unsent, push...)
		c.send()
	}
}

func (s *Server) track(c *client, key []byte) {
	trackers := s.tracked[string(key)]
	if trackers == nil {
		trackers = new([]*client)
		s.tracked[string(key)] = trackers
	}
	if !slices.Contains(*trackers, c) {
		*trackers = append(*trackers, c)
	}
}

// tableSize returns the tracked keys, and the sum of their trackers.
func (s *Server) tableSize() (keys, items int) {
	for _, trackers := range s.tracked {
		keys += min(len(*trackers), 1)
		items += len(*trackers)
	}
	return keys, items
}

// replace gives a database other contents, as a flush or a swap does. It sends no invalidation.
func (s *Server) replace(db int, values map[string]*Value) {
	for _, w := range s.watchers {
		if w.db == db && (s.dbs[db][w.key] != nil || values[w.key] != nil) {
			w.client.watchBroken = true
		}
	}
	for key := range s.dbs[db] {
		if values[key] == nil {
			s.reportChange(db, key, Value{})
		}
	}
	for key, v := range values {
		s.reportChange(db, key, *v)
	}
	s.dbs[db] = values
	s.listsGrew = true
}

// flush empties the databases from one index up to, but without, another.
func (s *Server) flush(from, to int) {
	for db := from; db < to; db++ {
		s.replace(db, map[string]*Value{})
	}
	for _, c := range s.clients {
		s.notify(c, []byte(invalidate+"_\r\n"))
	}
	clear(s.tracked)
}

func (c *client) flushAll([][]byte) {
	c.server.flush(0, Databases)
	c.replyOK()
}

func (c *client) flushDB([][]byte) {
	c.server.flush(c.db, c.db+1)
	c.replyOK()
}

func (c *client) swapDB(args [][]byte) {
	s := c.server
	a, aOK := resp.ParseInt(args[1])
	b, bOK := resp.ParseInt(args[2])
	switch {
	case s.shard != nil:
		c.replyError("ERR SWAPDB is not allowed in cluster mode")
	case !aOK:
		c.replyError("ERR invalid first DB index")
	case !bOK:
		c.replyError("ERR invalid second DB index")
	case min(a, b) < 0 || max(a, b) >= Databases:
		c.replyError(noSuchDB)
	case a == b:
		c.replyOK()
	default:
		first := s.dbs[a]
		second := s.dbs[b]
		s.replace(int(a), second)
		s.replace(int(b), first)
		c.replyOK()
	}
}
