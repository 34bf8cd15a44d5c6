package glob

import (
	"math"
	"slices"
)

// none is a position after those of all patterns.
const none = math.MaxInt

// fewPatterns is how many are quicker to try one by one than to file apart.
const fewPatterns = 3

// List finds the first of many patterns that matches a name, without trying them all.
//
// A pattern can match only a name that has each of its literals. So each pattern is filed under
// one literal, which as few others have as can be, and a search tries only the patterns whose
// literals it finds in the name. Where many are filed together, they make a List of their own, by
// their other literals. Patterns that no literal tells apart are all tried.
//
// A List never changes, so it is safe for concurrent use.
type List struct {
	tries [placeCount]*trie // nil where no pattern is filed
}

// unfiled is a pattern on its way into a List.
type unfiled struct {
	candidate
	literals []literal // those under which it has not been filed yet
}

// NewList returns the list of the patterns, in their order.
func NewList(patterns []string) *List {
	all := make([]unfiled, len(patterns))
	for position, pattern := range patterns {
		all[position] = unfiled{newCandidate(position, pattern), literalsOf(pattern)}
	}
	return file(all)
}

func file(patterns []unfiled) *List {
	sharers := map[literal]int{}
	for _, pattern := range patterns {
		for _, l := range pattern.literals {
			sharers[l]++
		}
	}
	groups := map[literal][]unfiled{}
	for _, pattern := range patterns {
		chosen := rarest(pattern.literals, sharers)
		pattern.literals = slices.DeleteFunc(pattern.literals, func(l literal) bool { return l == chosen })
		groups[chosen] = append(groups[chosen], pattern)
	}

	list := new(List)
	for l, group := range groups {
		if list.tries[l.place] == nil {
			list.tries[l.place] = newTrie("")
		}
		node := list.tries[l.place].add(l.inSearchOrder())
		if len(group) > fewPatterns && len(groups) > 1 && l.text != "" {
			node.crowd = file(group)
			continue
		}
		for _, pattern := range group {
			if l.isAllOf(pattern.pattern) {
				node.certain = pattern.position
				break // no later one can be the first to match
			}
			node.candidates = append(node.candidates, pattern.candidate)
		}
	}
	return list
}

// rarest returns the literal under which a pattern costs searches the least.
func rarest(literals []literal, sharers map[literal]int) literal {
	// A literal in the middle is looked for at every offset, which costs about as much as this many tries.
	const searchCost = 2
	cost := func(l literal) int {
		if l.place == inMiddle {
			return sharers[l] + searchCost
		}
		return sharers[l]
	}
	chosen := literal{place: atStart} // the empty one, which every name has
	for i, l := range literals {
		if i == 0 || cost(l) < cost(chosen) {
			chosen = l
		}
	}
	return chosen
}

// First returns the position of the first pattern that matches all of name.
func (l *List) First(name []byte) (position int, found bool) {
	position = l.search(name, none)
	return position, position != none
}

// search returns the position of the first pattern that matches, or limit if none below that does.
func (l *List) search(name []byte, limit int) int {
	first := limit
	if root := l.tries[atStart]; root != nil {
		first = root.search(name, 0, forwards, first)
	}
	if root := l.tries[atEnd]; root != nil {
		first = root.search(name, len(name)-1, backwards, first)
	}
	if root := l.tries[inMiddle]; root != nil {
		for at, c := range name {
			if root.child(c) != nil {
				first = root.search(name, at, forwards, first)
			}
		}
	}
	return first
}
