package sim

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// How many there are of each kind of key.
const (
	posts       = 300
	sequences   = 4
	sessionKeys = 3
	rareKeys    = 2 // for each key
)

var (
	hashKeys   = []string{"h0", "h1"}
	hashFields = []string{"f", "g", "h"}
	// ruleChanges are for ACL SETUSER. The first two give everything back.
	ruleChanges = []string{
		"+@all ~*", "+@all ~*",
		"+@all -mget", "+@all -get", "+@all -ttl", "+@all -pttl", "+@all -time", "+@all -pexpire", "resetkeys ~k0 ~k1",
	}
)

// generator turns the commands of templates into one client's requests. It fills in these placeholders:
//
//	K  a key
//	J  a key in the same slot as the last one, so that a transaction may use both
//	H  the key of a hash
//	P  the key of one of many posts
//	M  the key that has the same id as the last post
//	S  the first key of one of a few fixed sequences, whose names are hashes
//	s  the next key of that sequence
//	Z  the key of a session
//	k  the last of those keys again
//	C  a key that is seldom read, and belongs to the last key and its slot
//	X  a key that is used only once, in the slot of the word before it
//	F  a field of a hash
//	f  the last field again
//	V  a value that is used only once
//	N  a number that is used only once
//	T  a TTL in milliseconds
//	E  a session's TTL in milliseconds, which is sometimes a little less
//	A  the same as a Unix time
//	D  a database
//	U  a user
//	R  a change to a user's rules, as the last word
//
// What is used only once lets the checker tell which write a value came from, and which request Redis has run.
type generator struct {
	*workload
	lastKey   string
	lastField string
	lastPost  string // its id
	request   []byte // kept to save allocations
}

// send fills in a command and sends it. It leaves out a write that the checker could not tell from another.
func (g *generator) send(conn *client, words command) {
	last := len(words) - 1
	if words[last] == "R" {
		words = slices.Concat(words[:last], strings.Fields(oneOf(g.rng, ruleChanges...)))
	}
	if words[0] == "WATCH" && slices.Contains(g.scenario.Faults, "busy") {
		// A proxy may then answer WATCH itself. With a key of its own in it, the checker cannot take another
		// client's WATCH in Redis for this one.
		words = slices.Concat(words, command{"X"})
	}
	g.request = resp.AppendHeader(g.request[:0], resp.Array, len(words))
	var previous string
	for _, word := range words {
		if len(word) == 1 {
			word = g.fill(word, previous)
		}
		g.request = resp.AppendBulk(g.request, word)
		previous = word
	}
	// The test for GET only saves the look-up, for the commonest command.
	if words[0] != "GET" && g.checker.IsPending(g.request) {
		return
	}
	conn.send(g.request)
	g.operations++
}

// fill returns what a word of one letter stands for, which is itself unless it is a placeholder.
func (g *generator) fill(word, previous string) string {
	switch word[0] {
	case 'K':
		g.lastKey = oneOf(g.rng, g.keys...)
		return g.lastKey
	case 'J':
		g.lastKey = oneOf(g.rng, g.keysInSlotOf(g.lastKey)...)
		return g.lastKey
	case 'H':
		g.lastKey = oneOf(g.rng, hashKeys...)
		return g.lastKey
	case 'P':
		g.lastPost = strconv.Itoa(g.rng.IntN(posts))
		g.lastKey = "post:" + g.lastPost
		return g.lastKey
	case 'M':
		g.lastKey = "meta:" + g.lastPost
		return g.lastKey
	case 'S':
		g.lastKey = hashedKey(strconv.Itoa(g.rng.IntN(sequences)))
		return g.lastKey
	case 's':
		g.lastKey = hashedKey(g.lastKey)
		return g.lastKey
	case 'Z':
		g.lastKey = "sess:" + strconv.Itoa(g.rng.IntN(sessionKeys))
		return g.lastKey
	case 'E':
		return strconv.FormatInt(g.sessionTTL(), 10)
	case 'A':
		return strconv.FormatInt(model.UnixMillis(g.world.Now())+g.sessionTTL(), 10)
	case 'C':
		return "{" + hashTag(g.lastKey) + "}rare" + strconv.Itoa(g.rng.IntN(rareKeys))
	case 'k':
		return g.lastKey
	case 'X':
		return "{" + hashTag(previous) + "}x" + g.unique()
	case 'F':
		g.lastField = oneOf(g.rng, hashFields...)
		return g.lastField
	case 'f':
		return g.lastField
	case 'V':
		return "v" + g.unique() + g.padding()
	case 'N':
		return g.unique()
	case 'T':
		return strconv.Itoa(1 + g.randomSize(10))
	case 'D':
		return strconv.Itoa(g.rng.IntN(g.scenario.Databases))
	case 'U':
		return g.randomUser()
	}
	return word
}

// sessionTTL draws a TTL in milliseconds. One that is a little less may or may not shorten the last.
func (g *generator) sessionTTL() int64 {
	const usual = 400
	if !oneIn(g.rng, 4) {
		return usual
	}
	return usual - int64(g.randomSize(6))
}

// hashedKey returns a name that shows nothing of the text that it was made from.
func hashedKey(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "page:" + hex.EncodeToString(sum[:16])
}

// padding makes a quarter of the values up to a megabyte long, if the scenario has large values.
func (g *generator) padding() string {
	if !g.scenario.has(largeValues) || !oneIn(g.rng, 4) {
		return ""
	}
	return strings.Repeat(".", g.randomSize(21))
}
