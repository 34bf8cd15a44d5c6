package command

import (
	"bytes"
	"slices"
	"strconv"
	"time"
)

// timeoutPlace is where a blocking pop has its timeout.
type timeoutPlace uint8

const (
	noPop        timeoutPlace = iota // the command is no blocking pop
	lastSeconds                      // the last argument, in seconds
	firstSeconds                     // the first argument, in seconds
	blockMillis                      // behind XREADGROUP's BLOCK, in milliseconds
)

// longestTimeout keeps a deadline from overflowing.
const longestTimeout = 100 * 365 * 24 * time.Hour

// BlockingPop reports whether this call may wait for something that it then takes from
// everyone else, such as a job. If its reply is lost, so is that.
func (s *Spec) BlockingPop(args [][]byte) bool {
	_, ok := s.Timeout(args)
	return ok
}

// Timeout returns for how long a blocking pop waits, where 0 is for ever. It returns false
// for any other call, and for a timeout that Redis will refuse.
func (s *Spec) Timeout(args [][]byte) (time.Duration, bool) {
	at := s.timeoutIndex(args)
	if at == 0 {
		return 0, false
	}
	allowed := "0123456789.eE+" // fewer than Go's own syntax has
	if s.timeout == blockMillis {
		allowed = "0123456789"
	}
	if len(bytes.Trim(args[at], allowed)) > 0 {
		return 0, false
	}
	number, err := strconv.ParseFloat(string(args[at]), 64)
	nanos := number * float64(s.timeoutUnit())
	if err != nil || !(nanos >= 0 && nanos <= float64(longestTimeout)) {
		return 0, false
	}
	return time.Duration(nanos), true
}

// WithTimeout returns a blocking pop's arguments with another timeout, of at least a millisecond.
func (s *Spec) WithTimeout(args [][]byte, timeout time.Duration) [][]byte {
	timeout = max(timeout.Round(time.Millisecond), time.Millisecond)
	changed := slices.Clone(args)
	changed[s.timeoutIndex(args)] = strconv.AppendFloat(nil, float64(timeout)/float64(s.timeoutUnit()), 'f', -1, 64)
	return changed
}

func (s *Spec) timeoutUnit() time.Duration {
	if s.timeout == blockMillis {
		return time.Millisecond
	}
	return time.Second
}

// timeoutIndex returns which argument is the timeout, or 0 if none is.
func (s *Spec) timeoutIndex(args [][]byte) int {
	switch {
	case s.timeout == noPop || !s.Fits(len(args)):
		return 0
	case s.timeout == lastSeconds:
		return len(args) - 1
	case s.timeout == firstSeconds:
		return 1
	}
	// It is XREADGROUP. Its options end at STREAMS, and the last BLOCK counts. GROUP is followed by two
	// names, which may be any words.
	at := 0
	for i := 1; i+1 < len(args) && !bytes.EqualFold(args[i], []byte("STREAMS")); i++ {
		switch {
		case bytes.EqualFold(args[i], []byte("GROUP")):
			i += 2
		case bytes.EqualFold(args[i], []byte("BLOCK")):
			at = i + 1
		}
	}
	return at
}
