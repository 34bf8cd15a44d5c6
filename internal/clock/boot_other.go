//go:build !linux && !darwin

package clock

import "time"

// sinceBoot makes do with the wall clock, so setting that forward counts as a suspension.
func sinceBoot() time.Duration { return time.Duration(time.Now().UnixNano()) }
