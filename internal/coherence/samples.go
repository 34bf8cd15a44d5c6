package coherence

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// Redis sends no invalidation for a SWAPDB, for a change of the ACL, or when its Cluster goes down. If
// it cannot be polled for those, a shared connection repeats some of its cached reads once a second.
// A reply that differs, or a refusal, then shows the change.
//
// A round of such samples has one read for each command and key pattern, since that is how grants are
// given, and a few reads that have just hit. This file chooses them, and package upstream sends them.

const (
	// These bound the patterns that are in every round, so that ids which look like words cannot crowd
	// out the other patterns.
	maxPatterns     = 128
	maxPerNamespace = 32 // with the same first segment
	maxSiblings     = 8  // that differ only in their last segment, or in an id in their first

	// The patterns past those bounds are the overflow, of which each round has a few, in rotation.
	maxOverflow      = 256
	overflowPerRound = 16

	maxCandidates = 8 // of one pattern
	maxRecentHits = 8 // in one round

	// largeSample is the size of reply, in bytes, past which a much smaller one is preferred.
	largeSample = 4 << 10
)

// Sample is a read that has been cached, and can be repeated to check the cache.
type Sample struct {
	Spec    *command.Spec
	Request []byte
	Size    int // of its reply, in bytes

	key  localcache.Key  // with its own copy of the name
	life localcache.Life // of the key's entry, when the sample was made
}

// newSample returns the sample for one key of a read.
func newSample(read *Read, key localcache.Key, size int, life localcache.Life) Sample {
	spec := read.Spec
	args := read.Args
	if read.kind == command.EachKey {
		spec = command.Get // an MGET is cached as GETs
		args = [][]byte{[]byte(spec.Name), key.Name}
	}
	key.Name = bytes.Clone(key.Name)
	return Sample{Spec: spec, Request: resp.AppendCommand(nil, args...), Size: size, key: key, life: life}
}

func (s Sample) isSameRead(other Sample) bool {
	return s.Spec.ID == other.Spec.ID && bytes.Equal(s.Request, other.Request)
}

// isBetterThan reports whether a sample is to be preferred to an older one.
func (s Sample) isBetterThan(older Sample) bool {
	if s.life.Absent != older.life.Absent {
		// An absent key may well be absent from the other database too, and then shows no SWAPDB.
		return older.life.Absent
	}
	return older.Size > largeSample && s.Size < older.Size/2
}

// samples is the reads from which a partition's rounds are chosen.
type samples struct {
	patterns     []patternSamples // those that are in every round
	overflow     []patternSamples
	lastOverflow int      // the index of the one that was last in a round
	recentHits   []Sample // since the latest round

	checked time.Duration // when the latest round that found nothing wrong was sent
}

// forget drops every sample, as the partition is cleared.
func (s *samples) forget() {
	s.patterns = nil
	s.overflow = nil
	s.recentHits = nil
}

// nextRound returns the reads of a new round, and forgets the patterns that have no entries left.
func (s *samples) nextRound(cached *entries, now time.Duration) []Sample {
	hasEnded := func(p patternSamples) bool { return p.until <= now }
	s.patterns = slices.DeleteFunc(s.patterns, hasEnded)
	s.overflow = slices.DeleteFunc(s.overflow, hasEnded)

	var round []Sample
	for i := range s.patterns {
		s.patterns[i].prune(cached, now)
		round = append(round, s.patterns[i].best())
	}
	for range min(len(s.overflow), overflowPerRound) {
		s.lastOverflow = (s.lastOverflow + 1) % len(s.overflow)
		next := &s.overflow[s.lastOverflow]
		next.prune(cached, now)
		round = append(round, next.best())
	}
	for _, hit := range s.recentHits {
		if !slices.ContainsFunc(round, hit.isSameRead) {
			round = append(round, hit)
		}
	}
	s.recentHits = nil
	return round
}

func (s *samples) hasRoomForHit() bool { return len(s.recentHits) < maxRecentHits }

func (s *samples) addHit(hit Sample) {
	if !slices.ContainsFunc(s.recentHits, hit.isSameRead) {
		s.recentHits = append(s.recentHits, hit)
	}
}

// offer makes one key of a read a candidate for its pattern, if there is room. life is that of its entry.
func (s *samples) offer(read *Read, key localcache.Key, size int, life localcache.Life) {
	p := s.findOrAdd(patternOf(read.cachedAs(), key.Name))
	if p == nil {
		return
	}
	p.until = max(p.until, life.Deadline)
	if len(p.candidates) < maxCandidates && !p.hasCandidate(key, life) {
		p.candidates = append(p.candidates, newSample(read, key, size, life))
	}
}

// findOrAdd returns a pattern's samples, to which the caller must add one if they are new. It returns
// nil if there is no room for another pattern.
func (s *samples) findOrAdd(pattern samplePattern) *patternSamples {
	inNamespace := 0
	siblings := 0
	for i := range s.patterns {
		other := s.patterns[i].pattern
		if other == pattern {
			return &s.patterns[i]
		}
		if other.namespace == pattern.namespace {
			inNamespace++
		}
		if other.parent == pattern.parent {
			siblings++
		}
	}
	for i := range s.overflow {
		if s.overflow[i].pattern == pattern {
			return &s.overflow[i]
		}
	}
	switch {
	case len(s.patterns) < maxPatterns && inNamespace < maxPerNamespace && siblings < maxSiblings:
		s.patterns = append(s.patterns, patternSamples{pattern: pattern})
		return &s.patterns[len(s.patterns)-1]
	case len(s.overflow) < maxOverflow:
		s.overflow = append(s.overflow, patternSamples{pattern: pattern})
		return &s.overflow[len(s.overflow)-1]
	}
	return nil
}

// patternSamples is the reads that may stand for one pattern in a round.
type patternSamples struct {
	pattern samplePattern
	// candidates is never empty. It is kept oldest first, since only an entry from before a SWAPDB can show it.
	candidates []Sample
	until      time.Duration // when the last of the pattern's entries will have passed its deadline
}

func (p *patternSamples) hasCandidate(key localcache.Key, life localcache.Life) bool {
	return slices.ContainsFunc(p.candidates, func(s Sample) bool { return s.key.Hash == key.Hash && s.life == life })
}

// prune drops the candidates whose entries have gone or been filled anew. If that would leave none, it
// keeps the newest, which still shows whether the user may read keys of its pattern.
func (p *patternSamples) prune(cached *entries, now time.Duration) {
	newest := p.candidates[len(p.candidates)-1]
	p.candidates = slices.DeleteFunc(p.candidates, func(s Sample) bool {
		life, ok := cached.life(s.key, now)
		return !ok || life.Deadline != s.life.Deadline
	})
	if len(p.candidates) == 0 {
		p.candidates = append(p.candidates, newest)
	}
}

// best returns the oldest candidate, unless a later one is better.
func (p *patternSamples) best() Sample {
	best := p.candidates[0]
	for _, candidate := range p.candidates[1:] {
		if candidate.isBetterThan(best) {
			best = candidate
		}
	}
	return best
}
