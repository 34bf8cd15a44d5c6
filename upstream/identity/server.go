// Package identity keeps what is known of the server process at an address: which process it is,
// what kind of server, and whether its invalidations can be relied on.
//
// An address can come to lead to another process while old connections stay open, as when hosted Redis
// fails over. So each new connection is asked which process it has reached, and this package compares
// the answers. It only reads replies. Sending the requests, and closing connections that lead to the
// wrong process, are left to package upstream.
package identity

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/redisconn"
)

// An address that balances over several servers must not make a node flap between them. So a node
// follows its address only after so many dials in a row have reached another process, and after more
// once it has seen that the address balances.
const (
	dialsToMove         = 8
	dialsToMoveBalanced = 64
)

// Contact is what one new connection has learnt of its server. A reply is nil if it was not asked for.
type Contact struct {
	Hello    resp.Reply
	Info     resp.Reply // to INFO server
	Topology resp.Reply // to dialect.TopologyProbe
	Peer     string     // what the address resolved to
	IDFloor  int64      // the server's HighestClientID when the connection was dialled
}

// ClientID returns how the server knows the connection, or 0 if it would not say.
func (c Contact) ClientID() int64 {
	id, _ := c.hello().Field("id").Int()
	return id
}

func (c Contact) hello() resp.Reply {
	if c.Hello == nil {
		return resp.Reply("_\r\n")
	}
	return c.Hello
}

func (c Contact) runID() string { return dialect.InfoOf(c.Info).Text("run_id") }

func (c Contact) role() Role {
	switch string(c.hello().Field("role").Text()) {
	case "master":
		return Primary
	case "replica":
		return Replica
	}
	return UnknownRole
}

// Role is a server's part in replication. It is set when the server is first met, and has two moves:
//
//	Primary ── HELLO says "replica" after a READONLY ──▶ Demoted
//	Demoted ── a new connection's HELLO says "master" ──▶ Primary
type Role uint8

// The roles.
const (
	UnknownRole Role = iota
	Primary
	Demoted
	Replica
)

// Server is what is known of the process at an address. The zero Server has not been met.
type Server struct {
	// NoReset says that the server has refused RESET. It is taken to be true of the address's next process too.
	NoReset bool
	// NoOptIn says that the server does not let a connection change its tracking mode.
	NoOptIn bool

	met        bool
	generation int // how often the address has turned out to lead to another process

	// Which process it is.
	runID     string // empty until some user has run INFO
	peer      string
	highestID int64 // of the client ids that it has given
	balanced  bool  // the address has led to another process, and then to this one again

	// What kind of server it is.
	product     string
	version     []int
	mode        string // as HELLO or INFO names it
	role        Role
	noHello     bool
	inCluster   bool
	atomicMoves bool // its slots may move in one step

	// Whether its invalidations come in order with its replies.
	foreign  bool   // it is known to be neither Redis nor Valkey
	disorder string // how it has shown that they come late, if it has
}

// IsOther reports whether a new connection has reached another process than the one that was met.
func (s *Server) IsOther(c Contact) bool {
	runID, clientID := c.runID(), c.ClientID()
	switch {
	case !s.met:
		return false
	case runID != "" && s.runID != "":
		return runID != s.runID
	// Without INFO there are only signs.
	case c.Peer != s.peer:
		return true
	case clientID != 0 && clientID < c.IDFloor:
		return true // one process never gives out lower ids than it has given
	}
	return s.role == Demoted && c.role() == Primary
}

// HasMoved reports whether so many dials in a row that reach another process show that the address has moved.
func (s *Server) HasMoved(dials int) bool {
	if s.balanced {
		return dials >= dialsToMoveBalanced
	}
	return dials >= dialsToMove
}

// NoteBalanced notes that a dial has reached this process after one that reached another.
func (s *Server) NoteBalanced() { s.balanced = true }

// Meet forgets the process that was known, if any, and starts to describe the contact's.
// knownCluster says that something other than the contact shows the server to be part of a Cluster.
func (s *Server) Meet(c Contact, knownCluster bool) {
	hello := c.hello()
	next := Server{
		NoReset:    s.NoReset,
		met:        true,
		generation: s.generation,
		peer:       c.Peer,
		version:    dialect.Version(hello),
		mode:       dialect.Mode(hello, c.Info),
		role:       c.role(),
		noHello:    s.noHello || redisconn.IsUnknownCommand(hello),
		inCluster:  s.inCluster,
	}
	if s.met {
		next.generation++
	}
	if !s.met || next.mode != s.mode {
		next.inCluster = knownCluster || dialect.InCluster(c.Topology, hello, c.Info)
	}
	next.atomicMoves = next.inCluster && dialect.MigratesAtomically(hello)
	*s = next
}

// Accept takes in the rest of what a connection to this process has learnt.
func (s *Server) Accept(c Contact) {
	if runID := c.runID(); runID != "" {
		s.runID = runID
	}
	s.highestID = max(s.highestID, c.ClientID())
	if s.role == Demoted && c.role() == Primary {
		s.role = Primary
	}
}

// Demote notes that a Primary has said that it is a replica.
func (s *Server) Demote() { s.role = Demoted }

// Met reports whether any connection has reached the server.
func (s *Server) Met() bool { return s.met }

// Generation changes whenever the address turns out to lead to another process.
func (s *Server) Generation() int { return s.generation }

// HighestClientID returns the highest id that the process is known to have given a connection.
func (s *Server) HighestClientID() int64 { return s.highestID }

// Role returns the server's part in replication.
func (s *Server) Role() Role { return s.role }

// NoHello reports whether the server does not know HELLO, as before Redis 6.
func (s *Server) NoHello() bool { return s.noHello }

// InCluster reports whether the server is part of a Cluster.
func (s *Server) InCluster() bool { return s.inCluster }

// MigratesAtomically reports whether the server's slots may move to another node in one step.
func (s *Server) MigratesAtomically() bool { return s.atomicMoves }

// IsSentinel reports whether the server has said that it is a sentinel.
func (s *Server) IsSentinel() bool { return s.mode == "sentinel" }

// OlderThan reports whether the server's version is below the given one.
func (s *Server) OlderThan(version ...int) bool { return slices.Compare(s.version, version) < 0 }

// HasFieldTTLs reports whether the server's version is one whose hash fields can expire.
func (s *Server) HasFieldTTLs() bool {
	switch s.product {
	case "valkey":
		return !s.OlderThan(9, 0, 0)
	case "redis":
		return !s.OlderThan(7, 4, 0)
	}
	return false
}

// Process describes the server at an address, as far as it is known.
func (s *Server) Process(address string) Process {
	return Process{Address: address, RunID: s.runID, Peer: s.peer}
}

// Promises 3 and 4 of docs/consistency.md rest on invalidations that come in order with replies. Only
// Redis and Valkey are known to send them so. Any other server is only forwarded to, until the user opts in.

// Ordered reports whether the server's invalidations are known to come in order with its replies.
func (s *Server) Ordered() bool { return s.met && !s.foreign && s.disorder == "" }

// Foreign reports whether the server is known to be neither Redis nor Valkey.
func (s *Server) Foreign() bool { return s.foreign }

// LearnProduct takes in what a contact says of the kind of server. Any contact may be the first whose
// user can run INFO. It reports whether the server has just turned out to be Foreign.
func (s *Server) LearnProduct(c Contact) (turnedForeign bool) {
	nothingNew := s.product != "" && dialect.HelloField(c.hello(), "server") == ""
	if s.foreign || nothingNew {
		return false
	}
	product, known := dialect.Identify(c.hello(), c.Info)
	s.product = product
	// safeguard: foreign
	if !known {
		s.foreign = true
	}
	return s.foreign
}

// Distrust ends Ordered for a server that has called itself Redis, and has not behaved like it.
// The reason completes the words "the server does not behave as Redis does, since".
func (s *Server) Distrust(reason string) { s.disorder = reason }

// Distrusted reports whether Distrust is in force.
func (s *Server) Distrusted() bool { return s.disorder != "" }

// TrustAgain undoes Distrust.
func (s *Server) TrustAgain() { s.disorder = "" }

// SwitchesTracking reports whether a connection may change between tracking every read and OPTIN.
func (s *Server) SwitchesTracking() bool { return s.Ordered() && !s.NoOptIn }

// MayTrack reports whether the settings let any key of this server be cached by tracking.
func (s *Server) MayTrack(cache *config.Cache) bool {
	if !cache.AnyTracked() || s.noHello {
		return false
	}
	return s.Ordered() || cache.AnyOrder(config.OrderNone)
}

// TrustNote says what is lost on a server that is not Ordered. It is empty if nothing is.
func (s *Server) TrustNote(cache *config.Cache) string {
	if s.Ordered() || cache.Mode == config.ModeBypass {
		return ""
	}
	cause := "the server does not behave as Redis does, since " + s.disorder
	if s.foreign {
		cause = fmt.Sprintf("the server (%q) is neither Redis nor Valkey, "+
			"so the order of its invalidations is unverified", cmp.Or(s.product, "unnamed"))
	}
	if cache.AnyTimed() || cache.AnyOrder(config.OrderNone) {
		return cause + ": promise 4 (never behind) is not given, and hashes and strict reads are forwarded"
	}
	return cause + ": nothing is cached until you set order: none or consistency: timed, " +
		"which give up promise 4 (never behind)"
}
