// Package glob matches names against Redis's patterns: *, ?, [a-z], [^a] and \.
// A match takes at most the product of the two lengths, whatever the pattern.
package glob

// Match reports whether the pattern matches all of name.
func Match[P string | []byte](pattern P, name []byte) bool {
	// Only the latest star ever has to take more of the name.
	p, n, afterStar, starTook := 0, 0, -1, 0
	for n < len(name) {
		if p < len(pattern) && pattern[p] == '*' {
			if p++; p == len(pattern) {
				return true
			}
			afterStar, starTook = p, n
		} else if next, ok := matchOne(pattern, p, name[n]); ok {
			p, n = next, n+1
		} else if afterStar >= 0 {
			starTook++
			p, n = afterStar, starTook
		} else {
			return false
		}
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// matchOne matches one byte against the element at p, and returns where that ends.
func matchOne[P string | []byte](pattern P, p int, c byte) (next int, ok bool) {
	switch {
	case p == len(pattern):
		return p, false
	case pattern[p] == '?':
		return p + 1, true
	case pattern[p] == '[':
		return matchClass(pattern, p+1, c)
	case pattern[p] == '\\' && p+1 < len(pattern):
		p++
	}
	return p + 1, pattern[p] == c
}

// matchClass takes a class without its closing bracket to run to the end, as Redis does.
func matchClass[P string | []byte](pattern P, p int, c byte) (next int, ok bool) {
	negated := p < len(pattern) && pattern[p] == '^'
	if negated {
		p++
	}
	for ; p < len(pattern) && pattern[p] != ']'; p++ {
		low, high := pattern[p], pattern[p]
		if low == '\\' && p+1 < len(pattern) {
			p++
			low, high = pattern[p], pattern[p]
		} else if p+2 < len(pattern) && pattern[p+1] == '-' {
			p += 2
			low, high = min(low, pattern[p]), max(low, pattern[p])
		}
		ok = ok || (low <= c && c <= high)
	}
	return min(p+1, len(pattern)), ok != negated
}
