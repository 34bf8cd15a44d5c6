package resp

import (
	"bytes"
	"iter"
	"slices"
)

// Reply is one whole frame that a Scanner has accepted, or one element of such a frame, as wire
// bytes. Its methods rely on that, and may panic on anything else, an empty Reply included. What
// they return points into the reply, unless they say otherwise.
type Reply []byte

const nullReply = "_\r\n"

// head is an element without its children.
type head struct {
	kind     byte
	text     []byte // a string's contents, or the rest of a one-line element; nil for any other
	children int    // how many of the elements that follow belong to it; a map has two for each pair
	null     bool
	size     int // on the wire, in bytes
}

// head decodes the start of the reply. It also takes a run of elements, and then decodes the first.
func (r Reply) head() head {
	end := lineEnd(r, 0)
	for r[end-2] != '\r' { // a newline alone does not end an error
		end = lineEnd(r, end)
	}
	h := head{kind: r[0], text: r[1 : end-2], size: end, null: r[0] == Null}
	if !hasLength(h.kind) {
		return h
	}
	n, _ := ParseInt(h.text)
	h.text = nil
	switch {
	case n < 0:
		h.null = true
	case isBlob(h.kind):
		h.text = r[end : end+int(n)]
		h.size += int(n) + len("\r\n")
		if h.kind == Verbatim {
			h.text = h.text[min(len(verbatimFormat), len(h.text)):]
		}
	case h.kind == Map || h.kind == Attribute:
		h.children = 2 * int(n)
	default:
		h.children = int(n)
	}
	return h
}

// IsError reports whether the reply is an error.
func (r Reply) IsError() bool { return r[0] == Error || r[0] == BlobError }

// HasCode reports whether the reply is an error whose first word is code, such as "NOPERM".
func (r Reply) HasCode(code string) bool {
	end := 1 + len(code)
	if r[0] != Error || len(r) <= end {
		return false
	}
	return string(r[1:end]) == code && r[end] <= ' '
}

// IsNull reports whether the reply is a null, in either protocol.
func (r Reply) IsNull() bool { return r.head().null }

// Text returns the contents of a string, error or number, and nil for an aggregate.
func (r Reply) Text() []byte { return r.head().text }

// Int returns the value of an integer reply, and false for any other.
func (r Reply) Int() (int64, bool) {
	if r[0] != Integer {
		return 0, false
	}
	return ParseInt(r.Text())
}

// Len returns the number of an aggregate's elements, a map's keys included.
func (r Reply) Len() int { return r.head().children }

// Body returns an aggregate's elements as they stand on the wire.
func (r Reply) Body() []byte { return r[r.head().size:] }

// Elements yields an aggregate's elements, and nothing for any other reply.
func (r Reply) Elements() iter.Seq[Reply] {
	return func(yield func(Reply) bool) {
		rest := Reply(r.Body())
		for len(rest) > 0 {
			size := firstSize(rest)
			if size == 0 || !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// firstSize returns the size of the first element of a run, with all its children.
func firstSize(run Reply) int {
	var s Scanner
	size, _ := s.Next(run) // a Scanner has accepted it before, so this cannot fail
	return size
}

// At returns an aggregate's element i, or a null if there is none.
func (r Reply) At(i int) Reply {
	for element := range r.Elements() {
		if i <= 0 {
			return element
		}
		i--
	}
	return Reply(nullReply)
}

// Field returns the value under a name in a map, or in a flat array of names and values. It returns
// a null if there is none.
func (r Reply) Field(name string) Reply {
	i := 0
	for element := range r.Elements() {
		isName := i%2 == 0
		if isName && string(element.Text()) == name {
			return r.At(i + 1)
		}
		i++
	}
	return Reply(nullReply)
}

// DeeperThan reports whether the reply's aggregates nest more than limit deep.
func (r Reply) DeeperThan(limit int) bool {
	if len(r) <= limit*len("*1\r\n") {
		return false // it is too short for that, as nearly every reply is
	}
	var open []int // for each aggregate that has not ended, how many of its children are still to come
	for len(r) > 0 {
		h := r.head()
		r = r[h.size:]
		if len(open) > 0 {
			open[len(open)-1]--
		}
		if h.children > 0 {
			open = append(open, h.children)
			if len(open) > limit {
				return true
			}
		}
		for len(open) > 0 && open[len(open)-1] == 0 {
			open = open[:len(open)-1]
		}
	}
	return false
}

// WithoutPushes returns a copy of the reply without the pushes that are nested in it, and those pushes.
func (r Reply) WithoutPushes() (clean Reply, pushes []Reply) {
	clean = make(Reply, 0, len(r))
	for len(r) > 0 {
		h := r.head()
		size := h.size
		if h.kind == Push {
			size = pushSize(r)
			pushes = append(pushes, r[:size])
		} else {
			clean = append(clean, r[:size]...)
		}
		r = r[size:]
	}
	return clean, pushes
}

// pushSize returns the size of the push at the start of a run, going by its headers' counts alone.
func pushSize(run Reply) int {
	size := 0
	for remaining := 1; remaining > 0 && size < len(run); remaining-- {
		h := run[size:].head()
		size += h.size
		remaining += h.children
	}
	return size
}

// SameSet reports whether two aggregates hold the same elements, in any order. A map's keys must have
// the same values.
func SameSet(a, b Reply) bool {
	if len(a) != len(b) || a[0] != b[0] || !isAggregate(a[0]) {
		return false
	}
	return slices.EqualFunc(a.sortedMembers(), b.sortedMembers(), bytes.Equal)
}

// sortedMembers returns an aggregate's elements in the order of their bytes. A map's key and its
// value are one member.
func (r Reply) sortedMembers() [][]byte {
	var members [][]byte
	i := 0
	for element := range r.Elements() {
		isMapValue := r[0] == Map && i%2 == 1
		if isMapValue {
			key := members[len(members)-1]
			members[len(members)-1] = key[:len(key)+len(element)] // the value follows its key in memory
		} else {
			members = append(members, element)
		}
		i++
	}
	slices.SortFunc(members, bytes.Compare)
	return members
}
