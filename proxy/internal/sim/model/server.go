// Package model is a small Redis 7.0 for the simulator: strings, lists and hashes, expiry,
// tracking, transactions, blocking pops, pub/sub, databases, users, and a Cluster whose
// slots move. It is a state machine on wire, as the proxy is, and a differential test holds
// its bytes and their order to a real server's. It has no persistence or replication stream.
package model

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// Databases is how many a server has.
const Databases = 16

// Options are the ways in which a server may differ. They may change while it runs.
type Options struct {
	// Busy refuses most commands, as during a slow script.
	Busy bool
	// NoTracking refuses CLIENT TRACKING, as some hosted services do.
	NoTracking bool
	// FieldTTLs adds HEXPIRE, HPEXPIRE and HPTTL, as in Redis 8.8.
	FieldTTLs bool
	// ClusterDown has a node of a Cluster refuse every command that has keys.
	ClusterDown bool
	// AnswersTwice picks requests whose reply is followed by an error, as Redis 8.8.0's
	// to SET with a malformed IFDEQ and GET.
	AnswersTwice func(args [][]byte) bool
	// SecondReplyDelay holds that error back, and with it all that follows on its connection.
	SecondReplyDelay time.Duration
}

// Observer is told the truth as it comes about.
type Observer interface {
	// Changed gives a key's new value. Expiry is not reported: the value had its time.
	Changed(db int, key string, v Value)
	// UserChanged gives a user's new rules.
	UserChanged(u *User)
	// Ran follows the changes that a call made, if any.
	Ran(s *Server, c Call)
	// Served tells of a request that has run, and neither reads nor changes data. It is lent.
	Served(s *Server, request []byte)
}

// Call is a request that may change something, with its outcome. Its slices are lent.
type Call struct {
	Request []byte // for EXEC, the requests that were queued
	Reply   []byte
	User    string
	DB      int
}

// Server is one process.
type Server struct {
	Options
	// Observer may be nil.
	Observer Observer

	host    wire.Host
	runID   string
	replica bool
	stopped bool
	shard   *shard        // nil unless it is a node of a Cluster
	inbound []publication // from other nodes, and not yet passed to this one's subscribers

	dbs      [Databases]map[string]*Value
	users    map[string]*User
	clients  []*client // oldest first
	accepted int
	calls    []int // by command

	tracked  map[string]*[]*client // by key name, whatever the database
	watchers []watch
	blocked  []*client // longest waiting first
	pushed   bool      // to a list, since blocked clients were last served

	current *client // whose command is running
	out     []byte  // its reply
	own     []byte  // the invalidations that follow that reply
}

// New returns an empty primary whose default user needs no password.
func New(host wire.Host) *Server {
	s := &Server{
		host:    host,
		runID:   fmt.Sprintf("%040x", host.Random()),
		users:   map[string]*User{"default": {Name: "default", on: true, noPass: true, patterns: []string{"*"}, rules: []string{"+@all"}}},
		calls:   make([]int, len(table)),
		tracked: map[string]*[]*client{},
	}
	for db := range s.dbs {
		s.dbs[db] = map[string]*Value{}
	}
	return s
}

// Successor returns a new primary with this one's data, users and observer.
func (s *Server) Successor(host wire.Host) *Server {
	next := New(host)
	next.Options, next.Observer, next.users = s.Options, s.Observer, maps.Clone(s.users)
	for db, values := range s.dbs {
		for key, v := range values {
			next.dbs[db][key] = &Value{Text: v.Text, Items: slices.Clone(v.Items), Fields: v.Fields, Expires: v.Expires}
		}
	}
	if s.shard != nil {
		s.shard.passTo(next)
	}
	return next
}

// Accept is a wire.Acceptor.
func (s *Server) Accept(conn wire.Conn, _ wire.Peer) wire.Handler {
	s.accepted++
	c := &client{server: s, conn: conn, id: s.accepted}
	c.reset()
	s.clients = append(s.clients, c)
	return c
}

// Do runs a command as the default user in database 0, with no connection, and
// returns its reply.
func (s *Server) Do(args ...string) string {
	c := &client{server: s}
	c.reset()
	c.loggedIn = true
	c.Receive(resp.Command(args...))
	return string(c.unsent)
}

// Demote makes the server a replica that is cut off from its primary: it refuses
// writes, and goes on serving the data that it has.
func (s *Server) Demote() {
	s.replica = true
	for _, c := range slices.Clone(s.blocked) {
		c.fail("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)")
		c.unblock()
		c.deliver()
		c.close()
	}
}

// Stop ends the process without a word to its clients.
func (s *Server) Stop() {
	s.stopped = true
	for _, c := range slices.Clone(s.clients) {
		c.forget()
	}
}

// Calls returns how often a command, named in lower case, has run.
func (s *Server) Calls(name string) int { return s.calls[commands[name].index] }

// Tracks reports whether the client at the server's end of a connection has tracking on.
func (s *Server) Tracks(conn wire.Conn) bool {
	return slices.ContainsFunc(s.clients, func(c *client) bool { return c.conn == conn && c.tracking })
}

// IsProbed reports whether a client has asked for a key's TTL, and has yet to read the key.
func (s *Server) IsProbed(key string) bool {
	return slices.ContainsFunc(s.clients, func(c *client) bool { return slices.Contains(c.probed, key) })
}

// User returns a user's present rules, or nil.
func (s *Server) User(name string) *User { return s.users[name] }

// ExpireEvery starts active expiry. Without it, a key is only removed when it is used.
func (s *Server) ExpireEvery(d time.Duration) {
	s.host.After(d, func() {
		if s.stopped {
			return
		}
		for db, values := range s.dbs {
			if len(values) > 0 {
				for _, key := range slices.Sorted(maps.Keys(values)) {
					s.find(db, []byte(key))
					s.reclaim(db, key, func(Field) bool { return true })
				}
			}
		}
		s.ExpireEvery(d)
	})
}
