package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// round is a spell of load on fresh keys, with every checker on. A checker's clients
// go on through errors and lost connections, and judge only what they were told.
type round struct {
	t       *testing.T
	seed    uint64
	a, b    string   // two proxies, or one twice
	outside string   // Redis itself, for strict mode's outside writers; may be empty
	tags    []string // the checkers run once for each of these hash tags
	cluster bool     // where a message and its data share no node

	began       time.Time
	over        atomic.Bool
	clients     sync.WaitGroup
	operations  atomic.Int64
	locked      atomic.Int64 // updates under the lock; not part of progress, since a fault may leave it held
	finalChecks []func()

	mu         sync.Mutex
	losses     []loss
	suspicions []string // violations, unless Redis lost data
	violations []string
	progress   map[string]int // by checker
}

// loss is a time in which Redis itself dropped all data, or perhaps its latest writes.
type loss struct {
	from, to time.Duration
	total    bool
}

// strictRule is the rule that a round's proxies need.
const strictRule = `rules: [{match: "strict:*", consistency: strict}]`

var rounds atomic.Int64

// run puts on the load for as long as during takes, and fails the test for any violation.
func (r *round) run(during func()) {
	r.t.Helper()
	r.began, r.progress = time.Now(), map[string]int{}
	id := rounds.Add(1)
	for _, tag := range r.tags {
		prefix := fmt.Sprintf("%s%d:", tag, id)
		r.checkLinearizable("one proxy", prefix, r.a, r.a, r.a, r.a)
		if r.outside != "" {
			r.checkLinearizable("strict", "strict:"+prefix, r.a, r.a, r.b, r.outside)
		}
		r.checkLockedCounter(prefix)
		r.checkWatchedCounter(prefix)
		r.checkJobs(prefix)
		if !r.cluster {
			r.checkMessages(prefix)
		}
		r.checkExpiry(prefix)
		r.checkWritesHappenOnce(prefix)
	}
	func() {
		defer r.clients.Wait()
		defer r.over.Store(true)
		during()
	}()
	for _, check := range r.finalChecks {
		check()
	}
	if len(r.losses) == 0 {
		r.violations = append(r.violations, r.suspicions...)
	}
	if len(r.violations) > 0 {
		r.t.Fatalf("%d violations with seed %d, among them %q", len(r.violations), r.seed, r.violations[:min(5, len(r.violations))])
	}
}

// advance waits until every checker has seen so many more steps succeed.
func (r *round) advance(steps int) {
	r.t.Helper()
	goals := map[string]int{}
	r.mu.Lock()
	for checker, done := range r.progress {
		goals[checker] = done + steps
	}
	r.mu.Unlock()
	for checker, goal := range goals {
		eventually(r.t, "there is progress in "+checker, func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.progress[checker] >= goal
		})
	}
}

// losing runs a fault in which Redis loses data.
func (r *round) losing(total bool, fault func()) {
	from := r.now()
	fault()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losses = append(r.losses, loss{from, r.now(), total})
}

func (r *round) now() time.Duration { return time.Since(r.began) }

func (r *round) note(list *[]string, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, fmt.Sprintf(format, args...))
}

// client is a connection that is opened again when it is lost.
type client struct {
	round *round
	addr  string
	conn  *conn
	rng   *rand.Rand
	fresh bool // the connection has not been used
}

// repeat runs a step until the round is over. A step that returns true counts as
// progress for the checker, if one is named.
func (r *round) repeat(checker, addr string, step func(*client) bool) {
	r.seed++
	c := &client{round: r, addr: addr, rng: rand.New(rand.NewPCG(r.seed, 0))}
	count := func(steps int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if checker != "" {
			r.progress[checker] += steps
		}
	}
	count(0)
	r.clients.Go(func() {
		defer c.hangUp()
		for !r.over.Load() {
			if c.conn == nil {
				if opened, err := redistest.TryDial(r.t, addr); err == nil {
					c.conn, c.fresh = opened, true
				}
			}
			if c.conn != nil && step(c) {
				count(1)
			}
			time.Sleep(time.Millisecond)
		}
	})
}

func (c *client) hangUp() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// do sends a pipeline. It returns nil, and hangs up, unless every command succeeds.
func (c *client) do(commands ...string) []reply {
	if c.conn == nil {
		return nil
	}
	c.fresh = false
	c.round.operations.Add(int64(len(commands)))
	var replies []reply
	for err := c.conn.TrySend(redistest.Requests(commands...)); err == nil && len(replies) < len(commands); {
		var next reply
		if next, err = c.conn.TryNext(redistest.Patience); err == nil {
			replies = append(replies, next)
		}
	}
	if len(replies) < len(commands) || slices.ContainsFunc(replies, reply.IsError) {
		c.hangUp()
		return nil
	}
	return replies
}
