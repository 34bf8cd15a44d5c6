package glob

import "slices"

// The directions in which a name is read.
const (
	forwards  = 1
	backwards = -1
)

// trie is a node of a radix tree of literals. It stands for the bytes on the way to it.
type trie struct {
	label    string  // the bytes after the one that chose it among its parent's children
	lowest   int     // the byte that leads to children[0]
	children []*trie // by byte, from lowest on; some may be nil

	// The patterns that are filed here.
	certain    int         // the position of the first that matches every name with these bytes, or none
	candidates []candidate // the others, in their order
	crowd      *List       // has them all instead, if they are many
}

func newTrie(label string) *trie { return &trie{label: label, certain: none} }

// child returns the child to which a byte leads, or nil.
func (t *trie) child(c byte) *trie {
	i := uint(int(c) - t.lowest)
	if i >= uint(len(t.children)) {
		return nil
	}
	return t.children[i]
}

func (t *trie) setChild(c byte, child *trie) {
	if len(t.children) == 0 {
		t.lowest = int(c)
	}
	if gap := t.lowest - int(c); gap > 0 {
		t.children = slices.Concat(make([]*trie, gap), t.children)
		t.lowest = int(c)
	}
	i := int(c) - t.lowest
	for len(t.children) <= i {
		t.children = append(t.children, nil)
	}
	t.children[i] = child
}

// add returns the node for a text beneath t, and makes it if there is none.
func (t *trie) add(text string) *trie {
	if text == "" {
		return t
	}
	rest := text[1:]
	child := t.child(text[0])
	if child == nil {
		child = newTrie(rest)
		t.setChild(text[0], child)
	}
	common := 0
	for common < min(len(rest), len(child.label)) && rest[common] == child.label[common] {
		common++
	}
	if common < len(child.label) {
		child.split(common)
	}
	return child.add(rest[common:])
}

// split ends the label after so many bytes. A new child takes over the rest, and all that t had.
func (t *trie) split(length int) {
	label := t.label
	tail := *t
	tail.label = label[length+1:]
	*t = *newTrie(label[:length])
	t.setChild(label[length], &tail)
}

// search reads a name from an offset in one direction, and tries the patterns whose literals it so
// finds. It returns the position of the first that matches, or limit if none below that does.
func (t *trie) search(name []byte, at, direction, limit int) int {
	for {
		limit = min(limit, t.certain)
		for i := range t.candidates {
			c := &t.candidates[i]
			if c.position >= limit {
				break
			}
			if c.matches(name) {
				limit = c.position
			}
		}
		if t.crowd != nil {
			limit = t.crowd.search(name, limit)
		}
		if uint(at) >= uint(len(name)) {
			return limit
		}
		t = t.child(name[at])
		if t == nil {
			return limit
		}
		at += direction
		for _, c := range []byte(t.label) {
			if uint(at) >= uint(len(name)) || name[at] != c {
				return limit
			}
			at += direction
		}
	}
}
