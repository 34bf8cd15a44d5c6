package relay

import "sync"

// Trips returns the length of the longest chain of round trips so far, in which each
// was sent after the one before it had come back. A new connection is one. Requests that
// travel side by side, on any connections, count once.
//
// Its growth during some work is never less than the trips that the work waited for.
// It is more only if something else came back meanwhile, such as a heartbeat, or if the
// sender took a whole trip to send. So it is exact for a lone client that sends one
// pipeline at a time. For anything else, give the relay a Delay and take the median of
// several counts.
func (r *Relay) Trips() int {
	r.trips.mu.Lock()
	defer r.trips.mu.Unlock()
	return r.trips.arrived[Replies]
}

// tripClock is a Lamport clock for each side of the relay.
type tripClock struct {
	mu      sync.Mutex
	arrived [2]int // by Direction, the latest trip that has been delivered
}

// depart returns the trip of bytes that are sent now.
func (c *tripClock) depart(d Direction) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d == Requests {
		return c.arrived[Replies] + 1
	}
	return c.arrived[Requests]
}

// arrive notes that bytes of a trip have been delivered.
func (c *tripClock) arrive(d Direction, trip int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrived[d] = max(c.arrived[d], trip)
}
