package resp

import (
	"bytes"
	"iter"
	"slices"
)

// Reply is one whole frame that a Scanner has accepted, as wire bytes.
type Reply []byte

// token is one element without its children.
type token struct {
	kind     byte
	text     []byte // a string's contents, or a simple element's line
	children int    // elements that follow and belong to it; a map has two a pair
	null     bool
	size     int // on the wire
}

func (r Reply) token() token {
	end := lineEnd(r, 0)
	for r[end-2] != '\r' { // see Scanner.Next
		end = lineEnd(r, end)
	}
	t := token{kind: r[0], text: r[1 : end-2], size: end, null: r[0] == Null}
	if !hasLength(t.kind) {
		return t
	}
	n, _ := ParseInt(t.text)
	t.text = nil
	switch {
	case n < 0:
		t.null = true
	case isBlob(t.kind):
		t.text, t.size = r[end:end+int(n)], end+int(n)+2
		if t.kind == Verbatim {
			t.text = t.text[min(len("txt:"), len(t.text)):]
		}
	case t.kind == Map || t.kind == Attribute:
		t.children = 2 * int(n)
	default:
		t.children = int(n)
	}
	return t
}

// IsError reports whether the reply is an error.
func (r Reply) IsError() bool { return r[0] == Error || r[0] == BlobError }

// HasCode reports whether the reply is an error that starts with this word.
func (r Reply) HasCode(code string) bool {
	return r[0] == Error && len(r) > len(code)+1 && string(r[1:1+len(code)]) == code && r[1+len(code)] <= ' '
}

// IsNull reports whether the reply is any protocol's null.
func (r Reply) IsNull() bool { return r.token().null }

// Text returns the contents of a string, error or number, and nil otherwise.
func (r Reply) Text() []byte { return r.token().text }

// Int returns the value of an integer reply.
func (r Reply) Int() (int64, bool) {
	if r[0] != Integer {
		return 0, false
	}
	return ParseInt(r.Text())
}

// Len returns the number of an aggregate's elements, a map's keys included.
func (r Reply) Len() int { return r.token().children }

// Body returns an aggregate's elements as they stand on the wire.
func (r Reply) Body() []byte { return r[r.token().size:] }

// first cuts the first element off a run of them.
func first(run Reply) (element, rest Reply) {
	var s Scanner
	n, _ := s.Next(run) // accepted before, so it cannot fail
	return run[:n], run[n:]
}

// Elements yields an aggregate's elements, and nothing for any other reply.
func (r Reply) Elements() iter.Seq[Reply] {
	return func(yield func(Reply) bool) {
		for rest := Reply(r.Body()); len(rest) > 0; {
			var element Reply
			if element, rest = first(rest); len(element) == 0 || !yield(element) {
				return
			}
		}
	}
}

// At returns an aggregate's element i, or a null if there is none.
func (r Reply) At(i int) Reply {
	for element := range r.Elements() {
		if i--; i < 0 {
			return element
		}
	}
	return Reply("_\r\n")
}

// Field returns the value under a name in a map or a flat array of pairs, or a
// null if there is none.
func (r Reply) Field(name string) Reply {
	i := 0
	for element := range r.Elements() {
		if i++; i%2 == 1 && string(element.Text()) == name {
			return r.At(i)
		}
	}
	return Reply("_\r\n")
}

// DeeperThan reports whether aggregates nest more than limit deep.
func (r Reply) DeeperThan(limit int) bool {
	if len(r) <= limit*len("*1\r\n") {
		return false
	}
	var owed []int // by each open aggregate
	for len(r) > 0 {
		t := r.token()
		r = r[t.size:]
		if len(owed) > 0 {
			owed[len(owed)-1]--
		}
		if t.children > 0 {
			if owed = append(owed, t.children); len(owed) > limit {
				return true
			}
		}
		for len(owed) > 0 && owed[len(owed)-1] == 0 {
			owed = owed[:len(owed)-1]
		}
	}
	return false
}

// WithoutPushes returns a copy of the reply without the pushes nested in it,
// and those pushes.
func (r Reply) WithoutPushes() (clean Reply, pushes []Reply) {
	clean = make(Reply, 0, len(r))
	for len(r) > 0 {
		t := r.token()
		if t.kind != Push {
			clean, r = append(clean, r[:t.size]...), r[t.size:]
			continue
		}
		size := 0
		for owed := 1; owed > 0 && size < len(r); owed-- {
			t = r[size:].token()
			size, owed = size+t.size, owed+t.children
		}
		pushes, r = append(pushes, r[:size]), r[size:]
	}
	return clean, pushes
}

// SameSet reports whether two aggregates hold the same elements in any order.
// A map's pairs stay together.
func SameSet(a, b Reply) bool {
	return len(a) == len(b) && a[0] == b[0] && isAggregate(a[0]) &&
		slices.EqualFunc(a.sorted(), b.sorted(), bytes.Equal)
}

func (r Reply) sorted() [][]byte {
	var items [][]byte
	i := 0
	for element := range r.Elements() {
		if i++; r[0] == Map && i%2 == 0 {
			key := items[len(items)-1]
			items[len(items)-1] = key[:len(key)+len(element)] // the value follows its key
		} else {
			items = append(items, element)
		}
	}
	slices.SortFunc(items, bytes.Compare)
	return items
}
