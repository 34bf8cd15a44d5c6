package glob

// List finds the first of many patterns that matches a name, without trying them all.
//
// A pattern can match only a name that has each of its literals. So each pattern is filed under
// one literal, which as few others have as can be, and a search tries only the patterns whose
// literals it finds in the name. Those that have no literal are tried for every name.
//
// A List never changes, so it is safe for concurrent use.
type List struct {
	count int
	tries [placeCount]*trie // nil where no pattern is filed
}

// candidate is a pattern in a List.
type candidate struct {
	position int
	pattern  string
	certain  bool // it matches every name that has the literal under which it is filed
}

// NewList returns the list of the patterns, in their order.
func NewList(patterns []string) *List {
	sharers := map[literal]int{}
	for _, pattern := range patterns {
		for _, l := range literalsOf(pattern) {
			sharers[l]++
		}
	}
	list := &List{count: len(patterns)}
	for position, pattern := range patterns {
		l := rarest(literalsOf(pattern), sharers)
		if list.tries[l.place] == nil {
			list.tries[l.place] = new(trie)
		}
		node := list.tries[l.place].add(l.inSearchOrder())
		node.candidates = append(node.candidates, candidate{position, pattern, l.isAllOf(pattern)})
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
	first := l.count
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
	return first, first < l.count
}
