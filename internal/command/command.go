// Package command is the table of what Nearside knows about Redis's
// commands: where each travels, which arguments are keys, whether its reply may
// be cached and how that reply reads in RESP2. A command that the table lacks
// gets a private connection, which is always right.
package command

import "github.com/nearside/nearside/internal/resp"

// Spec is one row of the table.
type Spec struct {
	Name  string // upper case; "CLIENT SETNAME" for a subcommand
	ID    uint8  // unique and not zero among the rows whose Cache is set
	Arity int    // as in COMMAND: n exactly, or -n at least, with the name
	Route Route
	Cache Cache
	Role  Role
	Flags Flags
	// Cluster says how the command spreads over a Cluster.
	Cluster Spread
	// Replaces marks a write that stores a whole string at its first key.
	Replaces bool
	// Stateless marks a command that neither depends on the selected database nor
	// leaves state on its connection.
	Stateless bool

	keys      keySpec    // nil if it has none
	shape     resp.Shape // of its RESP2 reply
	shapeFrom int        // the fewest arguments, with the name, that give that shape
	effectsIf string     // a word without which it has none of the Unannounced effects
	form      *form      // nil if it has no options
	changes   reach
	timeout   timeoutPlace
	isSmall   bool   // its reply is a status, a number or a short error
	valueIf   string // an option with which it replies with a value after all
	blocksIf  string // an option without which it never blocks
	hasSubs   bool
}

// reach is the keys that a command may change.
type reach uint8

const (
	noKeys reach = iota
	itsKeys
	anyKeys
)

// Known reports whether the command has a row.
func (s *Spec) Known() bool { return s != &unknown }

// Fits reports whether Redis may accept that many arguments, the name included.
func (s *Spec) Fits(argc int) bool { return argc == s.Arity || (s.Arity < 0 && argc >= -s.Arity) }

// KnownForm reports whether this call may go on a line: the command's route is Read or
// Write, and its options are ones that were reviewed. Redis answers such a call exactly
// once, if only to refuse it.
func (s *Spec) KnownForm(args [][]byte) bool {
	return (s.Route == Read || s.Route == Write) && (s.form == nil || s.form.accepts(args))
}

// Options returns the words of the options that were reviewed.
func (s *Spec) Options() (words []string) {
	if s.form != nil {
		for _, o := range s.form.options {
			if o.word != anyNumber {
				words = append(words, o.word)
			}
		}
	}
	return words
}

// SmallReply reports whether this call's reply is always a status, a number, a null or
// a short error, and never a value.
func (s *Spec) SmallReply(args [][]byte) bool {
	if s.form == nil || len(args) <= s.form.from {
		return s.isSmall
	}
	return s.isSmall && s.form.accepts(args) && (s.valueIf == "" || !hasWord(args[s.form.from:], s.valueIf))
}

// DecidesNothing reports whether this call is known to be one whose reply guards no other
// key: a plain read, or a write that is answered alike whatever others have done. Any other
// reply may grant a lock or hand over a job.
func (s *Spec) DecidesNothing(args [][]byte) bool {
	switch s.Route {
	case Read:
		return s.Flags&Script == 0
	case Spare:
		return true
	default:
		return s.Flags&Blind != 0 && s.hasOnly(anyTTL, args)
	}
}

// LeavesNothing reports whether the command is known to leave nothing on its connection, but
// for state that the proxy follows and sees end.
func (s *Spec) LeavesNothing() bool {
	switch s.Role {
	case Plain:
		return s.Route == Read || s.Route == Write || s.Stateless || s.keys != nil
	case Auth, Hello, Select, Reset, SetName, SetInfo:
		return true
	case Multi, Exec, Discard, Watch, Unwatch:
		return true
	case Subscribe, Unsubscribe, PSubscribe, PUnsubscribe, SSubscribe, SUnsubscribe:
		return true
	case ClientList, ClientKill, Wait, WaitAOF, Nearside:
		return true
	default:
		return false
	}
}

// AlwaysChanges reports whether this call changes its first key unless it fails.
func (s *Spec) AlwaysChanges(args [][]byte) bool {
	return s.Flags&Overwrites != 0 && s.Fits(len(args)) && s.hasOnly(futureTTL, args)
}

// hasOnly reports whether a call has no other options than those.
func (s *Spec) hasOnly(options []option, args [][]byte) bool {
	if s.form == nil {
		return true
	}
	narrower := form{from: s.form.from, options: options}
	return narrower.accepts(args)
}

var (
	anyTTL = parseOptions(expiry + " KEEPTTL")
	// With a deadline that has passed, newer servers store nothing.
	futureTTL = parseOptions("EX:1 PX:1 KEEPTTL")
)

// ChangesData reports whether the command may change a key. EXEC may.
func (s *Spec) ChangesData() bool { return s.changes != noKeys }

// WritesUnnamedKeys reports whether this call may change a key that AppendKeys does
// not list. A key that it lists may be changed in another database, as by MOVE.
func (s *Spec) WritesUnnamedKeys(args [][]byte) bool {
	return s.changes == anyKeys || (s.changes == itsKeys && s.form != nil && !s.form.accepts(args))
}

// MayBlock reports whether this call may wait for another client.
func (s *Spec) MayBlock(args [][]byte) bool {
	return s.Flags&Blocks != 0 && (s.blocksIf == "" || hasWord(args[1:], s.blocksIf))
}

// AppendKeys appends the arguments that are keys. It takes any arguments.
func (s *Spec) AppendKeys(dst, args [][]byte) [][]byte {
	if s.keys == nil {
		return dst
	}
	return s.keys(dst, args)
}

// Shape returns the rules that turn this call's RESP3 reply into RESP2.
func (s *Spec) Shape(args [][]byte) resp.Shape {
	if len(args) < s.shapeFrom {
		return resp.ByType
	}
	return s.shape
}

// Effects returns what this call may change without Redis announcing it.
func (s *Spec) Effects(args [][]byte) Flags {
	if s.effectsIf != "" && !mentions(args[1:], s.effectsIf) {
		return 0
	}
	return s.Flags & Unannounced
}

// Route is the connection that a command takes when its client holds no state.
type Route uint8

// The routes.
const (
	// Private is the client's own connection.
	Private Route = iota
	// Read is the line, for a command that changes nothing and may be repeated.
	Read
	// Write is the line, for a command that must never be sent twice.
	Write
	// Spare is a pooled connection, logged in as the client for one command. The
	// command must be harmless to repeat and independent of the database.
	Spare
	// Local is answered by the proxy.
	Local
)

// Cache says how a reply is cached.
type Cache uint8

// The kinds of caching.
const (
	Never Cache = iota
	// OneKey caches the reply under its key, which is the first argument.
	OneKey
	// HashFields is OneKey for a reply that depends on the hash fields named by
	// all the arguments after the key, each of which may have a TTL.
	HashFields
	// WholeHash is OneKey for a reply that depends on every field's TTL.
	WholeHash
	// ManyKeys caches the reply for as long as none of its keys changes.
	ManyKeys
	// EachKey is MGET, which shares one GET reply per key.
	EachKey
	// Seconds is TTL, computed from the entry's expiry.
	Seconds
	// Millis is PTTL, likewise.
	Millis
)

// Role marks the commands whose meaning the proxy has to follow.
type Role uint8

// The roles. Each is named for its command unless it says otherwise.
const (
	Plain Role = iota
	Auth
	Hello
	Select
	Reset
	Quit
	SetName // CLIENT SETNAME
	SetInfo // CLIENT SETINFO
	Multi
	Exec
	Discard
	Watch
	Unwatch
	Subscribe
	Unsubscribe
	PSubscribe
	PUnsubscribe
	SSubscribe
	SUnsubscribe
	Tracking // CLIENT TRACKING
	Caching  // CLIENT CACHING
	// Sticky sets connection state that only RESET ends: CLIENT NO-TOUCH, say.
	Sticky
	// Stream ends the pairing of one reply with one command: MONITOR, CLIENT
	// REPLY, SCRIPT DEBUG and replication.
	Stream
	// Identity tells the client its connection's id: CLIENT ID and CLIENT INFO.
	Identity
	ClientList
	ClientKill
	Wait
	WaitAOF
	// ClusterMode is ASKING, READONLY and READWRITE.
	ClusterMode
	// Attack is POST and "Host:", by which Redis knows an HTTP request.
	Attack
	Nearside
)

// Flags are a command's other properties.
type Flags uint16

// The flags.
const (
	// Blocks marks a command that may wait for another client.
	Blocks Flags = 1 << iota
	// Script marks a command that runs a script, and so may leave Redis BUSY.
	Script
	// LoadsCode marks a command whose error may be a text of its client's choice, line breaks and all.
	LoadsCode
	// Opaque marks a Stream that is not RESP: SYNC and PSYNC.
	Opaque
	// Unordered marks a reply whose elements come in no fixed order.
	Unordered
	// Retimes marks a write that changes only its first key's TTL.
	Retimes
	// Tracked marks a write that Redis takes for a read, and so tracks.
	Tracked
	// Blind marks a write whose reply decides nothing, unless it has a condition.
	Blind
	// Overwrites marks a write that always changes its first key, unless it has a condition.
	Overwrites
	// SilentKey marks a write that may change its first key without an
	// invalidation.
	SilentKey
	// SwapsDB marks SWAPDB, which changes every key without an invalidation.
	SwapsDB
	// ChangesACL marks a command that may change what users can read.
	ChangesACL
	// ChangesLogin marks a command that may change who can log in.
	ChangesLogin

	// Unannounced are the flags for changes that send no invalidation.
	Unannounced = SilentKey | SwapsDB | ChangesACL | ChangesLogin
)

// Spread is how a command is carried out on a Cluster.
type Spread uint8

// The spreads.
const (
	// BySlot sends the command to its keys' node, or to one node if it has none.
	BySlot Spread = iota
	// SplitValues splits by slot and restores the order of the values: MGET.
	SplitValues
	// SplitSum splits by slot and adds the integers: DEL, UNLINK, EXISTS, TOUCH.
	SplitSum
	// SplitOK splits key-value pairs by slot and answers OK: MSET.
	SplitOK
	// AllSame asks every primary and gives the first error, or else the first reply.
	AllSame
	// AllSum asks every primary and adds the integers.
	AllSum
	// AllJoin asks every primary and joins the arrays.
	AllJoin
	// AllUnion is AllJoin without repeats.
	AllUnion
	// AllCounts asks every primary and adds the counts in name-count pairs.
	AllCounts
	// AllExist asks every primary and ANDs the arrays of 0 and 1: SCRIPT EXISTS.
	AllExist
	// AnyFound asks the primaries until one gives neither null nor an error.
	AnyFound
	// Cursor walks the primaries in turn: SCAN.
	Cursor
	// The rest describe a cluster whose only node is the proxy.
	ViewSlots
	ViewShards
	ViewNodes
	ViewInfo
	ViewMyID
	ViewReplicas
)
