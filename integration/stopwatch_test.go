package integration

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/relay"
)

// On real servers, trips are counted over a slow network, and each figure is the median of
// a fixed number of tries. So neither a stall nor a piece of luck decides a test.
// proxy/internal/sim counts the same trips exactly.

const (
	// longTrip is far more than a busy machine adds to most requests. It has to stay under
	// the 100 ms for which the proxy holds a reply, or such a wait would count as no trip.
	longTrip = 70 * time.Millisecond
	// tries leaves room beside the median for two that meet a stall.
	tries = 5
	// voidingStall is nearly a trip, which the clock would then count.
	voidingStall = longTrip * 3 / 4
	// maxVoided bounds how long a count takes on a machine that always stalls.
	maxVoided = 10
)

// setUpFar is setUpDistant for a test that counts trips.
func setUpFar(t *testing.T, settings ...string) *distant {
	t.Helper()
	t.Parallel()
	return startDistant(t, longTrip, settings...)
}

// stopwatch counts the trips of one wait, on a network whose trips are a longTrip.
type stopwatch struct {
	network *relay.Relay
	start   time.Time
	chain   int // the relay's count at the start
}

func (d *distant) startWatch() stopwatch {
	return stopwatch{network: d.network, start: time.Now(), chain: d.network.Trips()}
}

// trips returns the trips since the start. A trip that was waited for has both taken its
// time and lengthened the relay's chain, so neither measure can be too low. The time is too
// high after a stall, and the chain after a heartbeat, so the lower of the two counts.
func (w stopwatch) trips() int {
	// What a request waits for may have been sent a moment before the request itself.
	const headStart = longTrip / 10
	byTime := int((time.Since(w.start) + headStart) / longTrip)
	byChain := w.network.Trips() - w.chain
	return min(byTime, byChain)
}

// trips plays a script, and returns how many trips it waited for. Each reply's wait is
// counted alone, or the small delays of a long script would add up to a trip.
func (d *distant) trips(s *stage, script string) int {
	s.t.Helper()
	total := 0
	watch := d.startWatch()
	for step := range strings.SplitSeq(script, " | ") {
		s.play(step)
		if endsWait(step) {
			total += watch.trips()
			watch = d.startWatch()
		}
	}
	return total
}

// endsWait reports whether a step ends with a reply to a client. Any other leaves part
// of a trip under way, and is timed with the step behind it.
func endsWait(step string) bool {
	switch {
	case strings.HasPrefix(step, "out: "), step == "blocked":
		return false
	case strings.HasSuffix(step, "connect"), strings.HasSuffix(step, " &"):
		return false
	}
	return true
}

// medianTrips returns the trips that a script usually waits for. What is played before
// each try is not counted.
func (d *distant) medianTrips(s *stage, before, script string) int {
	s.t.Helper()
	return steadyMedian(func() int {
		s.play(before)
		return d.trips(s, script)
	})
}

// steadyMedian returns the median of a count's tries. One more goes ahead of them, for the
// dials and probes that promise 8 excepts.
//
// Stalls come in bursts that can cover most tries. So a try that met one is void, whatever
// it counted, up to a number after which every try stands.
func steadyMedian(count func() int) int {
	count()
	voided := 0
	return medianOf(tries, func() int {
		for {
			var n int
			stall := longestStall(func() { n = count() })
			if stall < voidingStall || voided == maxVoided {
				return n
			}
			voided++
		}
	})
}

// longestStall does some work, and returns the longest time for which a goroutine beside it
// could not run.
func longestStall(work func()) time.Duration {
	const period = 5 * time.Millisecond
	var isDone atomic.Bool
	defer isDone.Store(true) // for work that fails its test
	result := make(chan time.Duration, 1)
	last := time.Now()
	go func() {
		var longest time.Duration
		for !isDone.Load() {
			time.Sleep(period)
			longest = max(longest, time.Since(last)-period)
			last = time.Now()
		}
		result <- longest
	}()
	work()
	isDone.Store(true)
	return <-result
}

// medianOf takes a count n times, whatever comes of it, and returns the median.
func medianOf(n int, count func() int) int {
	counts := make([]int, n)
	for i := range counts {
		counts[i] = count()
	}
	return median(counts)
}

func median(counts []int) int { return slices.Sorted(slices.Values(counts))[len(counts)/2] }

// medianCommands returns how many commands Redis usually runs during some work. The work
// has to be brief, so that most tries fall between the proxy's heartbeats.
func medianCommands(outsider *conn, work func()) int {
	const briefTries = 41
	return medianOf(briefTries, func() int { return commandsRun(outsider, work) })
}

// sideBySide returns a function like t.Run, whose subtests all run at once, and one that
// waits for them. They do little but wait, so they need not take turns under -parallel.
func sideBySide(t *testing.T) (run func(name string, test func(*testing.T)), wait func()) {
	var running sync.WaitGroup
	run = func(name string, test func(*testing.T)) {
		running.Go(func() { t.Run(name, test) })
	}
	return run, running.Wait
}
