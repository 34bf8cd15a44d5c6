package sim

// Sentinels are modelled by what they say, and not by their bytes. A proxy takes all of their opinions at
// once, and follows the server that package discovery ranks first. It does not ask that server for its role,
// so that the ranking alone has to be right.

import (
	"fmt"
	"time"

	"github.com/nearside/nearside/upstream/discovery"
)

const (
	sentinelCount = 3
	// sentinelPoll is the longest time between two polls by one proxy.
	sentinelPoll = 250 * time.Millisecond
)

// sentinelGroup is the sentinels of one primary. At most one of them is not healthy.
type sentinelGroup struct {
	actual  primaryInfo // what a sentinel that is up to date says
	members [sentinelCount]sentinel
}

type sentinel struct {
	known primaryInfo
	state sentinelState
}

// primaryInfo names a primary as a sentinel does.
type primaryInfo struct {
	generation int   // the number of failovers that led to it
	epoch      int64 // rises with each failover, and starts again when the sentinels are made anew
}

// sentinelState moves from healthy to one of the others, and back.
type sentinelState uint8

const (
	healthy sentinelState = iota // it hears of each failover, perhaps late
	stuck                        // it hears of none, and goes on answering
	silent                       // it hears of none, and does not answer
)

// primaryAddress returns the address of the primary after so many failovers.
func primaryAddress(generation int) string {
	if generation == 0 {
		return redisAddress
	}
	return fmt.Sprintf("replica%d:6379", generation)
}

// opinions returns what the sentinels answer a poll.
func (g *sentinelGroup) opinions() []discovery.SentinelView {
	var opinions []discovery.SentinelView
	for _, s := range g.members {
		if s.state == silent {
			continue
		}
		opinion := discovery.SentinelView{
			Primary: primaryAddress(s.known.generation),
			Epoch:   s.known.epoch,
			Down:    s.known.generation != g.actual.generation,
		}
		// Of all the replicas that a sentinel knows, only those that another might name as primary matter.
		for _, other := range g.members {
			if other.known.generation != s.known.generation {
				opinion.Replicas = append(opinion.Replicas, primaryAddress(other.known.generation))
			}
		}
		opinions = append(opinions, opinion)
	}
	return opinions
}

// majorityIsRight reports whether most sentinels answer with the actual primary.
func (g *sentinelGroup) majorityIsRight() bool {
	right := 0
	for _, s := range g.members {
		if s.state != silent && s.known.generation == g.actual.generation {
			right++
		}
	}
	return 2*right > sentinelCount
}

// isSettled reports whether all sentinels are healthy and up to date.
func (g *sentinelGroup) isSettled() bool {
	for _, s := range g.members {
		if s.state != healthy || s.known != g.actual {
			return false
		}
	}
	return true
}

// inform brings a sentinel up to date, if it is healthy.
func (g *sentinelGroup) inform(i int) {
	if g.members[i].state == healthy {
		g.members[i].known = g.actual
	}
}
