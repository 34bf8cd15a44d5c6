package netio

import (
	"sync"
	"time"

	"github.com/nearside/nearside/internal/clock"
)

// longestSpin is how long a goroutine waits on its core before it sleeps. Most callbacks and runs of
// hits end far sooner, and to put a thread to sleep and wake it takes longer than this.
const longestSpin = 30 * time.Microsecond

// spinMutex is a mutex for short holds, for which a goroutine waits on its core at first.
type spinMutex struct {
	sync.Mutex
	// maySpin is set before the first use. On one core it is not, since the holder could not run meanwhile.
	maySpin bool
}

// Lock takes the mutex.
func (m *spinMutex) Lock() {
	if m.TryLock() {
		return
	}
	locked := m.spin(m.TryLock)
	if !locked {
		m.Mutex.Lock()
	}
}

// spin repeats an attempt for a short while, and reports whether it has succeeded.
func (m *spinMutex) spin(attempt func() bool) bool {
	if !m.maySpin {
		return false
	}
	for end := clock.Now() + longestSpin; clock.Now() < end; {
		if attempt() {
			return true
		}
	}
	return false
}
