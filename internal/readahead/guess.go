package readahead

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/localcache"
)

// Guess is a read that is expected to follow an event.
type Guess struct {
	// Read has bytes of its own.
	Read
	// Event is what it follows.
	Event Event

	state guessState
	score *score
	// otherScores are the scores of other events that made the same guess while it was only watched.
	otherScores []*score
	// made is when its event came. No trip is saved on a read of that same round trip.
	made moment
	// awaitsChange says that it follows a write of a tracked key, whose invalidation has yet to come.
	awaitsChange bool

	nextOfKey    *Guess
	queue        *guessQueue // nil if there was no room to keep it open
	older, newer *Guess      // in that queue
}

// Due is a guess that is to be fetched.
type Due struct {
	*Guess
	// Replaces is the entry that its key had at the event, or zero.
	Replaces localcache.Info
	// Size is what its reply is expected to have at most, in bytes, or 0 if nothing is known.
	Size int
}

// guessState is how far a guess has got. Any state leads to closed when a client asks for the read,
// when its key changes, or when it has been open for too long.
//
//	watched                                                        its score is not proven, as most are not
//	due ── Next ──▶ watched ── Sent ──▶ fetching ── Answered ──▶ fetched
//
// A guess that Next has returned stays watched if there is no room to send it.
type guessState uint8

const (
	watched  guessState = iota // it is not fetched, and only shows whether its read follows
	due                        // it is to be fetched
	fetching                   // its fill is in flight
	fetched                    // its fill has been answered, so its read should hit
	closed
)

func (g *Guess) wasSent() bool { return g.state == fetching || g.state == fetched }

// countFor has a watched guess count for one more score, if it has room.
func (g *Guess) countFor(s *score) {
	const maxOthers = 3
	if s != g.score && len(g.otherScores) < maxOthers && !slices.Contains(g.otherScores, s) {
		g.otherScores = append(g.otherScores, s)
		s.guesses++
	}
}

// noteFollowed gives the guess's scores their credit.
func (g *Guess) noteFollowed() {
	g.score.noteFollowed()
	for _, s := range g.otherScores {
		s.noteFollowed()
	}
}

const (
	// briefLife is how long a read has to follow a miss, for the two to count as one piece of work.
	briefLife = 2 * time.Second
	// longLife is how long any other guess stays open, and leastLife how long it does if room is short.
	longLife  = 5 * time.Minute
	leastLife = 30 * time.Second

	filterCells = 1 << 16
)

// guesses is the guesses that are open. At most one is for any one read.
type guesses struct {
	byKey map[uint64]*Guess // the first for each key, by Key.id
	brief guessQueue        // those that are watched after a miss
	long  guessQueue
	limit int // for each queue

	// filter counts the fetched guesses by their keys' hashes. It spares nearly every hit the map, and
	// fetchedCount spares it the filter too while there are none.
	filter       *[filterCells]uint16
	fetchedCount int
}

// guessQueue is a list of guesses in the order in which they were made.
type guessQueue struct {
	oldest, newest *Guess
	length         int
}

func (q *guessQueue) push(g *Guess) {
	g.queue = q
	g.older = q.newest
	if q.newest == nil {
		q.oldest = g
	} else {
		q.newest.newer = g
	}
	q.newest = g
	q.length++
}

func (q *guessQueue) remove(g *Guess) {
	if g.older == nil {
		q.oldest = g.newer
	} else {
		g.older.newer = g.newer
	}
	if g.newer == nil {
		q.newest = g.older
	} else {
		g.newer.older = g.older
	}
	g.queue = nil
	g.older = nil
	g.newer = nil
	q.length--
}

// first returns the first open guess for a key, or nil.
func (all *guesses) first(key Key) *Guess { return all.byKey[key.id()] }

// find returns the open guess for a read, or nil.
func (all *guesses) find(read Read) *Guess {
	for g := all.first(read.Key); g != nil; g = g.nextOfKey {
		if bytes.Equal(g.Form, read.Form) {
			return g
		}
	}
	return nil
}

// mayBeFetched reports whether a key with that hash may have a fetched guess.
func (all *guesses) mayBeFetched(hash uint64) bool {
	return all.fetchedCount > 0 && all.filter[hash%filterCells] > 0
}

// open adds a guess, and reports whether there was room. Dropping young guesses to make room would
// count them all as wrong. As it is, those that find room are a fair sample.
func (all *guesses) open(g *Guess) bool {
	all.expire(g.made.time)
	queue := &all.long
	if g.state == watched && g.Event.isMiss() {
		queue = &all.brief
	}
	if queue.length >= all.limit {
		if g.made.time-queue.oldest.made.time < leastLife {
			return false
		}
		all.close(queue.oldest)
	}
	queue.push(g)
	if all.byKey == nil {
		all.byKey = map[uint64]*Guess{}
	}
	g.nextOfKey = all.first(g.Key)
	all.byKey[g.id()] = g
	return true
}

// expire closes a few of the guesses that have been open for too long.
func (all *guesses) expire(now time.Duration) {
	all.expireIn(&all.brief, now-briefLife)
	all.expireIn(&all.long, now-longLife)
}

func (all *guesses) expireIn(queue *guessQueue, madeBefore time.Duration) {
	const mostAtOnce = 256
	for range mostAtOnce {
		if queue.oldest == nil || queue.oldest.made.time >= madeBefore {
			return
		}
		all.close(queue.oldest)
	}
}

func (all *guesses) markFetched(g *Guess) {
	g.state = fetched
	if all.filter == nil {
		all.filter = new([filterCells]uint16)
	}
	all.filter[g.Hash%filterCells]++
	all.fetchedCount++
}

// close takes out a guess that is open.
func (all *guesses) close(g *Guess) {
	if g.state == fetched {
		all.filter[g.Hash%filterCells]--
		all.fetchedCount--
	}
	g.state = closed
	g.queue.remove(g)

	before := all.first(g.Key)
	switch {
	case before != g:
		for before.nextOfKey != g {
			before = before.nextOfKey
		}
		before.nextOfKey = g.nextOfKey
	case g.nextOfKey != nil:
		all.byKey[g.id()] = g.nextOfKey
	default:
		delete(all.byKey, g.id())
	}
}
