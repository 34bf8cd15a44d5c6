package advice

import (
	"math"
	"math/bits"
)

// A plain hit ratio within the sample of keys swings with whether a few hot keys
// are in it. So reads are sorted into groups, by how hot their key is and by
// whether the real cache hit. The random sample tells how large each group is,
// and the sampled keys tell only how each model fares within it.

const (
	heatLevels   = 10
	heatCounters = 1 << 15
)

// heat counts the recent reads of the random sample, by hash.
type heat struct {
	counts [heatCounters]uint16
	hand   int // the counter that was last halved; each read halves the next, so old reads fade
}

// level is 0 for a key not seen lately, and rises by one as its reads double.
func (h *heat) level(hash uint64) int {
	return min(bits.Len16(h.counts[hash%heatCounters]), heatLevels-1)
}

func (h *heat) add(hash uint64) {
	if n := &h.counts[hash%heatCounters]; *n < math.MaxUint16 {
		*n++
	}
	h.hand = (h.hand + 1) % heatCounters
	h.counts[h.hand] /= 2
}

// A group is the reads with one level of heat and one outcome in the real cache. Its figures
// are all scaled up to the whole traffic.
type group struct {
	reads     float64             // its size, by the random sample
	simulated float64             // its reads that the models have played
	missed    [modelCount]float64 // those of them that each model missed
}

func (g *group) add(missed modelSet, weight float64) {
	g.simulated += weight
	for i := range missed.each {
		g.missed[i] += weight
	}
}

// groups are ordered by heat.
type groups [heatLevels]group

func (gs *groups) reads() (n float64) {
	for i := range gs {
		n += gs[i].reads
	}
	return n
}

// misses estimates a model's misses. A group with no sampled key fares like the
// next colder one, or failing that as the caller assumes.
func (gs *groups) misses(model int, assumed float64) (n float64) {
	ratio := assumed
	for i := range gs {
		g := &gs[i]
		if g.simulated > 0 {
			ratio = g.missed[model] / g.simulated
		}
		n += ratio * g.reads
	}
	return n
}

func (gs *groups) scale(factor float64) {
	for i := range gs {
		g := &gs[i]
		g.reads *= factor
		g.simulated *= factor
		for model := range g.missed {
			g.missed[model] *= factor
		}
	}
}

// score turns the misses of the sampled keys into hit ratios for all keys.
type score struct {
	hits, misses groups  // the reads that the real cache hit, and those that it missed
	tooLarge     float64 // reads whose replies exceed max-reply-size

	// The yardstick's misses, and two of the ways in which it loses entries.
	missed, invalidated, expired float64
}

func (s *score) group(hit bool, level int) *group {
	if hit {
		return &s.hits[level]
	}
	return &s.misses[level]
}

func (s *score) reads() float64 { return s.hits.reads() + s.misses.reads() }

// observed is the real cache's hit ratio.
func (s *score) observed() float64 { return share(s.hits.reads(), s.reads()) }

// hitRatio estimates a model's hit ratio. Where it has played no read, it is taken to fare as the real cache did.
func (s *score) hitRatio(model int) float64 {
	hits := s.reads() - s.hits.misses(model, 0) - s.misses.misses(model, 1)
	return share(hits, s.reads())
}

func (s *score) scale(factor float64) {
	s.hits.scale(factor)
	s.misses.scale(factor)
	for _, n := range []*float64{&s.tooLarge, &s.missed, &s.invalidated, &s.expired} {
		*n *= factor
	}
}

// share is part/whole within 0 to 1, and 0 if there is no whole.
func share(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(part/whole, 0), 1)
}
