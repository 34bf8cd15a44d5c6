// Package model is a small Redis 7.0 for the simulator. It has strings, lists and hashes, expiry, tracking,
// transactions, blocking pops, pub/sub, databases, users, and a Cluster whose slots move. It has no
// persistence and no replication stream.
//
// A [Server] is a state machine on package wire, as the proxy is. Each connection has a client, which parses
// requests and looks them up in the table of commands (table.go). The commands are that client's methods, with
// a file for each group of them. All changes of data go through keyspace.go, which sends the invalidations and
// tells the [Observer].
//
// Differential tests hold the model's bytes, and their order, to those of a real server.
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

// Observer is told what a server does, as it happens.
type Observer interface {
	// Changed gives a key's new value. Expiry is not reported, since the old value says when it ends.
	Changed(db int, key string, v Value)
	// UserChanged gives a user's new rules.
	UserChanged(u *User)
	// Ran tells of a call that may change something. It follows the changes that the call made, if any.
	Ran(s *Server, c Call)
	// IsClientsTransaction reports whether a client has sent these requests as one transaction. Otherwise a
	// proxy has put them into one, and each is reported by itself.
	IsClientsTransaction(requests []byte) bool
	// Served tells of a request that has run, and neither reads nor changes data. The bytes are valid during
	// the call.
	Served(s *Server, request []byte)
}

// Call is a request that may change something, with its outcome. Its slices are valid only during
// Observer.Ran.
type Call struct {
	Request []byte // for EXEC, the requests that were queued
	Reply   []byte
	User    string
	DB      int
}

// Server is one Redis process.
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
	accepted int       // how many connections there have been, which numbers the clients
	calls    []int     // by the index of the command

	tracked   map[string]*[]*client // by key name, whatever the database
	watchers  []watch
	blocked   []*client // longest waiting first
	listsGrew bool      // a list may have new items since serveBlocked last ran

	// The command that is running.
	current   *client
	out       []byte // its reply
	ownPushes []byte // the invalidations for its own client, which follow that reply
}

// New returns an empty primary whose default user needs no password.
func New(host wire.Host) *Server {
	defaultUser := &User{Name: "default", on: true, noPass: true, patterns: []string{"*"}, rules: []string{"+@all"}}
	s := &Server{
		host:    host,
		runID:   fmt.Sprintf("%040x", host.Random()),
		users:   map[string]*User{"default": defaultUser},
		calls:   make([]int, len(table)),
		tracked: map[string]*[]*client{},
	}
	for db := range s.dbs {
		s.dbs[db] = map[string]*Value{}
	}
	return s
}

// Successor returns a new primary with this one's options, observer, users and data, as after a restart or a
// failover that loses nothing.
func (s *Server) Successor(host wire.Host) *Server {
	next := New(host)
	next.Options = s.Options
	next.Observer = s.Observer
	next.users = maps.Clone(s.users)
	for db, values := range s.dbs {
		for key, v := range values {
			copied := *v
			copied.Items = slices.Clone(v.Items) // only a list is changed in place
			next.dbs[db][key] = &copied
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
		c.replyError("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)")
		c.unblock()
		c.deliver()
		c.close()
	}
}

// Stop ends the process without a word to its clients.
func (s *Server) Stop() {
	s.stopped = true
	for _, c := range slices.Clone(s.clients) {
		c.remove()
	}
}

// Calls returns how often a command, named in lower case, has run.
func (s *Server) Calls(name string) int { return s.calls[commands[name].index] }

// AllCalls returns how many commands have run in all.
func (s *Server) AllCalls() (count int) {
	for _, calls := range s.calls {
		count += calls
	}
	return count
}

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
		if !s.stopped {
			s.expireAll()
			s.ExpireEvery(d)
		}
	})
}

// expireAll goes in the order of the keys' names, so that a run's invalidations always come in one order.
func (s *Server) expireAll() {
	for db, values := range s.dbs {
		if len(values) == 0 {
			continue // which saves sorting, for most databases
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			s.expireIfDue(db, []byte(key))
			s.reclaim(db, key, func(Field) bool { return true })
		}
	}
}

// needsNoLogin reports whether a new connection is the default user's without AUTH.
func (s *Server) needsNoLogin() bool {
	user := s.users["default"]
	return user.on && user.noPass
}

func (s *Server) mode() string {
	if s.shard == nil {
		return "standalone"
	}
	return "cluster"
}
