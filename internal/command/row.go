package command

import (
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// This file has the words in which the table is written. A row starts with one of the functions, which
// gives its name, arity and route. Each of the methods then returns it with one more thing set:
//
//	write("SETEX", 4).replacing().flag(Blind | Overwrites).small()
//
// A read or write has one key, its first argument, unless its row says otherwise.

// cached is a read whose reply is cached under its one key.
func cached(name string, arity int) Spec { return read(name, arity).as(OneKey) }

// read is a command for the shared connection that changes nothing, and is not cached.
func read(name string, arity int) Spec {
	return Spec{Name: name, Arity: arity, Route: Read, keys: oneKey}
}

// write is a command for the shared connection that may change its keys.
func write(name string, arity int) Spec {
	return Spec{Name: name, Arity: arity, Route: Write, keys: oneKey, changes: itsKeys}
}

// blocking is a command that may wait, and so needs a dedicated connection.
func blocking(name string, arity int, keys keySpec) Spec {
	return dedicated(name, arity).on(keys).flag(Blocks)
}

// dedicated is a command that needs a connection of its client's own.
func dedicated(name string, arity int) Spec { return Spec{Name: name, Arity: arity, Route: Dedicated} }

// admin is a dedicated command that is about the server, and not about its connection.
func admin(name string, arity int) Spec { return dedicated(name, arity).stateless() }

// pooled is a command that any pooled connection of its user can answer.
func pooled(name string, arity int) Spec { return handshake(name, arity).stateless() }

// handshake is a command that sets up a connection, and is put to Redis on a pooled one.
func handshake(name string, arity int) Spec { return Spec{Name: name, Arity: arity, Route: Pooled} }

// local is a command that the proxy answers itself.
func local(name string, role Role) Spec { return Spec{Name: name, Arity: -1, Route: Local, Role: role} }

// as says how the reply is cached.
func (s Spec) as(c Cache) Spec {
	s.Cache = c
	return s
}

// on says which arguments are keys.
func (s Spec) on(keys keySpec) Spec {
	s.keys = keys
	return s
}

func (s Spec) keyless() Spec { return s.on(nil) }

func (s Spec) role(r Role) Spec {
	s.Role = r
	return s
}

func (s Spec) flag(f Flags) Spec {
	s.Flags |= f
	return s
}

// flagIf is for an Unannounced effect that a call has only if one of its arguments holds the word.
func (s Spec) flagIf(f Flags, word string) Spec {
	s.effectsIf = word
	return s.flag(f)
}

// spread says how the command is carried out on a Cluster.
func (s Spec) spread(how Spread) Spec {
	s.Cluster = how
	return s
}

// pairs is for a reply whose members come with scores or values.
func (s Spec) pairs() Spec {
	s.shape = resp.FlatPairs
	return s
}

// nullArray is for a reply whose null is an array, given at least that many arguments.
func (s Spec) nullArray(argc int) Spec {
	s.shape = resp.NullArray
	s.shapeFrom = argc
	return s
}

// changing says which keys the command may change.
func (s Spec) changing(r reach) Spec {
	s.changes = r
	return s
}

// popping is for a blocking command that takes what it has waited for.
func (s Spec) popping(at timeoutPlace) Spec {
	s.timeout = at
	return s.changing(itsKeys)
}

// replacing is for a write that stores a whole string at its first key.
func (s Spec) replacing() Spec {
	s.Replaces = true
	return s
}

func (s Spec) stateless() Spec {
	s.Stateless = true
	return s
}

func (s Spec) slow() Spec { return s.flag(Slow) }

// small is for a command whose reply is never a stored value.
func (s Spec) small() Spec {
	s.isSmall = true
	return s
}

// smallWithout is small, except for a call that has this option.
func (s Spec) smallWithout(word string) Spec {
	s.valueIf = word
	return s.small()
}

// onlyWith is for a blocking command that waits only if it has this option.
func (s Spec) onlyWith(word string) Spec {
	s.blocksIf = word
	return s
}

// options are the reviewed options, in form's notation, from the given argument on.
func (s Spec) options(from int, words string) Spec {
	s.form = &form{from: from, options: parseOptions(words)}
	return s
}

// atMost is for a command whose last arguments may be left out, and that has no options.
func (s Spec) atMost(argc int) Spec { return s.options(argc, "") }

// counting is for a command whose options follow a count and that many keys.
func (s Spec) counting(at int, words string) Spec { return s.countingGroups(at, 1, words) }

// countingPairs is counting, for keys that each have a value.
func (s Spec) countingPairs(at int, words string) Spec { return s.countingGroups(at, 2, words) }

func (s Spec) countingGroups(at, width int, words string) Spec {
	s.form = &form{from: at + 1, width: width, options: parseOptions(words)}
	return s.on(counted(at, width))
}

// each returns one row like this one for each of the subcommands.
func (s Spec) each(subcommands string) (rows []Spec) {
	for _, sub := range strings.Fields(subcommands) {
		row := s
		row.Name += " " + sub
		rows = append(rows, row)
	}
	return rows
}
