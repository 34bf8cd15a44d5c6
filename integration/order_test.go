package integration

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
	"github.com/nearside/nearside/internal/status"
)

// Once any reply has been delivered, no later read is older. The forced tests share one
// timeline: a key is cached, an outsider replaces it, the relay holds that invalidation, a
// reply comes by another connection, and the key is read.

// noSelfCheck keeps a background comparison from mending an entry that a test has made stale.
const noSelfCheck = "self-check: 0"

// overtaken is a cached key whose invalidation the relay holds.
type overtaken struct {
	p      *nearside
	reader *conn
	key    string
	shared *relay.Link
}

// cacheOld sets a key to "old", and reads it until that is a hit. The reader's shared
// connection has to be the only one in the network.
func (p *nearside) cacheOld(network *relay.Relay, key string) *overtaken {
	p.t.Helper()
	reader := p.dial("SET " + key + " old")
	p.warm(reader, "GET "+key, "old")
	return &overtaken{p: p, reader: reader, key: key, shared: sharedConnOf(p.t, network)}
}

// replace proves that the key is still a hit, and sets it to "new" behind the proxy's back.
func (o *overtaken) replace(server *redistest.Server) {
	o.p.t.Helper()
	o.p.warm(o.reader, "GET "+o.key, "old")
	o.shared.Replies.Hold()
	server.Do("SET", o.key, "new")
	awaitHeld(o.p.t, o.shared.Replies, invalidation)
}

// wantNew checks that a read waits for the invalidation, and then gets the new value.
func (o *overtaken) wantNew() {
	o.p.t.Helper()
	o.reader.Send("GET " + o.key)
	o.reader.ExpectSilence()
	o.shared.Release()
	o.reader.Expect("new")
}

// sendAll sends commands between "; " one at a time, whatever their replies.
func sendAll(c *conn, commands string) {
	for command := range strings.SplitSeq(commands, "; ") {
		c.Do(strings.Fields(command)...)
	}
}

func TestAnyReplyOnAnotherConnectionOrdersLaterReads(t *testing.T) {
	t.Parallel()
	const otherUser, otherDatabase = "AUTH ann pw", "SELECT 1"
	for name, row := range map[string]struct{ login, commands string }{
		"WATCH":                           {"PING", "WATCH data"},
		"a read under WATCH":              {"WATCH other", "GET flag"},
		"a miss in another database":      {otherDatabase, "GET flag"},
		"a miss of another user":          {otherUser, "GET flag"},
		"a read that is never cached":     {otherDatabase, "DBSIZE"},
		"an error":                        {otherUser, "HGET data field"},
		"a transaction that only reads":   {otherDatabase, "MULTI; GET flag; EXEC"},
		"a pop that has found nothing":    {"PING", "BLPOP jobs 0.01"},
		"a command that names no key":     {otherUser, "INFO keyspace"},
		"a script that declares no write": {otherUser, "EVAL return(redis.call('GET','data')) 0"},
	} {
		t.Run(name, func(t *testing.T) {
			server, network, p := setUpRelayed(t, noSelfCheck)
			server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
			data := p.cacheOld(network, "data")
			other := p.dial(row.login, "GET unrelated", "EVAL return(1) 0")
			data.replace(server)
			sendAll(other, row.commands)
			data.wantNew()
		})
	}
}

func TestARefillThatNobodyWaitsForOrdersLaterReads(t *testing.T) {
	server, network, p := setUpRelayed(t, noSelfCheck)
	data := p.cacheOld(network, "data")
	other := p.dial("SELECT 1", "SET flag down")
	for range 50 { // a hot key is read again as soon as it is invalidated
		p.warm(other, "GET flag", "down")
	}
	outsider := redistest.Dial(t, server.Addr)
	data.replace(server)
	before := p.Status().Refills
	outsider.Run("SELECT 1", "SET flag up")
	eventually(t, "the flag has been read again", func() bool {
		return p.Status().Refills > before && other.Do("NEARSIDE", "KEY", "flag").Info("cached") == "yes"
	})
	p.warm(other, "GET flag", "up")
	data.wantNew()
}

func TestAReadThatIsBehindWaitsForABarrierAndThenHits(t *testing.T) {
	server, network, p := setUpRelayed(t, noSelfCheck)
	data := p.cacheOld(network, "data")
	other := p.dial("SELECT 1", "INCR n")
	p.warm(data.reader, "GET data", "old")
	data.shared.Hold()
	other.Run("INCR n")
	before, gets := p.Status(), server.Calls("get")
	data.reader.Send("NEARSIDE HELP", "GET data")
	data.reader.Next() // which shows that the proxy has the read
	data.reader.ExpectSilence()
	data.shared.Release()
	data.reader.Expect("old")
	data.reader.Run("PING") // which ends the read's round trip, and so has it counted
	after := p.Status()
	equal(t, "the number of hits", after.Hits-before.Hits, 1)
	equal(t, "the number of waits for order", after.Unsaved[status.NeedOrder]-before.Unsaved[status.NeedOrder], 1)
	equal(t, "the number of GETs that Redis ran", server.Calls("get"), gets)
}

func TestRepliesThatShowNothingLeaveHitsImmediate(t *testing.T) {
	server, network, p := setUpRelayed(t, noSelfCheck, "answer-locally: []")
	server.Do("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
	data := p.cacheOld(network, "data")
	watcher, subscriber, newcomer := p.dial("WATCH other"), p.dial("SUBSCRIBE a"), p.dial("PING")
	data.replace(server)
	watcher.Run("MULTI", "INCR n")
	subscriber.Run("UNSUBSCRIBE a")
	newcomer.Run("AUTH ann pw", "HELLO 3", "SELECT 1", "CLIENT SETNAME worker")
	p.hit(data.reader, "GET data", "old")
}

func TestHitsStayImmediateBesideMissesInAnotherDatabase(t *testing.T) {
	d := setUpFar(t)
	_, s := d.stages(t)
	s.play("reader: SELECT 1")
	reads := repeated(20, "reader: GET k", " | ")
	key := 0
	trips := steadyMedian(func() int {
		s.play(reads)
		key++
		return d.trips(s, numbered("GET new:", key)+" | "+reads)
	})
	atMost(t, "the count of trips for a miss and 20 reads", trips, 1)
}

// jitteryProxy starts a proxy with a network of its own, on which one connection often
// overtakes another.
func jitteryProxy(t *testing.T, server *redistest.Server) *nearside {
	t.Helper()
	network := startRelay(t, server.Addr)
	network.Delay(0, 2*time.Millisecond)
	return startProxy(t, upstreamAt(network.Addr), cacheWith())
}

// worker is an application's thread, whose pool spreads its work over two connections. It
// runs outside the test's goroutine, so after an error it only returns empty replies.
type worker struct {
	first, second *conn
	err           error
}

func (p *nearside) newWorker() *worker { return &worker{first: p.dial(), second: p.dial()} }

func (w *worker) do(c *conn, command string) reply {
	if w.err != nil {
		return ""
	}
	var got reply
	got, w.err = c.TryDo(strings.Fields(command)...)
	if w.err == nil && got.IsError() {
		w.err = fmt.Errorf("%s: %v", command, got)
	}
	return got
}

// contend has a worker on each proxy try to add one to a counter, until so many tries have
// succeeded. It then checks that the counter has them all.
func contend(t *testing.T, proxies []*nearside, counter string, updates int64, try func(*worker) bool) {
	t.Helper()
	var workers []*worker
	for _, p := range proxies {
		w := p.newWorker()
		w.first.Run("SET " + counter + " 0")
		p.warm(w.second, "GET "+counter, "0")
		workers = append(workers, w)
	}
	var succeeded atomic.Int64
	var failed atomic.Bool
	var running sync.WaitGroup
	for _, w := range workers {
		running.Go(func() {
			for succeeded.Load() < updates && !failed.Load() {
				w.do(w.second, "GET "+counter) // as other threads would, which keeps it cached
				if try(w) {
					succeeded.Add(1)
				}
				if w.err != nil {
					failed.Store(true)
				}
			}
		})
	}
	running.Wait()
	for _, w := range workers {
		equal(t, "a worker's error", w.err, nil)
	}
	total := workers[0].first.Do("INCRBY", counter, "0").Int()
	equal(t, "the counter", int64(total), succeeded.Load())
}

// Spring Data sends WATCH and the transaction on one connection, and the read on another.
func TestNoUpdateIsLostUnderAWatchOnAnotherConnection(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxies := []*nearside{jitteryProxy(t, server), jitteryProxy(t, server), jitteryProxy(t, server)}
	contend(t, proxies, "counter", 300, func(w *worker) bool {
		w.do(w.first, "WATCH counter")
		value := w.do(w.second, "GET counter").Int()
		w.do(w.first, "MULTI")
		w.do(w.first, numbered("SET counter ", value+1))
		return w.do(w.first, "EXEC").String() == "[OK]"
	})
}

// swapGrants are the rules of a user who may see a SWAPDB in INFO, and of one who may not.
var swapGrants = map[string]string{"with INFO": "+@all", "without INFO": "+@all -info"}

func TestASwapThroughAnotherProxyIsSeenOnceItIsAnswered(t *testing.T) {
	t.Parallel()
	for name, rules := range swapGrants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "user default on nopass ~* &* "+rules)
			redistest.Dial(t, server.Addr).Run("SET data old", "SELECT 1", "SET data new")
			a := startProxy(t, upstreamAt(server.Addr), cacheWith(noSelfCheck))
			b := startProxy(t, upstreamAt(server.Addr), cacheWith(noSelfCheck))
			c := b.dial()
			b.warm(c, "GET data", "old")
			a.dial("SWAPDB 0 1")
			c.Want("SET lock me NX", "OK")
			c.Want("GET data", "new")
		})
	}
}

func TestWithoutInfoASampleShowsAnOutsideSwap(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user default on nopass ~* &* +@all -info")
	outsider := redistest.Dial(t, server.Addr)
	const keys = 20
	for i := range keys {
		outsider.Run("SELECT 0", numbered("SET page:", i)+" old", "SELECT 1", numbered("SET page:", i)+" new")
	}
	p := startProxy(t, upstreamAt(server.Addr), cacheWith(noSelfCheck))
	c := p.dial()
	for i := range keys {
		p.warm(c, numbered("GET page:", i), "old")
	}
	outsider.Run("SWAPDB 0 1")
	soon(t, 2, "the swap shows", func() bool { return c.Do("GET", "page:0").String() == "new" })
	for i := range keys { // one mismatch empties them all
		c.Want(numbered("GET page:", i), "new")
	}
}
