package policy

import (
	"math"
	"math/bits"
	"time"
)

// allkeys-adaptive evicts the entry that promises the fewest hits for the time
// that it would go on taking up room. It sorts entries by their class, which is
// in the stamp, and by their idle time, and learns from the traffic how soon the
// next read comes for each sort. Where recency predicts reads it acts like LRU,
// where frequency does like LFU, and in a loop it keeps the keys whose turn is
// nearest. The idea of ranking by hit density is from LHD (Beckmann, Chen and
// Cidon, 2018).

// Idle times fall into ages: one for each of the first four ticks, and then two
// for each doubling, up to a lap of the clock.
const ageCount = 48

func (s Stamp) age(now time.Duration) int {
	ticks := uint32(min(s.Idle(now)/lruTick, lruMask))
	shift := max(bits.Len32(ticks)-2, 0)
	return 2*shift + int(ticks>>shift)
}

// ageLength is in ticks.
func ageLength(age int) float32 { return float32(int(1) << max(age/2-1, 0)) }

// Tally counts how idle spells have ended. The zero value is ready. It is not
// safe for concurrent use, which a [SharedTally] is.
type Tally struct {
	// A float stops rising where an integer would wrap.
	hits, losses [classCount][ageCount]float32
}

// Hit counts an access to an entry. It takes the stamp from before the access.
func (t *Tally) Hit(s Stamp, now time.Duration) { t.hits[s.class()][s.age(now)]++ }

// Loss counts an entry that is removed, for whatever reason.
func (t *Tally) Loss(s Stamp, now time.Duration) { t.losses[s.class()][s.age(now)]++ }

const (
	// A forecast is revised each time that half the entries have been evicted,
	// within these bounds, in evictions.
	leastPeriod, longestPeriod = 128, 1024

	// Counts fade over this many turnovers of the cache, or this many evictions
	// if that is more.
	memoryTurnovers, leastMemory = 8, 16384

	faded = 1e-3 // a count below this is dropped, before it gets denormal and slow
)

// Forecast is what allkeys-adaptive has learnt. Its size is fixed, and it holds
// nothing about any one key. The zero value is ready. It is not safe for
// concurrent use.
//
// Before each eviction, ask [Forecast.Due]. If so, bring Seen up to date and call
// [Forecast.Revise].
type Forecast struct {
	Seen Tally

	worth [classCount][ageCount]float32 // in hits for each tick
	wait  int64                         // evictions until the next revision
}

// Due counts an eviction, and reports whether to revise the forecast first.
func (f *Forecast) Due() bool {
	f.wait--
	return f.wait < 0
}

// Revise draws its conclusions from Seen, and lets Seen fade. It takes the
// number of entries in the cache.
func (f *Forecast) Revise(entries int64) {
	f.wait = min(max(entries/2, leastPeriod), longestPeriod)
	kept := 1 - float32(f.wait)/float32(max(memoryTurnovers*entries, leastMemory))
	for class := range classCount {
		hits, losses := &f.Seen.hits[class], &f.Seen.losses[class]
		f.worth[class] = worthByAge(hits, losses, assumedChance(class))
		fade(hits, kept)
		fade(losses, kept)
	}
}

func fade(counts *[ageCount]float32, kept float32) {
	for age, n := range counts {
		if n < faded {
			n = 0
		}
		counts[age] = n * kept
	}
}

// assumedChance is the chance of a hit in one imagined spell with which each age
// starts. Ages grow longer, so with nothing else to go by the longest idle entry
// of a class is worth least. An entry that was never used has to be much newer
// than the others to stay.
func assumedChance(class int) float32 {
	if class == 0 {
		return 0.01
	}
	return 0.3
}

// worthByAge returns, for an entry of each age, the best rate of hits that any
// length of waiting for it can be expected to give.
func worthByAge(hits, losses *[ageCount]float32, assumed float32) (worth [ageCount]float32) {
	// The chance of a hit at an age is among the spells that got that far. A loss
	// says only that there was no hit until then, so evicting early does not make
	// later hits look rarer than they are.
	var chance, stay [ageCount]float32
	var reached float32
	for age := ageCount - 1; age >= 0; age-- {
		reached += hits[age] + losses[age]
		chance[age] = (hits[age] + assumed) / (reached - losses[age]/2 + 1)
		stay[age] = ageLength(age) * (1 - chance[age]/2)
	}
	for age := range ageCount {
		var gain, ticks float32
		for until, waiting := age, float32(1); until < ageCount && waiting > faded; until++ {
			gain += waiting * chance[until]
			ticks += waiting * stay[until]
			waiting *= 1 - chance[until]
			if gain > worth[age]*ticks {
				worth[age] = gain / ticks
			}
		}
	}
	return worth
}

// score is higher for less worth, and among equals for a longer idle time. The
// bits of positive floats are in the order of their values.
func (f *Forecast) score(s Stamp, now time.Duration) int64 {
	worth := math.Float32bits(f.worth[s.class()][s.age(now)])
	return int64(s.Idle(now)/lruTick) - int64(worth)<<32
}
