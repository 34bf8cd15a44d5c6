//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// poolSize is enough connections that work seldom has to wait for one.
const poolSize = 64

// A stream is work that arrives at random moments, whether or not earlier work has
// finished. Clients that each waited for their last reply would send less while reads
// are slow, and so hide how long that lasts.
type stream struct {
	perSecond float64
	setUp     []string // commands for each new connection
	work      func(c *redistest.Conn)
}

// pool is the connections of one stream. Each carries one piece of work at a time.
type pool []*redistest.Conn

func (s *scope) poolFor(st stream, addr string) pool {
	conns := make(pool, poolSize)
	for i := range conns {
		conns[i] = redistest.Dial(s, addr)
		conns[i].Run(st.setUp...)
	}
	return conns
}

// settle has the proxy count each connection's last round trip, which it does when
// the next one begins. This command is not itself counted.
func (p pool) settle() {
	for _, c := range p {
		c.Do("NEARSIDE", "HELP")
	}
}

// run plays a stream for a while, and returns how many pieces of work it did.
func (p pool) run(st stream, length time.Duration, seed uint64) (done int) {
	free := make(chan *redistest.Conn, len(p))
	for _, c := range p {
		free <- c
	}
	var working sync.WaitGroup
	held := 0
	start := time.Now()
	for _, due := range schedule(st.perSecond, length, seed) {
		sleepUntil(start.Add(due))
		if len(free) == 0 {
			held++
		}
		c := <-free
		working.Go(func() {
			st.work(c)
			free <- c
		})
		done++
	}
	working.Wait()
	if held > done/100 {
		fmt.Fprintf(os.Stderr,
			"bench: %d of %d requests found no free connection, so the machine is too busy for the next row\n",
			held, done)
	}
	return done
}

// schedule returns exactly as many moments as the rate asks for, each at random.
func schedule(perSecond float64, length time.Duration, seed uint64) []time.Duration {
	rng := rand.New(rand.NewPCG(seed, 1))
	moments := make([]time.Duration, int(perSecond*length.Seconds()))
	for i := range moments {
		moments[i] = time.Duration(rng.Int64N(int64(length)))
	}
	slices.Sort(moments)
	return moments
}

// sleepUntil uses a system call, since Go's timers would bunch requests by the millisecond.
func sleepUntil(moment time.Time) {
	for left := time.Until(moment); left > 0; left = time.Until(moment) {
		span := syscall.NsecToTimespec(int64(left))
		_ = syscall.Nanosleep(&span, nil) // the loop makes up for an interruption
	}
}
