package readahead

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/keypattern"
	"github.com/nearside/nearside/localcache"
)

// This file learns which reads follow a miss with the same id in their keys:
//
//	post:37, then post_meta:37   a candidate: post:A is followed by post_meta:A
//	post:52, then post_meta:52   it holds for another id too, and becomes a relation of post:*
//	post:19                      post_meta:19 is guessed
//
// It does not ask which client sent them, since a pool spreads one piece of work over its connections.

const (
	maxRelations  = 32 // of one pattern
	maxRecentIDs  = 512
	maxCandidates = 2048
)

// relation says how to make a read from the ids of a key that has missed.
type relation struct {
	hash  uint64
	text  []byte // the name of the read's key, without the ids that it shares
	gaps  []gap  // where those go, from left to right
	form  []byte
	score *score
}

// gap is the place of one shared id.
type gap struct {
	offset int // in the relation's text
	id     int // its index among those of the key that has missed
}

// appendName appends the name of the key that is related to one with these ids.
func (r *relation) appendName(dst, missed []byte, ids []keypattern.Range) []byte {
	done := 0
	for _, s := range r.gaps {
		dst = append(dst, r.text[done:s.offset]...)
		dst = append(dst, missed[ids[s.id].Start:ids[s.id].End]...)
		done = s.offset
	}
	return append(dst, r.text[done:]...)
}

// miss is what is kept of a key that has just missed. The zero miss is none.
type miss struct {
	pattern *pattern
	ids     [keypattern.MaxIDs]uint64 // their hashes, and zero after the last
	at      moment
}

// missesOfID is the first and the latest miss, of a run of them that share an id.
type missesOfID struct{ first, latest miss }

// relations is what it takes to find new relations.
type relations struct {
	byID table[missesOfID]
	// candidates has the relations that have been seen once, each with a hash of the ids that it was seen for.
	candidates recent[uint64]
	draft      relation // scratch
}

func newRelations() relations {
	return relations{byID: table[missesOfID]{size: maxRecentIDs}, candidates: recent[uint64]{limit: maxCandidates}}
}

// learnRelations looks for earlier misses that a read which has missed shares an id with.
func (l *Learner) learnRelations(read Read, parsed *keypattern.Parsed, p *pattern, at moment) {
	this := miss{pattern: p, at: at}
	for i, id := range parsed.IDs() {
		this.ids[i] = combine(uint64(read.Space), hashOf(read.Name[id.Start:id.End]))
	}
	for _, id := range this.ids[:len(parsed.IDs())] {
		earlier := l.relations.byID.take(id)
		if earlier.first.pattern == nil || !at.isSoonAfter(earlier.first.at) {
			*earlier = missesOfID{first: this}
			continue
		}
		l.relate(&earlier.first, &this, read, parsed)
		l.relate(&earlier.latest, &this, read, parsed)
		earlier.latest = this
	}
}

// relate notes that a read, whose miss is this, has followed an earlier miss.
func (l *Learner) relate(earlier, this *miss, read Read, parsed *keypattern.Parsed) {
	if earlier.pattern == nil || earlier.at.trip == this.at.trip {
		return
	}
	draft := &l.relations.draft
	draft.text = draft.text[:0]
	draft.gaps = draft.gaps[:0]
	draft.hash = combine(earlier.pattern.hash, hashOf(read.Form))
	var sharedIDs uint64
	done := 0
	for i, id := range parsed.IDs() {
		shared := slices.Index(earlier.ids[:], this.ids[i])
		if shared < 0 {
			continue
		}
		draft.text = append(draft.text, read.Name[done:id.Start]...)
		draft.gaps = append(draft.gaps, gap{offset: len(draft.text), id: shared})
		draft.hash = combine(draft.hash, uint64(len(draft.text)*keypattern.MaxIDs+shared))
		sharedIDs = combine(sharedIDs, this.ids[i])
		done = id.End
	}
	draft.text = append(draft.text, read.Name[done:]...)
	draft.hash = combine(draft.hash, hashOf(draft.text))

	if slices.ContainsFunc(earlier.pattern.related, func(r relation) bool { return r.hash == draft.hash }) {
		return
	}
	// An id that all keys have, such as a version, never differs between two sightings.
	firstSeenFor := l.relations.candidates.get(draft.hash)
	if firstSeenFor == 0 || firstSeenFor == sharedIDs {
		l.relations.candidates.put(draft.hash, sharedIDs)
		return
	}
	earlier.pattern.addRelation(relation{
		hash:  draft.hash,
		text:  bytes.Clone(draft.text),
		gaps:  slices.Clone(draft.gaps),
		form:  bytes.Clone(read.Form),
		score: &score{guesses: 1, followed: 1, faded: this.at.time}, // this sighting, which the first has foretold
	})
}

// addRelation adds a relation, if there is room or one that has failed can make way.
func (p *pattern) addRelation(added relation) {
	if len(p.related) < maxRelations {
		p.related = append(p.related, added)
		return
	}
	hasFailed := func(r relation) bool { return r.score.guesses >= fadeFrom && !r.score.isProven() }
	if i := slices.IndexFunc(p.related, hasFailed); i >= 0 {
		p.related[i] = added
	}
}

// guessRelated guesses the reads that are related to a key which has missed.
func (l *Learner) guessRelated(missed Key, parsed *keypattern.Parsed, p *pattern, at moment) {
	for i := range p.related {
		r := &p.related[i]
		worthGuess := r.score.noteEvent(at.time)
		if !worthGuess || !r.suits(parsed) {
			continue
		}
		l.name = r.appendName(l.name[:0], missed.Name, parsed.IDs())
		read := Read{Key: Key{Space: missed.Space, Key: localcache.NewKey(l.name)}, Form: r.form}
		if read.fits() && l.cache.Lacks(read) {
			state := l.stateOfGuess(r.score)
			l.guess(Guess{Read: read, Event: RelatedMiss, state: state, score: r.score, made: at}, localcache.Info{})
		}
	}
}

// suits reports whether a key has all the ids that the relation takes. Only one whose pattern has
// the same hash as another's can lack any.
func (r *relation) suits(parsed *keypattern.Parsed) bool {
	return !slices.ContainsFunc(r.gaps, func(s gap) bool { return s.id >= len(parsed.IDs()) })
}
