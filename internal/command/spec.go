package command

import "github.com/nearside/nearside/internal/resp"

// Spec is one row of the table. Rows are shared, and never change once the table is built.
//
// Where a method takes args, those are all of one call's arguments, with the command's name first.
type Spec struct {
	Name  string // upper case; "CLIENT SETNAME" for a subcommand
	ID    uint8  // unique and not zero among the rows whose Cache is set
	Arity int    // as in COMMAND: exactly n arguments, or with -n at least n; the name counts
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

	// TTLArgument says what the argument after the key is, if that is the key's new TTL.
	TTLArgument TTLUnit

	keys      keySpec      // nil if it has none
	shape     resp.Shape   // of its RESP2 reply
	shapeFrom int          // the fewest arguments, with the name, that give that shape
	effectsIf string       // it has its Unannounced effects only if an argument holds this word
	form      *form        // nil if it has no options
	changes   reach        // which keys it may change
	timeout   timeoutPlace // where its timeout is, if it is a blocking pop
	isSmall   bool         // its reply is a status, a number or a short error
	valueIf   string       // an option with which it replies with a value after all
	blocksIf  string       // an option without which it never blocks
	hasSubs   bool         // some of its subcommands have rows of their own
	module    *moduleRows  // nil unless it is a module read
}

// reach is the keys that a command may change.
type reach uint8

const (
	noKeys  reach = iota
	itsKeys       // those that its arguments name
	anyKeys       // others too, as a script or FLUSHDB may
)

// Known reports whether the command has a row.
func (s *Spec) Known() bool { return s != &unknown }

// Fits reports whether Redis may accept that many arguments, the name included.
func (s *Spec) Fits(argc int) bool { return argc == s.Arity || (s.Arity < 0 && argc >= -s.Arity) }

// Shareable reports whether this call may go on a shared connection: the command's route is
// Read or Write, and its options are ones that were reviewed. Redis answers such a call
// exactly once, if only to refuse it.
func (s *Spec) Shareable(args [][]byte) bool {
	return (s.Route == Read || s.Route == Write) && (s.form == nil || s.form.accepts(args))
}

// Options returns the words of the options that were reviewed.
func (s *Spec) Options() (words []string) {
	if s.form == nil {
		return nil
	}
	for _, o := range s.form.options {
		if o.word != anyNumber {
			words = append(words, o.word)
		}
	}
	return words
}

// SmallReply reports whether this call's reply is always a status, a number, a null or
// a short error, and never a value.
func (s *Spec) SmallReply(args [][]byte) bool {
	switch {
	case !s.isSmall:
		return false
	case s.form == nil || len(args) <= s.form.from:
		return true // it has no options
	case !s.form.accepts(args):
		return false // an unknown option may ask for anything
	}
	return s.valueIf == "" || !hasWord(args[s.form.from:], s.valueIf)
}

// DecidesNothing reports whether this call is known to be one whose reply guards no other
// key: a plain read, or a write that is answered alike whatever others have done. Any other
// reply may grant a lock or hand over a job.
func (s *Spec) DecidesNothing(args [][]byte) bool {
	switch s.Route {
	case Read:
		return s.Flags&Script == 0
	case Pooled:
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

// hasOnly reports whether a call has no options but the given ones.
func (s *Spec) hasOnly(options []option, args [][]byte) bool {
	if s.form == nil {
		return true
	}
	narrower := form{from: s.form.from, options: options}
	return narrower.accepts(args)
}

var (
	// anyTTL is the options that only set a TTL.
	anyTTL = parseOptions(expiry + " KEEPTTL")
	// futureTTL leaves out the deadlines, since newer servers store nothing if one has passed.
	futureTTL = parseOptions("EX:1 PX:1 KEEPTTL")
)

// ChangesData reports whether the command may change a key. EXEC may.
func (s *Spec) ChangesData() bool { return s.changes != noKeys }

// WritesUnnamedKeys reports whether this call may change a key that AppendKeys does
// not list. A key that it lists may be changed in another database, as by MOVE.
func (s *Spec) WritesUnnamedKeys(args [][]byte) bool {
	if s.changes == itsKeys {
		return s.form != nil && !s.form.accepts(args) // an unknown option may name another key
	}
	return s.changes == anyKeys
}

// MayBlock reports whether this call may wait for another client.
func (s *Spec) MayBlock(args [][]byte) bool {
	return s.Flags&Blocks != 0 && (s.blocksIf == "" || hasWord(args[1:], s.blocksIf))
}

// AppendKeys appends the arguments that are keys. It is safe on a call that Redis would refuse.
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
