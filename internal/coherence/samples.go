package coherence

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// Redis announces neither SWAPDB, nor a change of the ACL, nor that its Cluster is down. If
// it cannot be asked about those, a line repeats some of its cached reads once a second: one
// for each command and key pattern, since that is how grants are given, and a few that have
// just hit. A different reply or a refusal shows the change. This file chooses the reads, and
// package upstream sends them.

const (
	// These bound the patterns that are in every round, so that ids which look like words cannot crowd out the rest.
	maxPatterns     = 128
	maxPerNamespace = 32 // with the same first segment
	maxSiblings     = 8  // that differ only in the first segment or the last

	// The patterns past those bounds take turns.
	maxOverflow      = 256
	overflowPerRound = 16

	maxCandidates = 8 // of one pattern
	maxRecentHits = 8 // in one round

	// modestSample is the size of reply past which a smaller one is preferred.
	modestSample = 4 << 10
)

// Sample is a read that has been cached.
type Sample struct {
	Request []byte
	Size    int // of its reply

	key  localcache.Key
	life localcache.Life // of its entry at the time
}

// patternSamples is the reads that may stand for a pattern. They are kept oldest first, since
// only an entry from before a SWAPDB can show it.
type patternSamples struct {
	pattern    keyPattern
	candidates []Sample      // never empty
	until      time.Duration // when the pattern's last entry will have ended
}

// samples is a mirror's.
type samples struct {
	patterns []patternSamples
	overflow []patternSamples
	turn     int           // of the overflow
	hits     []Sample      // since the latest round
	checked  time.Duration // when the latest round that found nothing wrong was sent
}

func (s *samples) forget() {
	s.patterns = nil
	s.overflow = nil
	s.hits = nil
}

// NeedsSamples reports whether the line has to take samples.
func (m *Partition) NeedsSamples() bool { return m.lacksPolls() || m.Server.InCluster }

func (m *Partition) lacksPolls() bool { return !m.Grants.Polled() || m.ledger.polled == 0 }

// NextSamples returns the reads of a new round.
func (m *Partition) NextSamples(now time.Duration) (round []Sample) {
	s := &m.samples
	ended := func(p patternSamples) bool { return p.until <= now }
	s.patterns = slices.DeleteFunc(s.patterns, ended)
	s.overflow = slices.DeleteFunc(s.overflow, ended)
	for i := range s.patterns {
		round = append(round, m.choose(&s.patterns[i], now))
	}
	for range min(len(s.overflow), overflowPerRound) {
		s.turn = (s.turn + 1) % len(s.overflow)
		round = append(round, m.choose(&s.overflow[s.turn], now))
	}
	for _, hit := range s.hits {
		if !slices.ContainsFunc(round, hit.equals) {
			round = append(round, hit)
		}
	}
	s.hits = nil
	if !m.lacksPolls() && len(round) > 1 { // any key shows CLUSTERDOWN
		return []Sample{slices.MinFunc(round, func(a, b Sample) int { return a.Size - b.Size })}
	}
	return round
}

func (s *Sample) equals(other Sample) bool { return bytes.Equal(s.Request, other.Request) }

// choose drops a pattern's candidates whose entries have changed, and returns the best of the
// rest. If none is left, the last still shows whether the user may read its like.
func (m *Partition) choose(p *patternSamples, now time.Duration) Sample {
	best := p.candidates[len(p.candidates)-1]
	p.candidates = slices.DeleteFunc(p.candidates, func(s Sample) bool {
		life, cached := m.part.Has(s.key, nil, now)
		return !cached || life.Deadline != s.life.Deadline
	})
	if len(p.candidates) == 0 {
		p.candidates = append(p.candidates, best)
	}
	best = p.candidates[0]
	for _, s := range p.candidates[1:] {
		if s.isBetterThan(&best) {
			best = s
		}
	}
	return best
}

func (s *Sample) isBetterThan(other *Sample) bool {
	if s.life.Absent != other.life.Absent {
		return other.life.Absent // which it may well be in another database too
	}
	return other.Size > modestSample && s.Size < other.Size/2
}

// Sampled records that the samples sent at that moment were right. Zero takes it back.
func (m *Partition) Sampled(sent time.Duration) { m.samples.checked = sent }

// SampleHit has a read that has just hit repeated in the next round, if there is room.
func (m *Partition) SampleHit(r *Read, size int, now time.Duration) {
	if !m.lacksPolls() || len(m.samples.hits) == maxRecentHits {
		return
	}
	key := r.Keys[0]
	life, _ := m.part.Has(key, nil, now)
	hit := newSample(r, key, size, life)
	if !slices.ContainsFunc(m.samples.hits, hit.equals) {
		m.samples.hits = append(m.samples.hits, hit)
	}
	m.offer(r, key, size, now)
}

// offer lets one key of a read that is cached become a candidate for its pattern.
func (m *Partition) offer(r *Read, key localcache.Key, size int, now time.Duration) {
	if !m.NeedsSamples() {
		return
	}
	life, cached := m.part.Has(key, nil, now)
	if !cached {
		return
	}
	p := m.samples.placeFor(patternOf(r.variant[0], key.Name))
	if p == nil {
		return
	}
	p.until = max(p.until, life.Deadline)
	known := slices.ContainsFunc(p.candidates, func(s Sample) bool { return s.key.Hash == key.Hash && s.life == life })
	if !known && len(p.candidates) < maxCandidates {
		p.candidates = append(p.candidates, newSample(r, key, size, life))
	}
}

func newSample(r *Read, key localcache.Key, size int, life localcache.Life) Sample {
	args := r.Args
	if r.kind == command.EachKey { // which is cached as GETs
		args = [][]byte{[]byte(command.Get.Name), key.Name}
	}
	key.Name = bytes.Clone(key.Name)
	return Sample{Request: resp.AppendCommand(nil, args...), Size: size, key: key, life: life}
}

// placeFor returns a pattern's samples, which are empty if it is new, or nil if there is no room.
func (s *samples) placeFor(pattern keyPattern) *patternSamples {
	inNamespace, siblings := 0, 0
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

// keyPattern is hashes of a command with parts of a key's name, such as tenant7:post:42:title.
type keyPattern struct {
	namespace uint64 // tenant7, as it stands
	parent    uint64 // *:post:*
	whole     uint64 // *:post:*:title
}

// patternOf takes a segment for an id if it has a digit, or is long.
func patternOf(commandID uint8, name []byte) keyPattern {
	const longestWord = 16
	p := keyPattern{whole: uint64(commandID)}
	for segment := range bytes.FieldsFuncSeq(name, isSeparator) {
		hash := localcache.NewKey(segment).Hash
		if p.namespace == 0 {
			p.namespace = hash + uint64(commandID)
		}
		if len(segment) > longestWord || bytes.ContainsAny(segment, "0123456789") {
			hash = 1
		}
		p.parent = p.whole
		p.whole = p.whole*31 + hash
	}
	return p
}

func isSeparator(r rune) bool { return r == ':' || r == '/' || r == '.' || r == '|' }
