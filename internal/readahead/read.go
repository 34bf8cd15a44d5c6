package readahead

import (
	"slices"
	"time"

	"github.com/nearside/nearside/localcache"
)

// Longer names and forms are not read ahead, which bounds the learner's memory. Both are in bytes.
const (
	maxName = 256
	maxForm = 128
)

// Space stands for one user and database. What is learnt in one space is never used in another.
type Space uint64

// Key is a key in a space.
type Key struct {
	Space Space
	localcache.Key
}

func (k Key) id() uint64 { return k.Hash ^ uint64(k.Space) }

// Read is a read of one key.
type Read struct {
	Key
	// Form is its command and the arguments after the key, in an encoding that is the caller's.
	Form []byte
}

func (r Read) fits() bool { return len(r.Name) <= maxName && len(r.Form) <= maxForm }

func (r Read) hash() uint64 { return combine(r.id(), hashOf(r.Form)) }

// clone returns a copy with bytes of its own.
func (r Read) clone() Read {
	both := slices.Concat(r.Name, r.Form)
	r.Form = both[len(r.Name):]
	r.Name = both[:len(r.Name)]
	return r
}

func hashOf(text []byte) uint64 { return localcache.NewKey(text).Hash }

// Event is a kind of event that a read may follow.
type Event uint8

// The events.
const (
	Write        Event = iota // a client writes the key
	Invalidation              // anybody else has
	MaxAge                    // the key's entry is about to pass max-age
	RelatedMiss               // a key with the same id has missed
	RepeatedMiss              // a read has missed that this one followed the last time
	CacheLoss                 // the cache has been lost
)

// IsRefill reports whether its reads are of the very key that the event is about.
func (e Event) IsRefill() bool { return e <= MaxAge }

func (e Event) isMiss() bool { return e == RelatedMiss || e == RepeatedMiss }

// Entry is what the cache has of a key when an event comes. The zero Entry is that of a key which is not there.
type Entry struct {
	localcache.Info
	// Tracked says that the key is cached, or is being filled, so that its next change will be announced.
	Tracked bool
	// Form is one that the entry has the reply to, or nil.
	Form []byte
}

// Client is what the learner keeps of one client. The zero Client is ready.
type Client struct {
	// RoundTrip is the number of the client's present round trip. The caller keeps it up to date.
	RoundTrip uint64

	number   uint64        // 0 until it has first been told apart from others
	latest   position      // of its latest miss
	latestAt time.Duration // when that came
}

// trip names one round trip of one client. The zero trip is none.
type trip struct{ client, number uint64 }

// moment is when a client's command came, by each of the measures of how soon another follows it.
type moment struct {
	trip
	misses position // how many all clients had had
	time   time.Duration
}

// isSoonAfter reports whether two commands are close enough to be parts of one piece of work. Time alone
// would not do: under heavy traffic, any of a few thousand keys is soon read by chance.
func (m moment) isSoonAfter(earlier moment) bool {
	const mostSteps = 128
	switch {
	case m.time-earlier.time > briefLife:
		return false
	case m.client == earlier.client:
		return m.number-earlier.number <= mostSteps
	}
	return m.misses-earlier.misses <= mostSteps
}
