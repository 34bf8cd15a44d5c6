package command

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// form is the options of a command that were reviewed for the shared connection. A call with
// any other stays off it. There replies are matched to requests by position, and an option
// that a later server adds may block, set state or be answered twice.
//
// A row gives them as words, in any order, each with the values that follow it:
//
//	NX            none
//	LIMIT:2       two
//	IDS:#         a count, and then that many
//	FIELDS:##     a count, and then that many pairs
//	VALUES:#+1    a count, that many, and one more
//	IFDEQ:digest  one, of 16 hexadecimal digits
//	MAXLEN:~      one, which may have = or ~ before it
//	XOR:*         all the remaining arguments
//
// The word "number" stands for any number or stream ID.
type form struct {
	from int // the first argument that may be an option
	// width, unless it is zero, says that the argument before from counts items of
	// that many arguments each. The options then follow those.
	width   int
	options []option
}

type option struct {
	word   string
	values values
}

// values is how many arguments follow an option's word, or one of the constants.
type values int

const (
	countedItems values = -1 - iota
	countedPairs
	countedAndOne
	oneDigest
	oneThreshold
	allTheRest
)

// valuesBySuffix has what may follow an option's colon, other than a number. See form.
var valuesBySuffix = map[string]values{
	"":       0,
	"#":      countedItems,
	"##":     countedPairs,
	"#+1":    countedAndOne,
	"digest": oneDigest,
	"~":      oneThreshold,
	"*":      allTheRest,
}

const anyNumber = "number"

// parseOptions reads form's notation. It panics on a mistake in the table, as the program starts.
func parseOptions(words string) (options []option) {
	for _, field := range strings.Fields(words) {
		word, suffix, _ := strings.Cut(field, ":")
		v, ok := valuesBySuffix[suffix]
		if !ok {
			n, err := strconv.Atoi(suffix)
			if err != nil {
				panic("command: the table has the malformed option " + field)
			}
			v = values(n)
		}
		options = append(options, option{word, v})
	}
	return options
}

// accepts reports whether all of a call's options are reviewed ones, with their values.
func (f *form) accepts(args [][]byte) bool {
	if len(args) <= f.from {
		return true
	}
	rest := args[f.from:]
	ok := true
	if f.width > 0 {
		rest, ok = skipCounted(args[f.from-1:], f.width)
	}
	for ok && len(rest) > 0 {
		o := f.find(rest[0])
		if o == nil {
			return false
		}
		rest, ok = o.values.skip(rest[1:])
	}
	return ok
}

// find returns the option that an argument names, or nil.
func (f *form) find(arg []byte) *option {
	for i := range f.options {
		o := &f.options[i]
		if sameWord(arg, o.word) || (o.word == anyNumber && isNumber(arg)) {
			return o
		}
	}
	return nil
}

// skip returns what follows an option's values, and whether they are all there.
func (v values) skip(args [][]byte) (rest [][]byte, ok bool) {
	switch {
	case v == allTheRest:
		return nil, true
	case v == countedItems:
		return skipCounted(args, 1)
	case v == countedPairs:
		return skipCounted(args, 2)
	case v == countedAndOne:
		rest, _ = skipCounted(args, 1)
		return values(1).skip(rest)
	case v == oneDigest && len(args) > 0 && isDigest(args[0]):
		return args[1:], true
	case v == oneThreshold && len(args) > 1 && (sameWord(args[0], "=") || sameWord(args[0], "~")):
		return args[2:], true
	case v == oneThreshold && len(args) > 0:
		return args[1:], true
	case v >= 0 && int(v) <= len(args):
		return args[v:], true
	}
	return nil, false
}

// skipCounted returns what follows a count and that many items.
func skipCounted(args [][]byte, width int) (rest [][]byte, ok bool) {
	if len(args) == 0 {
		return nil, false
	}
	n, ok := resp.ParseInt(args[0])
	if !ok || n < 0 || n > int64((len(args)-1)/width) {
		return nil, false
	}
	return args[1+int(n)*width:], true
}

// isNumber reports whether an argument begins as a number or a stream ID does, and
// as no option's word does.
func isNumber(arg []byte) bool {
	if len(arg) == 0 {
		return false
	}
	return strings.IndexByte("0123456789+-.*", arg[0]) >= 0 || sameWord(arg, "INF") || sameWord(arg, "INFINITY")
}

// isDigest reports whether an argument is as DIGEST gives it. Redis 8.8.0 answers
// SET twice if it has GET and a digest of another length.
func isDigest(arg []byte) bool {
	const digestLength = 16
	isNotHex := func(c byte) bool { return strings.IndexByte("0123456789abcdefABCDEF", c) < 0 }
	return len(arg) == digestLength && !slices.ContainsFunc(arg, isNotHex)
}
