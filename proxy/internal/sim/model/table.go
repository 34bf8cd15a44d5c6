package model

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// flags say how a command is treated.
type flags uint16

const (
	reads        flags = 1 << iota // its keys are tracked
	writes                         // a replica refuses it
	hasEffect                      // it is no write, but is reported to the observer like one
	anonymous                      // it needs no login and no grant
	notQueued                      // it runs at once inside MULTI
	subscribed                     // a RESP2 subscriber may send it
	whileBusy                      // it runs although the server is busy
	container                      // its first argument names a subcommand
	fieldTTL                       // it is unknown without Options.FieldTTLs
	declaresKeys                   // its keys follow their number, as EVAL's do
)

// keySpec says where a command's keys are. They start at the first argument, and come every step up to the
// index last, which counts from the end if it is negative.
type keySpec struct{ last, step int }

var (
	noKeys   = keySpec{0, 1}
	oneKey   = keySpec{1, 1}
	allKeys  = keySpec{-1, 1}
	keyPairs = keySpec{-1, 2}
)

// row is what the table says of a command.
type row struct {
	name  string // in lower case; a subcommand's is "container|subcommand"
	arity int    // the number of words, with the name; a negative one is a minimum
	flags flags
	spec  keySpec
	run   func(*client, [][]byte)
}

// command is a row, with its index in the table.
type command struct {
	row
	index int
}

// has reports whether the command has any of some flags.
func (c *command) has(f flags) bool { return c.flags&f != 0 }

// isNamed takes nil for an unknown command.
func (c *command) isNamed(name string) bool { return c != nil && c.name == name }

func (c *command) acceptsLength(words int) bool {
	if c.arity < 0 {
		return words >= -c.arity
	}
	return words == c.arity
}

func (c *command) keys(args [][]byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		first := 1
		last := (len(args) + c.spec.last) % len(args)
		if c.has(declaresKeys) {
			first = 3
			last = 2 + declaredKeys(args)
		}
		for i := first; i <= last; i += c.spec.step {
			if !yield(args[i]) {
				return
			}
		}
	}
}

// Keys returns the keys of a request. It has none if it is unknown or malformed.
func Keys(args [][]byte) [][]byte {
	cmd, refusal := lookUp(args)
	if refusal != "" {
		return nil
	}
	return slices.Collect(cmd.keys(args))
}

var (
	table    []row
	commands = map[string]*command{} // by name, in lower case and in upper case
)

func init() { // EXEC and EVAL look commands up, so the table cannot be an initial value
	table = []row{
		{"get", 2, reads, oneKey, (*client).get},
		{"mget", -2, reads, allKeys, (*client).mget},
		{"exists", -2, reads, allKeys, (*client).exists},
		{"touch", -2, reads, allKeys, (*client).exists},
		{"ttl", 2, reads, oneKey, (*client).ttl},
		{"pttl", 2, reads, oneKey, (*client).ttl},
		{"llen", 2, reads, oneKey, (*client).llen},
		{"pfcount", -2, reads, allKeys, (*client).pfcount},
		{"hget", 3, reads, oneKey, (*client).hget},
		{"hgetall", 2, reads, oneKey, (*client).hgetall},
		{"hkeys", 2, reads, oneKey, (*client).hkeys},
		{"hpttl", -5, reads | fieldTTL, oneKey, (*client).hpttl},
		{"set", -3, writes, oneKey, (*client).set},
		{"setex", 4, writes, oneKey, (*client).setex},
		{"mset", -3, writes, keyPairs, (*client).mset},
		{"incr", 2, writes, oneKey, (*client).incr},
		{"incrby", 3, writes, oneKey, (*client).incr},
		{"del", -2, writes, allKeys, (*client).del},
		{"expire", 3, writes, oneKey, (*client).expire},
		{"pexpire", 3, writes, oneKey, (*client).expire},
		{"expireat", 3, writes, oneKey, (*client).expire},
		{"pexpireat", 3, writes, oneKey, (*client).expire},
		{"getex", 4, writes, oneKey, (*client).getex},
		{"rpush", -3, writes, oneKey, (*client).rpush},
		{"lpop", 2, writes, oneKey, (*client).lpop},
		{"blpop", -3, writes, keySpec{-2, 1}, (*client).blpop},
		{"hset", -4, writes, oneKey, (*client).hset},
		{"hexpire", -6, writes | fieldTTL, oneKey, (*client).hexpire},
		{"hpexpire", -6, writes | fieldTTL, oneKey, (*client).hexpire},
		{"flushall", -1, writes, noKeys, (*client).flushAll},
		{"flushdb", -1, writes, noKeys, (*client).flushDB},
		{"swapdb", 3, writes, noKeys, (*client).swapDB},
		{"eval", -3, hasEffect | declaresKeys, noKeys, (*client).eval},

		{"multi", 1, notQueued | whileBusy, noKeys, (*client).multi},
		{"exec", 1, notQueued, noKeys, (*client).exec},
		{"discard", 1, notQueued | whileBusy, noKeys, (*client).discard},
		{"watch", -2, notQueued | whileBusy, allKeys, (*client).watch},
		{"unwatch", 1, whileBusy, noKeys, (*client).unwatch},

		{"subscribe", -2, subscribed, noKeys, (*client).subscribe},
		{"unsubscribe", -1, subscribed, noKeys, (*client).unsubscribe},
		{"publish", 3, hasEffect, noKeys, (*client).publish},

		{"auth", -2, anonymous, noKeys, (*client).auth},
		{"hello", -1, anonymous, noKeys, (*client).hello},
		{"reset", 1, anonymous | notQueued | subscribed, noKeys, (*client).resetCommand},
		{"quit", -1, anonymous | notQueued | subscribed, noKeys, (*client).quit},
		{"select", 2, 0, noKeys, (*client).selectDB},
		{"ping", -1, subscribed, noKeys, (*client).ping},
		{"echo", 2, 0, noKeys, func(c *client, args [][]byte) { c.replyBulk(args[1]) }},
		{"time", 1, 0, noKeys, (*client).time},
		{"info", -1, 0, noKeys, (*client).info},
		{"role", 1, 0, noKeys, (*client).role},

		{"asking", 1, 0, noKeys, clustered((*client).ask)},
		{"cluster", -2, container, noKeys, nil},
		{"cluster|nodes", 2, 0, noKeys, clustered((*client).clusterNodes)},
		{"cluster|slots", 2, 0, noKeys, clustered((*client).clusterSlots)},
		{"cluster|setslot", 5, 0, noKeys, clustered((*client).setSlot)},

		{"client", -2, container, noKeys, nil},
		{"client|id", 2, 0, noKeys, func(c *client, _ [][]byte) { c.replyInt(int64(c.id)) }},
		{"client|setname", 3, 0, noKeys, (*client).setName},
		{"client|getname", 2, 0, noKeys, (*client).getName},
		{"client|tracking", -3, 0, noKeys, (*client).setTracking},
		{"client|unblock", -3, 0, noKeys, (*client).unblockOther},
		{"client|kill", -3, 0, noKeys, (*client).kill},
		{"acl", -2, container, noKeys, nil},
		{"acl|setuser", -3, hasEffect, noKeys, (*client).setUser},
		{"acl|getuser", 3, 0, noKeys, (*client).getUser},
		{"acl|whoami", 2, 0, noKeys, func(c *client, _ [][]byte) { c.replyStrings(c.user) }},
	}
	for i, r := range table {
		cmd := &command{r, i}
		commands[r.name] = cmd
		commands[strings.ToUpper(r.name)] = cmd
	}
}

// lookUp returns a request's command, and Redis's error if it is unknown or has the wrong number of arguments.
func lookUp(args [][]byte) (cmd *command, refusal string) {
	cmd = commands[string(args[0])]
	if cmd == nil { // only a name in mixed case pays for the conversion
		cmd = commands[strings.ToLower(string(args[0]))]
	}
	if cmd == nil {
		return nil, unknownCommand(args)
	}
	if cmd.has(container) && len(args) > 1 {
		parent := cmd.name
		cmd = commands[parent+"|"+strings.ToLower(string(args[1]))]
		if cmd == nil {
			return nil, fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.", args[1], strings.ToUpper(parent))
		}
	}
	if !cmd.acceptsLength(len(args)) {
		return cmd, wrongArity(cmd.name)
	}
	return cmd, ""
}

// lookUp leaves out the commands that this server's options do not give it.
func (s *Server) lookUp(args [][]byte) (cmd *command, refusal string) {
	cmd, refusal = lookUp(args)
	if cmd != nil && cmd.has(fieldTTL) && !s.FieldTTLs {
		return nil, unknownCommand(args)
	}
	return cmd, refusal
}

func unknownCommand(args [][]byte) string {
	refusal := fmt.Sprintf("ERR unknown command '%s', with args beginning with: ", args[0])
	for _, arg := range args[1:] {
		refusal += "'" + string(arg) + "' "
	}
	return refusal
}

func wrongArity(name string) string {
	return "ERR wrong number of arguments for '" + name + "' command"
}
