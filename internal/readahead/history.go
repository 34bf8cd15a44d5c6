package readahead

import (
	"math/bits"
	"time"

	"github.com/nearside/nearside/localcache"
)

// Where ids are hashes, no key can be made from another. So this file remembers each client's misses in
// their order. When one of them misses again, those that followed it the last time are guessed.
//
// Nothing marks where one page ends and the next begins on a connection that stays open. So the
// guesses are scored by their distance from the miss: the 1st, the 2nd, the 3rd and 4th, the 5th to
// 8th, and so on. Each pattern is then read ahead for as far as its pages usually go.

const (
	// maxGap is the longest pause between two misses of which one follows the other.
	maxGap = 500 * time.Millisecond
	// maxDistance is how many reads after a miss are guessed.
	maxDistance = 128
)

// position counts the misses that have been recorded. The first is 1, and 0 is none.
type position uint64

// history is the latest misses of all clients.
type history struct {
	records  []record // a ring, once it has grown to its capacity
	capacity int
	newest   position
	latestOf table[position] // by Read.hash
}

// record is one miss.
type record struct {
	read Read     // its bytes are used again for the record that takes its place
	next position // of the same client's next miss
}

func newHistory(capacity int) history {
	return history{capacity: capacity, latestOf: table[position]{size: 2 * capacity}}
}

// at returns the record at a position, or nil if it has been forgotten.
func (h *history) at(p position) *record {
	if p == 0 || h.newest-p >= position(h.capacity) {
		return nil
	}
	return &h.records[(p-1)%position(h.capacity)]
}

// has reports whether a read has lately missed.
func (h *history) has(read Read) bool { return h.latestOf.get(read.hash()) != 0 }

// add records a client's miss, and returns where the same read missed before.
func (h *history) add(client *Client, read Read, now time.Duration) (earlier position) {
	h.newest++
	if len(h.records) < h.capacity {
		h.records = append(h.records, record{})
	}
	added := h.at(h.newest)
	added.next = 0
	added.read.Space = read.Space
	added.read.Hash = read.Hash
	added.read.Name = append(added.read.Name[:0], read.Name...)
	added.read.Form = append(added.read.Form[:0], read.Form...)

	before := h.at(client.latest)
	if before != nil && before.read.Space == read.Space && now-client.latestAt <= maxGap {
		before.next = h.newest
	}
	client.latest = h.newest
	client.latestAt = now

	latest := h.latestOf.take(read.hash())
	earlier = *latest
	*latest = h.newest
	return earlier
}

// guessRepeated guesses the reads that followed an earlier miss, now that its read has missed again.
func (l *Learner) guessRepeated(earlier position, p *pattern, at moment) {
	missed := l.history.at(earlier)
	if missed == nil {
		return
	}
	var s *score
	var state guessState // of a whole band, whose own guesses must not count against it yet
	follower := l.history.at(missed.next)
	for distance := uint(0); follower != nil && distance < maxDistance; distance++ {
		startsBand := distance&(distance-1) == 0
		if startsBand {
			if s != nil && s.isHopeless() {
				return // what is further away can only be worse
			}
			band := uint64(bits.Len(distance))
			s = l.scoreOf(combine(combine(p.hash, uint64(RepeatedMiss)), band), 0, at.time)
			worthGuess := s.noteEvent(at.time)
			if !worthGuess {
				return
			}
			state = l.stateOfGuess(s)
		}
		if l.cache.Lacks(follower.read) {
			draft := Guess{Read: follower.read, Event: RepeatedMiss, state: state, score: s, made: at}
			l.guess(draft, localcache.Info{})
		}
		follower = l.history.at(follower.next)
	}
}
