package command

import (
	"bytes"
	"slices"
)

// keySpec appends a command's keys. It must not panic on arguments that Redis would refuse.
type keySpec func(dst, args [][]byte) [][]byte

var (
	oneKey    = span(1, 1, 1)
	twoKeys   = span(1, 2, 1)
	allKeys   = span(1, -1, 1)
	secondKey = span(2, 2, 1)
	// countedKeys follow one other argument, such as a script, and their number.
	countedKeys = counted(2, 1)
)

// span is the keys from first to last. A negative last counts from the end.
func span(first, last, step int) keySpec {
	return func(dst, args [][]byte) [][]byte {
		end := min(last, len(args)-1)
		if last < 0 {
			end = len(args) + last
		}
		for i := first; i <= end; i += step {
			dst = append(dst, args[i])
		}
		return dst
	}
}

// counted is the keys behind the argument that gives their number. Each begins a group
// of width arguments.
func counted(at, width int) keySpec {
	return func(dst, args [][]byte) [][]byte {
		if at >= len(args) {
			return dst
		}
		if rest, ok := skipCounted(args[at:], width); ok {
			for i := at + 1; i < len(args)-len(rest); i += width {
				dst = append(dst, args[i])
			}
		}
		return dst
	}
}

// storing is a destination, and then counted keys.
func storing(dst, args [][]byte) [][]byte { return countedKeys(oneKey(dst, args), args) }

// optionalStore is the first key, and the one after the last STORE or STOREDIST from
// the given argument on.
func optionalStore(from int) keySpec {
	return func(dst, args [][]byte) [][]byte {
		dst = oneKey(dst, args)
		var stored [][]byte
		for i := from; i+1 < len(args); i++ {
			switch {
			case sameWord(args[i], "STORE"), sameWord(args[i], "STOREDIST"):
				i++
				stored = args[i : i+1]
			case sameWord(args[i], "BY"), sameWord(args[i], "GET"):
				i++ // SORT's pattern, which may be any word
			}
		}
		return append(dst, stored...)
	}
}

// streams is the first half of what follows STREAMS, from the given argument on.
func streams(from int) keySpec {
	return func(dst, args [][]byte) [][]byte {
		rest := following(args, from, "STREAMS")
		return append(dst, rest[:len(rest)/2]...)
	}
}

// migrated is MIGRATE's one key, or if that is empty the keys behind KEYS.
func migrated(dst, args [][]byte) [][]byte {
	if len(args) > 3 && len(args[3]) > 0 {
		return append(dst, args[3])
	}
	return append(dst, following(args, 6, "KEYS")...)
}

// compared is the two keys of STRALGO LCS KEYS.
func compared(dst, args [][]byte) [][]byte {
	rest := following(args, 2, "KEYS")
	return append(dst, rest[:min(2, len(rest))]...)
}

// following returns the arguments behind a word, which it seeks from the given argument on.
func following(args [][]byte, from int, word string) [][]byte {
	for i := from; i < len(args); i++ {
		if sameWord(args[i], word) {
			return args[i+1:]
		}
	}
	return nil
}

func hasWord(args [][]byte, word string) bool {
	return slices.ContainsFunc(args, func(arg []byte) bool { return sameWord(arg, word) })
}

// mentions reports whether a short argument contains a word in any letter case. Longer arguments are
// values, which may be huge, and are not searched.
func mentions(args [][]byte, word string) bool {
	return slices.ContainsFunc(args, func(arg []byte) bool {
		return len(arg) <= len("requirepass") && bytes.Contains(bytes.ToUpper(arg), []byte(word))
	})
}
