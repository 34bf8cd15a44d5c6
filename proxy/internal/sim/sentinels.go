package sim

// Sentinels are modelled by what they say, and not by their bytes. A proxy takes all of
// their opinions at once, and follows the server that package discovery ranks first. It
// does not ask that server for its role, so that the ranking alone has to be right.

import (
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/upstream/discovery"
)

const (
	sentinelCount = 3
	sentinelPoll  = 250 * time.Millisecond
)

// sentinelState is how one sentinel fares.
type sentinelState uint8

const (
	informed sentinelState = iota // it hears of each failover, perhaps late
	stuck                         // it hears of none, and goes on answering
	silent                        // it does not answer
)

// belief names a primary by the number of failovers that led to it.
type belief struct {
	generation int
	epoch      int64
}

type sentinel struct {
	belief
	state sentinelState
}

// sentinels is a group, of which at most one is not informed.
type sentinels struct {
	*stage
	latest belief // the truth
	all    [sentinelCount]sentinel
}

func generationAddress(generation int) string {
	if generation == 0 {
		return redisAddress
	}
	return fmt.Sprintf("replica%d:6379", generation)
}

func (g *sentinels) opinions() []discovery.Opinion {
	var opinions []discovery.Opinion
	for _, s := range g.all {
		if s.state == silent {
			continue
		}
		o := discovery.Opinion{Primary: generationAddress(s.generation), Epoch: s.epoch, Down: s.generation != g.latest.generation}
		// Of all that a sentinel knows, only the servers that another might name matter.
		for _, other := range g.all {
			if other.generation != s.generation {
				o.Replicas = append(o.Replicas, generationAddress(other.generation))
			}
		}
		opinions = append(opinions, o)
	}
	return opinions
}

// isKnownToMost reports whether a majority answers with the true primary.
func (g *sentinels) isKnownToMost() bool {
	knowing := 0
	for _, s := range g.all {
		if s.state != silent && s.generation == g.latest.generation {
			knowing++
		}
	}
	return 2*knowing > sentinelCount
}

// watch has a process follow the sentinels from now on. It is one of its callbacks.
func (g *sentinels) watch(p *process, n *node) {
	var follower discovery.Follower
	var followed string
	var poll func()
	poll = func() {
		address := follower.Choose(g.opinions(), sentinelCount)
		if address != followed {
			followed = address
			g.note(p.machine.Name + " follows " + address)
			p.Follow(address)
		}
		if g.isKnownToMost() && !n.changing { // the node's other process may not have asked yet
			n.judge.LearnedOfFailover()
		}
		p.machine.After(g.world.Between(0, sentinelPoll), poll)
	}
	poll()
}

// failOver returns the next primary's address. One sentinel names it at once, and the other
// informed ones within so long.
func (s *saboteur) failOver(lag time.Duration) string {
	g := s.sentinels
	g.latest.generation++
	g.latest.epoch++
	led := false
	for _, i := range s.world.Rand.Perm(sentinelCount) {
		switch {
		case g.all[i].state != informed:
		case !led:
			led = true
			g.all[i].belief = g.latest
		default:
			s.machine.After(s.world.Between(0, lag), func() { g.inform(i) })
		}
	}
	return generationAddress(g.latest.generation)
}

func (g *sentinels) inform(i int) {
	if g.all[i].state == informed {
		g.all[i].belief = g.latest
	}
}

// isolateSentinel has one sentinel be stuck or silent for a time, if all agree until then.
func (s *saboteur) isolateSentinel(d time.Duration) {
	g := s.sentinels
	agreed := sentinel{belief: g.latest}
	if slices.ContainsFunc(g.all[:], func(other sentinel) bool { return other != agreed }) {
		return
	}
	i := s.world.Rand.IntN(sentinelCount)
	g.all[i].state = pick(s.stage, []sentinelState{stuck, stuck, silent})
	s.machine.After(max(d, longestFault/2), func() {
		g.all[i].state = informed
		g.inform(i)
	})
}

// restartEpochs makes the informed sentinels anew, as when their pods are recreated.
func (s *saboteur) restartEpochs(time.Duration) {
	g := s.sentinels
	g.latest.epoch = 0
	for i := range g.all {
		g.inform(i)
	}
}
