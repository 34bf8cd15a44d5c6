package clock

import (
	"testing"
	"time"
)

// host has the three clocks of a machine, which a test moves.
type host struct {
	*testing.T
	clock                   *clock
	awake, continuous, wall time.Duration
	systemCalls             int
	pause                   time.Duration // follows the next reading of the continuous clock
}

func newHost(t *testing.T) *host {
	h := &host{T: t, awake: time.Second, continuous: 100 * time.Hour, wall: 500_000 * time.Hour}
	h.clock = newClock(func() time.Duration { return h.awake }, h.readContinuous)
	h.want(time.Second)
	return h
}

func (h *host) readContinuous() time.Duration {
	reading := h.continuous
	h.systemCalls++
	h.run(h.pause)
	h.pause = 0
	return reading
}

func (h *host) run(d time.Duration) {
	h.awake += d
	h.suspend(d)
}

func (h *host) suspend(d time.Duration) {
	h.continuous += d
	h.wall += d
}

func (h *host) want(want time.Duration) {
	h.Helper()
	got := h.clock.moment(h.awake, h.wall)
	if got != want {
		h.Fatalf("the moment is %v, want %v", got, want)
	}
}

func TestTheFirstMomentAfterAResumeCountsTheSuspension(t *testing.T) {
	h := newHost(t)
	h.suspend(time.Hour)
	h.want(time.Hour + time.Second)
	h.run(time.Second)
	h.suspend(time.Minute)
	h.want(time.Hour + time.Minute + 2*time.Second)
}

func TestShortSuspensionsAddUp(t *testing.T) {
	h := newHost(t)
	h.suspend(tolerance)
	h.want(time.Second)
	h.suspend(tolerance)
	h.want(time.Second + 2*tolerance)
}

func TestSettingTheWallClockMovesNothing(t *testing.T) {
	h := newHost(t)
	h.wall += time.Hour
	h.want(time.Second)
	h.wall -= 2 * time.Hour
	h.want(time.Second)
}

func TestASuspensionCountsThoughTheWallClockIsSetBackFurther(t *testing.T) {
	h := newHost(t)
	h.suspend(time.Minute)
	h.wall -= time.Hour
	h.want(time.Minute + time.Second)
}

func TestTheMomentNeverFalls(t *testing.T) {
	h := newHost(t)
	h.suspend(time.Hour)
	h.want(time.Hour + time.Second)
	h.suspend(-time.Minute) // where the wall clock stands in for the continuous one
	h.want(time.Hour + time.Second)
}

func TestAPauseBetweenTwoReadingsHidesNoSuspension(t *testing.T) {
	h := newHost(t)
	h.suspend(time.Hour)
	h.pause = time.Minute
	h.want(time.Hour + time.Second)
	h.want(time.Hour + time.Minute + time.Second)
}

func TestOnlyAJumpOfTheWallClockCostsASystemCall(t *testing.T) {
	h := newHost(t)
	before := h.systemCalls
	h.suspend(time.Hour)
	for i := range time.Duration(10) {
		h.want(time.Hour + (1+i)*time.Second)
		h.run(time.Second)
	}
	if calls := h.systemCalls - before; calls != 1 {
		t.Errorf("%d system calls", calls)
	}
}

func TestTheSystemsClocksCanBeRead(t *testing.T) {
	if sinceBoot() <= 0 {
		t.Error("the continuous clock cannot be read")
	}
	last := time.Duration(0)
	for range 1000 {
		now := Now()
		if now <= 0 || now < last {
			t.Fatalf("%v follows %v", now, last)
		}
		last = now
	}
}

func BenchmarkNow(b *testing.B) {
	for b.Loop() {
		Now()
	}
}
