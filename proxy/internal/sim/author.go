package sim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// author fills in the words of habits and chores for one application:
//
//	K  a key    k  the same key again    J  a key that a transaction may use beside it
//	H  a hash, which k then stands for    F  a field    f  the same field again
//	V  a value that is used only once    N  a number that is used only once
//	X  a key that is used only once, in the slot of the word before it
//	T  a TTL in milliseconds    D  a database    U  a user    R  a change to a user's rules
type author struct {
	*workload
	key     string
	field   string
	request []byte
}

var (
	hashKeys   = []string{"h0", "h1"}
	hashFields = []string{"f", "g", "h"}
)

// send sends a request, unless it is a write that the checker could not tell from another.
func (a *author) send(c *client, words []string) {
	last := len(words) - 1
	if words[last] == "R" {
		words = slices.Concat(words[:last], strings.Fields(pick(a.stage, ruleChanges)))
	}
	if words[0] == "WATCH" && slices.Contains(a.scenario.Faults, "busy") {
		// A proxy may then answer WATCH itself, and another client's run must not count as this one's.
		words = slices.Concat(words, []string{"X"})
	}
	a.request = resp.AppendHeader(a.request[:0], resp.Array, len(words))
	var previous string
	for _, word := range words {
		if len(word) == 1 {
			word = a.fill(word, previous)
		}
		a.request = resp.AppendBulk(a.request, word)
		previous = word
	}
	if words[0] == "GET" || !a.truth.IsPending(a.request) {
		c.send(a.request)
		a.operations++
	}
}

func (a *author) fill(word, previous string) string {
	switch word[0] {
	case 'K':
		a.key = pick(a.stage, a.keys)
		return a.key
	case 'J':
		a.key = pick(a.stage, a.neighbours(a.key))
		return a.key
	case 'H':
		a.key = pick(a.stage, hashKeys)
		return a.key
	case 'k':
		return a.key
	case 'F':
		a.field = pick(a.stage, hashFields)
		return a.field
	case 'f':
		return a.field
	case 'V':
		return "v" + a.unique() + a.padding()
	case 'N':
		return a.unique()
	case 'X':
		return "{" + hashTag(previous) + "}x" + a.unique()
	case 'T':
		return strconv.Itoa(1 + a.world.Rand.IntN(1<<a.world.Rand.IntN(10)))
	case 'D':
		return strconv.Itoa(a.world.Rand.IntN(a.scenario.Databases))
	case 'U':
		return a.scenario.anyUser(a.stage)
	}
	return word
}

func (a *author) unique() string {
	a.serial++
	return strconv.Itoa(a.serial)
}

func (a *author) padding() string {
	if a.scenario.Features&largeValues == 0 || !a.oneIn(4) {
		return ""
	}
	return strings.Repeat(".", a.world.Rand.IntN(1<<a.world.Rand.IntN(21)))
}

// neighbours returns the keys in a key's slot. On a single server those are all.
func (a *author) neighbours(key string) []string {
	if !a.Cluster {
		return a.keys
	}
	return slices.DeleteFunc(slices.Clone(a.keys), func(other string) bool { return hashTag(other) != hashTag(key) })
}

// hashTag returns the part of a key that decides its slot.
func hashTag(key string) string {
	tag, _, _ := strings.Cut(strings.TrimPrefix(key, "{"), "}")
	return tag
}
