package advice

import "time"

const (
	countedPerSecond = 16_000 // reads that the random sample aims for
	maxStride        = 256

	// The length is reviewed after this long, or sooner once this many have been taken.
	strideReview   = 100 * time.Millisecond
	strideReviewAt = 2048
)

// stride thins a random sample as traffic grows, by taking one event in length. Light
// traffic is counted exactly.
type stride struct {
	length uint64        // a power of two
	taken  uint64        // events since the last review
	since  time.Duration // the moment of that review
}

// take counts a sampled event, and returns how many events it stands for.
func (s *stride) take() (weight uint64) {
	s.taken++
	return s.length
}

// aim sets the length at which no more than perSecond events are taken, if a review is due.
func (s *stride) aim(perSecond uint64, now time.Duration) {
	elapsed := now - s.since
	if elapsed < strideReview && s.taken < strideReviewAt {
		return
	}
	rate := float64(s.taken*s.length) / elapsed.Seconds()
	*s = stride{length: 1, since: now}
	for s.length < maxStride && rate > float64(s.length*perSecond) {
		s.length *= 2
	}
}
