package glob

import (
	"bytes"
	"strings"
)

// candidate is a pattern in a List.
type candidate struct {
	position int
	// Most patterns have only stars and plain bytes. Those are cut at their stars, and matched a piece at a time.
	isCut      bool
	head, tail string
	middle     [][]byte
	pattern    string
}

func newCandidate(position int, pattern string) candidate {
	c := candidate{position: position, pattern: pattern}
	pieces := strings.Split(pattern, "*")
	if len(pieces) == 1 || strings.ContainsAny(pattern, `?[\`) {
		return c
	}
	c.isCut = true
	c.head = pieces[0]
	c.tail = pieces[len(pieces)-1]
	for _, piece := range pieces[1 : len(pieces)-1] {
		c.middle = append(c.middle, []byte(piece))
	}
	return c
}

func (c *candidate) matches(name []byte) bool {
	if !c.isCut {
		return Match(c.pattern, name)
	}
	start := len(c.head)
	end := len(name) - len(c.tail)
	if start > end || string(name[:start]) != c.head || string(name[end:]) != c.tail {
		return false
	}
	for _, piece := range c.middle {
		skipped := bytes.Index(name[start:end], piece)
		if skipped < 0 {
			return false
		}
		start += skipped + len(piece)
	}
	return true
}
