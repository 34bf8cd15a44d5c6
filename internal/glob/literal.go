package glob

import "slices"

// place is where in a name a literal has to be.
type place uint8

const (
	atStart place = iota
	atEnd
	inMiddle // anywhere at all
	placeCount
)

// literal is a run of a pattern's bytes that stand for themselves.
type literal struct {
	place place
	text  string // without the backslashes that escape its bytes
}

// literalsOf returns a pattern's literals, none of which is empty.
func literalsOf(pattern string) (literals []literal) {
	var text []byte
	where := atStart
	for at := 0; at < len(pattern); {
		next, _ := matchOne(pattern, at, 0)
		switch pattern[at] {
		case '*', '?', '[':
			if len(text) > 0 {
				literals = append(literals, literal{where, string(text)})
			}
			text = text[:0]
			where = inMiddle
		default:
			text = append(text, pattern[next-1])
		}
		at = next
	}
	if len(text) == 0 {
		return literals
	}
	if where == inMiddle {
		where = atEnd
	}
	return append(literals, literal{where, string(text)})
}

// inSearchOrder returns the text as a search meets it, which is backwards at the end of a name.
func (l literal) inSearchOrder() string {
	text := []byte(l.text)
	if l.place == atEnd {
		slices.Reverse(text)
	}
	return string(text)
}

// isAllOf reports whether one of a pattern's literals is all that the pattern asks of a name.
func (l literal) isAllOf(pattern string) bool {
	switch l.place {
	case atStart:
		return pattern == l.text+"*"
	case atEnd:
		return pattern == "*"+l.text
	default:
		return pattern == "*"+l.text+"*"
	}
}
