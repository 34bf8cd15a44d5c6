// Package check holds what clients see to the promises of docs/consistency.md.
//
// A [Checker] observes the model of Redis, which tells it of every change. It numbers the calls that may change
// something as steps, and keeps each key's versions with the steps that made them. So it never has to search
// for an order of events: a reply is right if the data held it at some step that the promises allow.
//
// A [Session] stands for one client's connection. It is given each request as it is sent and each frame as it
// arrives, and checks that frame on the spot. A [Proxy] has what the sessions of one proxy share: above all the
// latest step that their replies have shown, which no later read may fall behind.
//
// The package uses only what a client could observe, and knows nothing of how a proxy works.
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

// noticeWithin is how long a proxy may take to notice a SWAPDB or an ACL change that did not pass through it.
const noticeWithin = 2 * time.Second

// Checker has the history of one Redis deployment, through its restarts and failovers. It is a
// model.Observer. On a Cluster the steps of all nodes are counted together, in the order in which they happen.
type Checker struct {
	// Violation is the first that was found, or nil.
	Violation *Violation
	// FaultsUntil excuses the errors and disconnects of requests that were sent before it.
	FaultsUntil time.Duration
	// MaxRoundTrip, if set, is the longest round trip to Redis. It bounds staleness when there are no faults.
	MaxRoundTrip time.Duration
	// KeepsJobs says that no fault excuses the loss of a job which Redis has popped.
	KeepsJobs bool
	// Only, if set, is the one promise whose violation is recorded.
	Only Promise
	// Spared counts the changes of a TTL that were answered under ttl-slack.
	Spared int

	now     func() time.Duration
	start   time.Duration
	cache   *config.Cache // the settings of every proxy
	proxies []*Proxy
	nodes   int // 0 unless it is a Cluster

	// The history.
	step     int                                  // the latest
	keys     [model.Databases]map[string]*history // by database and name
	users    map[string]*history                  // by name
	slots    map[int]*slot                        // by number
	swaps    []swap                               // oldest first
	messages map[string]*message                  // by text, which the workload never repeats
	latest   map[topic]*message                   // the newest message of each topic
	demoted  map[*model.Server]int                // each old primary, with the step at which its data stands

	// The call that Redis is running.
	changed []*history // what it has changed so far
	outside bool       // it comes from RunOutside, and not from a session

	// The requests that await their replies.
	pendingWrites map[string]*write // by their bytes; one whose reply was lost stays
	pendingOthers []*request        // those that neither read nor write data, and whose replies show a step
}

// New starts the history of a new server, behind proxies with these settings.
func New(server *model.Server, now func() time.Duration, cache *config.Cache) *Checker {
	c := &Checker{
		now:           now,
		start:         now(),
		cache:         cache,
		users:         map[string]*history{},
		slots:         map[int]*slot{},
		messages:      map[string]*message{},
		latest:        map[topic]*message{},
		demoted:       map[*model.Server]int{},
		pendingWrites: map[string]*write{},
	}
	for db := range c.keys {
		c.keys[db] = map[string]*history{}
	}
	c.user("default").versions[0].user = server.User("default")
	server.Observer = c
	return c
}

// ObserveCluster widens a new history to all nodes of a Cluster.
func (c *Checker) ObserveCluster(nodes []*model.Server) {
	c.nodes = len(nodes)
	for _, node := range nodes {
		node.Observer = c
	}
}

// AddProxy adds a proxy.
func (c *Checker) AddProxy() *Proxy {
	p := &Proxy{checker: c}
	c.proxies = append(c.proxies, p)
	return p
}

// AddDirect adds a way to Redis with no proxy, on which every read is strict.
func (c *Checker) AddDirect() *Proxy {
	p := c.AddProxy()
	p.direct = true
	return p
}

// Elapsed returns a moment as failures and traces print it: in microseconds since the history began.
func (c *Checker) Elapsed(at time.Duration) time.Duration {
	return (at - c.start).Truncate(time.Microsecond)
}

// Fail records a violation, unless there is one already.
func (c *Checker) Fail(promise Promise, format string, args ...any) {
	if c.Violation == nil && (c.Only == "" || c.Only == promise) {
		c.Violation = &Violation{Promise: promise, Detail: fmt.Sprintf(format, args...)}
	}
}

// RunOutside runs a command that no session has sent.
func (c *Checker) RunOutside(server *model.Server, args ...string) {
	c.outside = true
	server.Do(args...)
	c.outside = false
}

// NoteFailover notes that a primary has been replaced. A proxy may show the old one's data until it learns of
// that.
func (c *Checker) NoteFailover(old *model.Server) {
	c.demoted[old] = c.step
	for _, p := range c.proxies {
		p.noteFailover(c.now())
	}
	for _, keys := range c.keys {
		for _, key := range keys {
			key.newest().onOldPrimary = true
		}
	}
}

// BeginSlotMove notes that a slot has started to move.
func (c *Checker) BeginSlotMove(number int) { c.slot(number).settled = never }

// EndSlotMove notes that all nodes agree on a slot's new owner.
func (c *Checker) EndSlotMove(number, node int) { *c.slot(number) = slot{node: node, settled: c.now()} }

// IsPending reports whether a write with these bytes is under way, or was lost. Writes are told apart by their
// bytes, so no session may send the same one meanwhile.
func (c *Checker) IsPending(request []byte) bool {
	if !c.isCluster() {
		return c.pendingWrites[string(request)] != nil
	}
	for _, part := range Parts(resp.Split(nil, request)) {
		if c.pendingWrites[string(resp.AppendCommand(nil, part...))] != nil {
			return true
		}
	}
	return false
}

// IsClientsTransaction implements model.Observer. A proxy makes transactions of its own only on a Cluster.
func (c *Checker) IsClientsTransaction(requests []byte) bool {
	return !c.isCluster() || c.pendingWrites[string(requests)] != nil
}

// Changed implements model.Observer.
func (c *Checker) Changed(db int, key string, value model.Value) {
	c.addVersion(c.key(db, []byte(key)), version{Value: value})
}

// UserChanged implements model.Observer.
func (c *Checker) UserChanged(user *model.User) { c.addVersion(c.user(user.Name), version{user: user}) }

// addVersion records a change by the running call, which Ran will make the next step. Of several changes in
// one call only the last counts, since no client can see the others.
func (c *Checker) addVersion(h *history, v version) {
	v.step = c.step + 1
	v.at = c.now()
	if h.newest().step == v.step {
		*h.newest() = v
		return
	}
	h.versions = append(h.versions, v)
	c.changed = append(c.changed, h)
}

// Ran implements model.Observer. It makes the call a step, and matches it with the write that a session sent.
func (c *Checker) Ran(server *model.Server, call model.Call) {
	reply := resp.Reply(call.Reply)
	if reply.HasCode("READONLY") {
		return // a script that a replica has kept from writing
	}
	if endless := c.endlessPop(call.Request); endless != nil {
		if reply.IsNull() {
			return // one second has run out, and the proxy asks again
		}
		call.Request = endless
	}
	c.step++
	outside := c.outside
	c.outside = false // any blocked pops that this call wakes are sessions' writes

	var source *write // stays nil for an outside call
	if !outside {
		source = c.pendingWrites[string(call.Request)]
		if source == nil || source.ran {
			c.Fail(NoWriteTwice, "Redis ran %s, which had already run, or had been refused", Describe(call.Request))
			return
		}
		c.noteWriteRan(source, server, call)
	}
	for _, h := range c.changed {
		v := h.newest()
		v.by = source
		v.insideTimedFill = h.treatment.Consistency == config.Timed && server.IsProbed(h.name)
	}
	c.changed = c.changed[:0]

	switch {
	case bytes.HasPrefix(call.Request, []byte("*3\r\n$7\r\nPUBLISH")):
		c.addMessage(server, call.Request)
	case bytes.HasPrefix(call.Request, []byte("*3\r\n$6\r\nSWAPDB")):
		c.swaps = append(c.swaps, swap{at: c.now(), by: source})
	}
}

// endlessPop returns the BLPOP without a timeout for which a request stands, or nil. A proxy that may not use
// CLIENT UNBLOCK sends such a pop as a series of pops of one second each.
func (c *Checker) endlessPop(request []byte) []byte {
	rest, oneSecond := bytes.CutSuffix(request, []byte("$1\r\n1\r\n"))
	switch {
	case !oneSecond || !bytes.Contains(rest, []byte("BLPOP")):
		return nil
	case c.IsPending(request):
		return nil // a client has itself asked for one second
	}
	return append(bytes.Clone(rest), "$1\r\n0\r\n"...)
}

// noteWriteRan records how Redis has run a session's write, and checks that it was right to run.
func (c *Checker) noteWriteRan(w *write, server *model.Server, call model.Call) {
	w.ran = true
	w.step = c.stepOf(server)
	w.node = server.Node()
	_, w.onOldPrimary = c.demoted[server]
	w.call = model.Call{Reply: bytes.Clone(call.Reply), User: call.User, DB: call.DB}
	c.checkJobIsKept(w)
	w.session.checkLoginOfWrite(w)
}

// checkJobIsKept fails if a pop has taken a job that its client will never get.
func (c *Checker) checkJobIsKept(w *write) {
	if !c.KeepsJobs || !w.disconnected || !w.ran {
		return
	}
	request := []byte(w.request)
	isPop := bytes.HasSuffix(resp.Split(nil, request)[0], []byte("POP"))
	reply := resp.Reply(w.call.Reply)
	if isPop && !reply.IsNull() && !reply.IsError() {
		c.Fail(NoJobLost, "%s was closed, and its %s took %s", w.session.name, Describe(request), Describe(reply))
	}
}

// addMessage records a PUBLISH that has just run.
func (c *Checker) addMessage(server *model.Server, publish resp.Reply) {
	t := topic{channel: string(publish.At(1).Text())}
	if !c.isCluster() {
		t.server = server
	}
	m := &message{step: c.stepOf(server), at: c.now(), previous: c.latest[t]}
	c.messages[string(publish.At(2).Text())] = m
	c.latest[t] = m
}

// Served implements model.Observer. It counts the call as a possible execution of each pending request that
// has the same bytes.
func (c *Checker) Served(server *model.Server, raw []byte) {
	for _, req := range c.pendingOthers {
		if bytes.Equal(req.raw, raw) {
			req.execution.add(c.stepOf(server), server.Node())
		}
	}
}

// expectOther has Served look out for a request that neither reads nor writes data, unless its reply shows
// nothing.
func (c *Checker) expectOther(req *request) {
	if !req.kind.mayBeLocal(c.cache.AnswerLocally) {
		c.pendingOthers = append(c.pendingOthers, req)
	}
}

// forgetOthers undoes expectOther for the requests that match.
func (c *Checker) forgetOthers(match func(*request) bool) {
	c.pendingOthers = slices.DeleteFunc(c.pendingOthers, match)
}

func (c *Checker) isCluster() bool { return c.nodes > 0 }

// duringFaults reports whether a fault may excuse what happens to a request that was sent at a moment.
func (c *Checker) duringFaults(at time.Duration) bool { return at < c.FaultsUntil }

// stepOf returns the step at which a server's data stands.
func (c *Checker) stepOf(server *model.Server) int {
	if step, demoted := c.demoted[server]; demoted {
		return step
	}
	return c.step
}

// key returns a key's history, which it starts on first use. A key has one history wherever it is, since the
// move of a slot does not change its value.
func (c *Checker) key(db int, name []byte) *history {
	h := c.keys[db][string(name)]
	if h == nil {
		h = &history{
			name:      string(name),
			treatment: c.cache.For(name),
			order:     c.cache.OrderFor(name),
			slot:      c.slot(hashslot.Of(name)),
			versions:  []version{{}},
		}
		if rule := c.cache.RuleFor(name); rule != nil {
			h.slack = rule.TTLSlack
		}
		c.keys[db][h.name] = h
	}
	return h
}

// user returns the history of a user's rules, which it starts on first use.
func (c *Checker) user(name string) *history {
	if c.users[name] == nil {
		c.users[name] = &history{versions: []version{{}}}
	}
	return c.users[name]
}

// slot returns the slot of a number. A single server has one slot, for all keys.
func (c *Checker) slot(number int) *slot {
	if !c.isCluster() {
		number = 0
	}
	if c.slots[number] == nil {
		c.slots[number] = &slot{node: model.Home(number, max(c.nodes, 1))}
	}
	return c.slots[number]
}

// slotOfKeys returns the slot of a request's keys. On a Cluster that is nil if there are none.
func (c *Checker) slotOfKeys(keys [][]byte) *slot {
	switch {
	case !c.isCluster():
		return c.slot(0)
	case len(keys) == 0:
		return nil
	}
	return c.slot(hashslot.Of(keys[0]))
}

// orderOfKeys returns the safest cache.order among some keys, or the cache's own if there are none.
func (c *Checker) orderOfKeys(keys [][]byte) config.Order {
	if len(keys) == 0 {
		return c.cache.Order
	}
	order := config.OrderNone
	for _, key := range keys {
		order = min(order, c.cache.OrderFor(key))
	}
	return order
}

// scopeOf returns the reads that a reply orders, given the most that such a reply can order and the
// cache.order that applies to it.
func (c *Checker) scopeOf(widest scope, order config.Order) scope {
	switch {
	case order == config.OrderNone:
		return noReads
	case !c.isCluster():
		return everyNode
	case order == config.OrderNode:
		return ownNode
	}
	return widest
}
