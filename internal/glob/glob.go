// Package glob matches names against Redis's patterns: *, ?, [a-z], [^a] and \.
// A match takes time at most the product of the two lengths, whatever the pattern.
package glob

// Match reports whether the pattern matches all of name.
//
// A star first takes nothing. When the rest of the pattern then fails, the star takes one more byte
// and the rest is tried again. Only the latest star ever has to do that, since it can take whatever an
// earlier one could.
func Match[P string | []byte](pattern P, name []byte) bool {
	var (
		inPattern, inName int // the offsets that have been matched up to

		afterStar = -1 // the offset in the pattern behind the latest star, if there was one
		starEnd   int  // the offset in the name up to which that star has taken
	)
	for inName < len(name) {
		if inPattern < len(pattern) && pattern[inPattern] == '*' {
			inPattern++
			if inPattern == len(pattern) {
				return true
			}
			afterStar = inPattern
			starEnd = inName
			continue
		}
		next, matches := matchOne(pattern, inPattern, name[inName])
		switch {
		case matches:
			inPattern = next
			inName++
		case afterStar >= 0:
			starEnd++
			inPattern = afterStar
			inName = starEnd
		default:
			return false
		}
	}
	for inPattern < len(pattern) && pattern[inPattern] == '*' {
		inPattern++
	}
	return inPattern == len(pattern)
}

// matchOne matches one byte against the element at pattern[at:], which is no star. It also returns
// the offset behind that element.
func matchOne[P string | []byte](pattern P, at int, c byte) (next int, matches bool) {
	switch {
	case at == len(pattern):
		return at, false
	case pattern[at] == '?':
		return at + 1, true
	case pattern[at] == '[':
		return matchClass(pattern, at+1, c)
	case pattern[at] == '\\' && at+1 < len(pattern):
		at++
	}
	return at + 1, pattern[at] == c
}

// matchClass is matchOne for a class whose contents start at pattern[at:]. As in Redis, a class
// without its closing bracket runs to the end, and a range may be written backwards.
func matchClass[P string | []byte](pattern P, at int, c byte) (next int, matches bool) {
	negated := at < len(pattern) && pattern[at] == '^'
	if negated {
		at++
	}
	listed := false
	for ; at < len(pattern) && pattern[at] != ']'; at++ {
		first := pattern[at]
		switch {
		case first == '\\' && at+1 < len(pattern):
			at++
			first = pattern[at]
		case at+2 < len(pattern) && pattern[at+1] == '-':
			at += 2
		}
		last := pattern[at] // the same as first, unless it is a range
		if min(first, last) <= c && c <= max(first, last) {
			listed = true
		}
	}
	return min(at+1, len(pattern)), listed != negated
}
