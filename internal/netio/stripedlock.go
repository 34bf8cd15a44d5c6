package netio

import "sync/atomic"

// cacheLinePair is the bytes that a processor loads together, and so what keeps two cores' writes apart.
const cacheLinePair = 128

// stripedLock is a lock with an exclusive and a shared side, like sync.RWMutex. But readers on different
// cores write to no common memory, and neither side sleeps through a short wait.
//
// A reader adds itself to a stripe and then looks at wanted. A writer sets wanted and then looks at every
// stripe. Go's atomics are sequentially consistent, so at least one of the two sees the other: the reader
// steps back, or the writer waits for it.
type stripedLock struct {
	// These do not change.
	stripes     []stripe
	stripeEmpty chan struct{} // wakes a writer that sleeps; a stray signal only makes it look again
	_           [cacheLinePair]byte

	writer spinMutex   // is held for as long as wanted is set
	wanted atomic.Bool // a writer has the lock, or waits for the readers to leave
	asleep atomic.Bool // that writer has stopped spinning
	_      [cacheLinePair]byte
}

// stripe counts some of the readers.
type stripe struct {
	readers atomic.Int32
	_       [cacheLinePair - 4]byte
}

// init must be called before any other method.
func (l *stripedLock) init(cores int) {
	l.writer.maySpin = cores > 1
	l.stripes = make([]stripe, cores)
	l.stripeEmpty = make(chan struct{}, 1)
}

// Lock takes the exclusive side.
func (l *stripedLock) Lock() {
	l.writer.Lock()
	l.wanted.Store(true)
	for i := range l.stripes {
		if s := &l.stripes[i]; !s.isEmpty() {
			l.awaitEmpty(s)
		}
	}
}

// Unlock ends what Lock began.
func (l *stripedLock) Unlock() {
	l.wanted.Store(false)
	l.writer.Unlock()
}

func (l *stripedLock) isFree() bool { return !l.wanted.Load() }

func (s *stripe) isEmpty() bool { return s.readers.Load() == 0 }

func (l *stripedLock) awaitEmpty(s *stripe) {
	if l.writer.spin(s.isEmpty) {
		return
	}
	l.asleep.Store(true)
	for !s.isEmpty() {
		<-l.stripeEmpty
	}
	l.asleep.Store(false)
}

// share takes the shared side, and returns the stripe to give to release. preferred is the number of the
// caller's stripe. It changes if another reader is found there, so that busy readers drift apart.
func (l *stripedLock) share(preferred *int) *stripe {
	s := &l.stripes[*preferred]
	if s.readers.Add(1) > 1 {
		*preferred = (*preferred + 1) % len(l.stripes)
	}
	if l.isFree() {
		return s
	}
	l.release(s)
	shared := l.writer.spin(func() bool { return l.tryShare(s) })
	if shared {
		return s
	}
	// To queue with the writers is to have a turn however many of them there are.
	l.writer.Mutex.Lock()
	s.readers.Add(1)
	l.writer.Unlock()
	return s
}

func (l *stripedLock) tryShare(s *stripe) bool {
	if !l.isFree() {
		return false
	}
	s.readers.Add(1)
	if !l.isFree() {
		l.release(s)
		return false
	}
	return true
}

// release ends what share began.
func (l *stripedLock) release(s *stripe) {
	left := s.readers.Add(-1)
	if left == 0 && l.asleep.Load() {
		select {
		case l.stripeEmpty <- struct{}{}:
		default:
		}
	}
}
