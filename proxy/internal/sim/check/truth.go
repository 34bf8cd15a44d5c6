// Package check holds what clients see to the promises of docs/consistency.md. The model
// of Redis tells it every change, so it searches no orders: a reply is right if the data
// held it at some step that the promises allow. It judges only what a client could
// observe, and knows nothing of how a proxy works.
package check

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// Promise names what a Violation breaks.
type Promise string

// The promises, and what else is checked.
const (
	SameBytes        Promise = "promise 1, same bytes"
	NeverPastExpiry  Promise = "promise 2, never past expiry"
	WritesAreSeen    Promise = "promise 3, writes are seen"
	NeverBehind      Promise = "promise 4, never behind"
	BoundedStaleness Promise = "promise 5, bounded staleness"
	NoWriteTwice     Promise = "promise 6, no write twice"
	NoNewAccess      Promise = "promise 7, no new access"
	NoJobLost        Promise = "promise 11, no job is lost"
	NoUpdateLost     Promise = "no update is lost"
	Served           Promise = "service without faults"
)

// Violation is a broken promise.
type Violation struct {
	Promise Promise
	Detail  string
}

func (v *Violation) Error() string { return string(v.Promise) + ": " + v.Detail }

// noticeWithin is how long a proxy may take to notice an outside SWAPDB or ACL change.
const noticeWithin = 2 * time.Second

// Truth is the history of one Redis, through restarts and failovers, and a
// model.Observer. Each call that Redis runs is one step of it.
type Truth struct {
	// Violation is the first that was found.
	Violation *Violation
	// FaultsUntil excuses the errors and disconnects of requests sent before it.
	FaultsUntil time.Duration
	// Trip, if set, is the longest round trip. It bounds staleness when there are no faults.
	Trip time.Duration
	// KeepsJobs says that no fault excuses the loss of a job which Redis has popped.
	KeepsJobs bool
	// Only, if set, is the one promise whose violation is recorded.
	Only Promise

	now     func() time.Duration
	start   time.Duration
	cache   *config.Cache
	proxies []*Proxy
	nodes   int           // 0 unless it is a Cluster
	slots   map[int]*slot // by number
	swaps   []swap        // oldest first

	step    int
	keys    [model.Databases]map[string]*history
	users   map[string]*history
	changed []*history // by the call that is running
	outside bool       // it is no session's

	unanswered map[string]*write     // by request
	awaited    []*request            // those that neither read nor write data, and whose replies show a step
	deposed    map[*model.Server]int // to the step at which its data stands
	messages   map[string]*message   // by text
	latest     map[topic]*message
}

// write is a session's request that changes something, or a whole transaction. On a
// Cluster it may be one slot's part of a request.
type write struct {
	request  string
	session  *Session
	keys     [][]byte
	node     int  // that ran it
	orphaned bool // its session was closed by the other end
	ran      bool
	call     model.Call
	step     int
	deposed  bool          // the server that ran it was
	answered time.Duration // when its reply was delivered, or 0
}

type topic struct {
	server  *model.Server // nil on a Cluster, whose nodes share their messages
	channel string
}

type message struct {
	step     int
	at       time.Duration
	previous *message // of its topic
}

// Watch starts the history of a new server, behind proxies with these settings.
func Watch(s *model.Server, now func() time.Duration, cache *config.Cache) *Truth {
	t := &Truth{
		now: now, start: now(), cache: cache,
		users: map[string]*history{}, unanswered: map[string]*write{}, deposed: map[*model.Server]int{},
		slots:    map[int]*slot{},
		messages: map[string]*message{}, latest: map[topic]*message{},
	}
	for db := range t.keys {
		t.keys[db] = map[string]*history{}
	}
	t.user("default").versions[0].user = s.User("default")
	s.Observer = t
	return t
}

// Clock returns a moment as people are shown it, counted from the start.
func (t *Truth) Clock(at time.Duration) time.Duration {
	return (at - t.start).Truncate(time.Microsecond)
}

// Fail records a violation, unless there is one already.
func (t *Truth) Fail(p Promise, format string, args ...any) {
	if t.Violation == nil && (t.Only == "" || t.Only == p) {
		t.Violation = &Violation{p, fmt.Sprintf(format, args...)}
	}
}

// Do runs a command that no session sent.
func (t *Truth) Do(s *model.Server, args ...string) {
	t.outside = true
	s.Do(args...)
	t.outside = false
}

// Depose notes a failover. A proxy may show the old primary's data until it learns of that.
func (t *Truth) Depose(old *model.Server) {
	t.deposed[old] = t.step
	for _, p := range t.proxies {
		p.misled(t.now())
	}
	for _, keys := range t.keys {
		for _, h := range keys {
			h.newest().stranded = true
		}
	}
}

// Unanswered reports whether a write with these bytes is under way, or was lost. Writes
// are told apart by their bytes, so no session may send the same meanwhile.
func (t *Truth) Unanswered(request []byte) bool {
	if !t.isCluster() {
		return t.unanswered[string(request)] != nil
	}
	return slices.ContainsFunc(Parts(resp.Split(nil, request)), func(part [][]byte) bool {
		return t.unanswered[string(resp.AppendCommand(nil, part...))] != nil
	})
}

// stepOf returns the step at which a server's data stands.
func (t *Truth) stepOf(s *model.Server) int {
	step, deposed := t.deposed[s]
	if deposed {
		return step
	}
	return t.step
}

func (t *Truth) key(db int, name []byte) *history {
	h := t.keys[db][string(name)]
	if h == nil {
		h = &history{name: string(name), treatment: t.cache.For(name), order: t.cache.OrderFor(name), slot: t.slot(hashslot.Of(name)), versions: []version{{}}}
		t.keys[db][string(name)] = h
	}
	return h
}

func (t *Truth) user(name string) *history {
	if t.users[name] == nil {
		t.users[name] = &history{versions: []version{{}}}
	}
	return t.users[name]
}

// Changed implements model.Observer.
func (t *Truth) Changed(db int, key string, v model.Value) {
	t.record(t.key(db, []byte(key)), version{Value: v})
}

// UserChanged implements model.Observer.
func (t *Truth) UserChanged(u *model.User) { t.record(t.user(u.Name), version{user: u}) }

func (t *Truth) record(h *history, v version) {
	if v.from, v.at = t.step+1, t.now(); h.newest().from == v.from {
		*h.newest() = v
		return
	}
	h.versions = append(h.versions, v)
	t.changed = append(t.changed, h)
}

// slicedFrom returns the BLPOP without a timeout of which a request is one second, or nil.
func (t *Truth) slicedFrom(request []byte) []byte {
	rest, second := bytes.CutSuffix(request, []byte("$1\r\n1\r\n"))
	if !second || !bytes.Contains(rest, []byte("BLPOP")) || t.Unanswered(request) {
		return nil
	}
	return append(bytes.Clone(rest), "$1\r\n0\r\n"...)
}

// Ran implements model.Observer.
func (t *Truth) Ran(s *model.Server, c model.Call) {
	if resp.Reply(c.Reply).HasCode("READONLY") { // a script that did nothing
		return
	}
	if whole := t.slicedFrom(c.Request); whole != nil {
		if resp.Reply(c.Reply).IsNull() { // the slice has run out, and the pop goes on
			return
		}
		c.Request = whole
	}
	t.step++
	step := t.stepOf(s)
	_, deposed := t.deposed[s]
	var w *write
	outside := t.outside
	t.outside = false // the pops that it wakes are sessions'
	if !outside {
		if w = t.unanswered[string(c.Request)]; w == nil || w.ran {
			t.Fail(NoWriteTwice, "Redis ran %s, which had already run, or had been refused", Describe(c.Request))
			return
		}
		w.ran, w.step, w.deposed = true, step, deposed
		w.call = model.Call{Reply: bytes.Clone(c.Reply), User: c.User, DB: c.DB}
		w.node = s.Node()
		t.checkJob(w)
		w.session.checkLogin(w)
	}
	for _, h := range t.changed {
		h.newest().by = w
		h.newest().raced = h.treatment.Consistency == config.Timed && s.IsProbed(h.name)
	}
	t.changed = t.changed[:0]
	switch request := resp.Reply(c.Request); {
	case bytes.HasPrefix(request, []byte("*3\r\n$7\r\nPUBLISH")):
		of := topic{s, string(request.At(1).Text())}
		if t.isCluster() {
			of.server = nil
		}
		m := &message{step, t.now(), t.latest[of]}
		t.messages[string(request.At(2).Text())], t.latest[of] = m, m
	case bytes.HasPrefix(request, []byte("*3\r\n$6\r\nSWAPDB")):
		t.swaps = append(t.swaps, swap{at: t.now(), by: w})
	}
}

// checkJob fails if a pop has taken a job that its client will never get.
func (t *Truth) checkJob(w *write) {
	if !t.KeepsJobs || !w.orphaned || !w.ran {
		return
	}
	name := resp.Split(nil, []byte(w.request))[0]
	reply := resp.Reply(w.call.Reply)
	if bytes.HasSuffix(name, []byte("POP")) && !reply.IsNull() && !reply.IsError() {
		t.Fail(NoJobLost, "%s was closed, and its %s took %s", w.session.name, Describe([]byte(w.request)), Describe(reply))
	}
}
