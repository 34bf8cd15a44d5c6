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
// for each command and key pattern, since that is how grants are given. A different reply or
// a refusal shows the change. This file chooses the reads, and package upstream sends them.

// These bound a line's samples, so that ids which look like words cannot crowd out the rest.
const (
	maxSamples      = 128
	maxPerNamespace = 32 // with the same first segment
	maxSiblings     = 8  // whose patterns differ only in the first segment or the last

	// modestSample is the size of reply past which a smaller one is preferred.
	modestSample = 4 << 10
)

// Sample is a read that has been cached.
type Sample struct {
	Request []byte
	Size    int // of its reply

	key     localcache.Key
	pattern keyPattern
	absent  bool          // the key was, which it may well be in another database too
	until   time.Duration // when the last entry that it stands for will have ended
}

// samples is a mirror's.
type samples struct {
	all     []Sample
	checked time.Duration // when the latest round that found nothing wrong was sent
}

// NeedsSamples reports whether the line has to take samples.
func (m *Mirror) NeedsSamples() bool { return m.lacksPolls() || m.Server.InCluster }

func (m *Mirror) lacksPolls() bool { return m.Grants.Until == 0 || m.ledger.polled == 0 }

// Samples returns the reads to repeat. They change with the next fill.
func (m *Mirror) Samples(now time.Duration) []Sample {
	m.samples.all = slices.DeleteFunc(m.samples.all, func(s Sample) bool { return s.until <= now })
	if !m.lacksPolls() {
		return m.samples.all[:min(len(m.samples.all), 1)] // any key shows CLUSTERDOWN
	}
	return m.samples.all
}

// Sampled records that the samples sent at that moment were right. Zero takes it back.
func (m *Mirror) Sampled(sent time.Duration) { m.samples.checked = sent }

// Offer lets one key of a read that is cached become a sample.
func (m *Mirror) Offer(r *Read, key localcache.Key, size int, life localcache.Life, now time.Duration) {
	if !m.NeedsSamples() {
		return
	}
	spec, args := r.Spec, r.Args
	if r.kind == command.EachKey { // which is cached as GETs
		spec = command.Get
		args = [][]byte{[]byte(spec.Name), key.Name}
	}
	offered := Sample{Size: size, pattern: patternOf(spec.ID, key.Name), absent: life.Absent, until: life.Deadline}
	place := m.samples.placeFor(offered.pattern)
	if place == nil {
		return
	}
	place.until = max(place.until, offered.until)
	if place.Request == nil || m.isBetter(&offered, place, now) {
		offered.Request = resp.AppendCommand(nil, args...)
		offered.key = localcache.Key{Name: bytes.Clone(key.Name), Hash: key.Hash}
		offered.until = place.until
		*place = offered
	}
}

// isBetter prefers the sample in hand, since only an old entry can show a SWAPDB.
func (m *Mirror) isBetter(offered, old *Sample, now time.Duration) bool {
	_, cached := m.part.Has(old.key, nil, now)
	switch {
	case !cached:
		return true
	case offered.absent != old.absent:
		return old.absent
	}
	return old.Size > modestSample && offered.Size < old.Size/2
}

// placeFor returns a pattern's sample, which is empty if it is new, or nil if there is no room.
func (s *samples) placeFor(pattern keyPattern) *Sample {
	inNamespace, siblings := 0, 0
	for i := range s.all {
		other := s.all[i].pattern
		if other == pattern {
			return &s.all[i]
		}
		if other.namespace == pattern.namespace {
			inNamespace++
		}
		if other.parent == pattern.parent {
			siblings++
		}
	}
	if len(s.all) >= maxSamples || inNamespace >= maxPerNamespace || siblings >= maxSiblings {
		return nil
	}
	s.all = append(s.all, Sample{})
	return &s.all[len(s.all)-1]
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
