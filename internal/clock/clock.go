// Package clock is the monotonic clock of every deadline and lease. A moment is
// the time since the process started, so it needs no wall clock to agree with
// Redis's and fits in one word.
package clock

import "time"

// origin lies in the past, so that zero is never a valid moment.
var origin = time.Now().Add(-time.Second)

// Now returns the present moment. It is always positive.
func Now() time.Duration { return time.Since(origin) }
