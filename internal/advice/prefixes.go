package advice

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

const (
	maxPrefixes   = 128
	maxPrefixSize = 64   // bytes
	shownPrefixes = 20   // the rest are reported as otherPrefixes
	pruneAfter    = 1024 // lookups that found no room

	// Neither ends in a colon, so neither can be a real prefix.
	noPrefix      = "(no prefix)"
	otherPrefixes = "(other)"
)

// Prefix estimates the recent traffic of the keys that are alike up to their
// first colon.
type Prefix struct {
	Prefix                                 string
	Reads, Hits, Invalidations, BytesSaved uint64
	ShadowHits                             uint64 // which are not among Hits, and save no bytes
}

func (p *Prefix) absorb(q Prefix) {
	p.Reads += q.Reads
	p.Hits += q.Hits
	p.ShadowHits += q.ShadowHits
	p.Invalidations += q.Invalidations
	p.BytesSaved += q.BytesSaved
}

func (p *Prefix) isEmpty() bool { return p.Reads+p.Invalidations == 0 }

func (p *Prefix) halve(times int) {
	p.Reads >>= times
	p.Hits >>= times
	p.ShadowHits >>= times
	p.Invalidations >>= times
	p.BytesSaved >>= times
}

// prefixes counts by prefix. While it is full, new prefixes count as other, and
// now and then the least read half make way for them.
type prefixes struct {
	rows       map[string]*Prefix
	other      Prefix
	turnedAway int // lookups that have found no room since the last pruning
}

var noPrefixName = []byte(noPrefix) // made once, so that a hit allocates nothing

// prefixOf returns a key up to and with its first colon, or noPrefix.
func prefixOf(key []byte) []byte {
	if end := bytes.IndexByte(key[:min(len(key), maxPrefixSize)], ':'); end >= 0 {
		return key[:end+1]
	}
	return noPrefixName
}

// rowFor returns the row in which to count a key, and adds one if there is room.
func (p *prefixes) rowFor(key []byte) *Prefix {
	name := prefixOf(key)
	if row := p.rows[string(name)]; row != nil {
		return row
	}
	if len(p.rows) == maxPrefixes {
		p.turnedAway++
		if p.turnedAway < pruneAfter {
			return &p.other
		}
		p.prune()
	}
	if p.rows == nil {
		p.rows = make(map[string]*Prefix)
	}
	row := &Prefix{Prefix: string(name)}
	p.rows[row.Prefix] = row
	return row
}

func (p *prefixes) count(r *Read, weight uint64) {
	row := p.rowFor(r.Key)
	row.Reads += weight
	if r.shadow {
		row.ShadowHits += weight
	} else if r.Hit {
		row.Hits += weight
		row.BytesSaved += weight * uint64(r.Size)
	}
}

// prune moves the least read half of the rows into other.
func (p *prefixes) prune() {
	p.turnedAway = 0
	for _, row := range p.ranked()[maxPrefixes/2:] {
		p.other.absorb(row)
		delete(p.rows, row.Prefix)
	}
}

func (p *prefixes) ranked() []Prefix {
	rows := make([]Prefix, 0, len(p.rows)+1)
	for _, row := range p.rows {
		rows = append(rows, *row)
	}
	slices.SortFunc(rows, func(a, b Prefix) int {
		return cmp.Or(cmp.Compare(b.Reads, a.Reads), strings.Compare(a.Prefix, b.Prefix))
	})
	return rows
}

func (p *prefixes) halve(times int) {
	p.other.halve(times)
	for name, row := range p.rows {
		row.halve(times)
		if row.isEmpty() {
			delete(p.rows, name)
		}
	}
}

// list returns the most read prefixes, and then the rest as one.
func (p *prefixes) list() []Prefix {
	rows := p.ranked()
	other := p.other
	shown := min(len(rows), shownPrefixes)
	for _, row := range rows[shown:] {
		other.absorb(row)
	}
	rows = rows[:shown]
	if !other.isEmpty() {
		other.Prefix = otherPrefixes
		rows = append(rows, other)
	}
	return rows
}
