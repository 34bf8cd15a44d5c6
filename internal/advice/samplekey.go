package advice

import (
	"math/bits"
	"time"

	"github.com/nearside/nearside/policy"
)

// keyID is the index of a key within a sample. It is used again once the key has gone.
type keyID uint16

// A moment is a time in milliseconds that wraps after 49 days. It takes half the
// room of a Duration.
type moment uint32

// longestLife keeps all of a key's deadlines within one lap of the earliest.
const longestLife = 40 * 24 * time.Hour

func momentOf(t time.Duration) moment { return moment(t / time.Millisecond) }

// from returns the moment as a time, given a whole millisecond that is no later.
func (m moment) from(earliest time.Duration) time.Duration {
	return earliest + time.Duration(m-momentOf(earliest))*time.Millisecond
}

// A key is shared by the models that have it, so a hit in all costs one lookup.
// What a policy looks at comes first, to lie in one cache line.
type key struct {
	held      modelSet                 // the models that have it
	expiry    time.Duration            // 0 if it has no TTL
	stamp     policy.Stamp             // the time of the last read, which is all that most policies record
	stamps    [stampCount]policy.Stamp // the records of the other models, by model.stamp
	hash      uint64
	cost      int64              // in bytes, as the cache would charge
	places    [modelCount]keyID  // its index in each model's members
	deadlines [modelCount]moment // when each model drops it, which depends on when it took it in
}

// modelNumber returns the index of the model for a policy and for one of the sizes.
func modelNumber(name policy.Name, size int) int { return int(name)*sizeCount + size }

// modelSet has one bit for each model.
type modelSet uint64

const allModels modelSet = 1<<modelCount - 1

func (s modelSet) has(model int) bool { return s&(1<<model) != 0 }

// each yields the numbers of the models in the set.
func (s modelSet) each(yield func(int) bool) {
	for s != 0 {
		if !yield(bits.TrailingZeros64(uint64(s))) {
			return
		}
		s &= s - 1 // clears the lowest bit
	}
}
