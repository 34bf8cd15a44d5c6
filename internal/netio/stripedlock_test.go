package netio

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func newStripedLock(cores int) *stripedLock {
	l := new(stripedLock)
	l.init(cores)
	return l
}

// The race detector checks the order of the plain accesses. Holders yield now and then, so that the others sleep.
func TestAWriterIsAloneAndEverybodyHasTurns(t *testing.T) {
	const turns = 3000
	for _, cores := range []int{1, 2, 4} {
		l := newStripedLock(cores)
		var halves [2]int
		var wg sync.WaitGroup
		yieldSometimes := func(turn int) {
			if turn%16 == 0 {
				runtime.Gosched()
			}
		}
		for range 2 {
			wg.Go(func() {
				for turn := range turns {
					l.Lock()
					halves[0]++
					yieldSometimes(turn)
					halves[1]++
					l.Unlock()
				}
			})
		}
		var torn atomic.Int64
		for range 5 {
			wg.Go(func() {
				preferred := 0
				for turn := range turns {
					held := l.share(&preferred)
					first := halves[0]
					yieldSometimes(turn)
					if halves[1] != first {
						torn.Add(1)
					}
					l.release(held)
				}
			})
		}
		wg.Wait()
		if torn.Load() > 0 || halves != [2]int{2 * turns, 2 * turns} {
			t.Errorf("%d cores: %d reads saw a write under way, and the writes came to %v", cores, torn.Load(), halves)
		}
	}
}

func TestAWriterThatSleepsIsWokenByTheLastReader(t *testing.T) {
	l := newStripedLock(2)
	first := l.share(new(0))
	second := l.share(new(1))
	var locked atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		l.Lock()
		locked.Store(true)
		l.Unlock()
	})
	for _, held := range []*stripe{first, second} {
		for !l.asleep.Load() {
			runtime.Gosched()
		}
		if locked.Load() {
			t.Fatal("the writer has passed a reader")
		}
		l.release(held)
	}
	writer.Wait()
}

func TestReadersThatMeetInAStripeMoveApart(t *testing.T) {
	l := newStripedLock(2)
	var one, other int
	l.share(&one)
	l.release(l.share(&other))
	if one == other {
		t.Errorf("both still prefer stripe %d", one)
	}
}
