package integration

import (
	"context"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

// No job, write or reply is lost to the proxy's own stops, or to a client's half-close.

// workerUsers are a user who may run CLIENT UNBLOCK, and one whose pops wait in slices.
var workerUsers = map[string]string{"unblocked": "+@all", "sliced": "+@all -@admin +client|id"}

func forEachWorkerUser(t *testing.T, test func(t *testing.T, rules string)) {
	t.Parallel()
	for name, rules := range workerUsers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, "ACL SETUSER worker on >pw ~* "+rules)
		})
	}
}

// pushAmid has Redis see a job and what the proxy does for an event in one turn of its loop.
func pushAmid(t *testing.T, server *redistest.Server, push string, event func()) {
	t.Helper()
	producer := redistest.Dial(t, server.Addr)
	producer.Run("PING")
	server.Signal(syscall.SIGSTOP)
	producer.Send(push)
	event()
	time.Sleep(200 * time.Millisecond) // for the proxy to act; too little would only hide a fault
	server.Signal(syscall.SIGCONT)
	producer.Next()
}

// jobsTaken returns how many of the workers get a job before they are closed.
func jobsTaken(t *testing.T, workers []*conn) (taken int) {
	t.Helper()
	for _, worker := range workers {
		if got, open := nextUnlessClosed(t, worker); open {
			contains(t, got.String(), "job")
			taken++
		}
	}
	return taken
}

func TestNoJobIsLostWhenWorkersHaveToLeave(t *testing.T) {
	forEachWorkerUser(t, func(t *testing.T, user string) {
		for _, row := range []struct{ event, push, pop string }{
			{"stop", "LPUSH q job job", "BRPOP q 0"},
			{"stop", "LPUSH q job job", "BLMOVE q done LEFT LEFT 100"},
			{"stop", "ZADD q 1 job1 2 job2", "BZPOPMIN q 0"},
			{"reload", "LPUSH q job job", "BLPOP q 0"},
		} {
			server := redistest.Start(t)
			server.Do(strings.Fields(user)...)
			p := startProxy(t, upstreamAt(server.Addr), cacheWith())
			var workers []*conn
			for i := range 4 {
				workers = append(workers, p.dial("AUTH worker pw"))
				workers[i].Send(row.pop)
			}
			awaitBlocked(t, server, "4")
			elsewhere, over := p.Config(), make(chan struct{})
			elsewhere.Upstream.Address.Addr = redistest.Start(t).Addr
			pushAmid(t, server, row.push, func() {
				go func() {
					defer close(over)
					if row.event == "stop" {
						p.stop()
					} else {
						p.Reload(elsewhere)
					}
				}()
			})
			taken := jobsTaken(t, workers)
			<-over
			equal(t, row.pop+": the jobs taken or left", taken+server.Do("LLEN", "q").Int()+server.Do("ZCARD", "q").Int(), 2)
		}
	})
}

// Redis 6.2 and 7.0 crash if CLIENT UNBLOCK names a client that a pause is holding.
func TestAStopDuringAPauseOfWritesLeavesRedisRunning(t *testing.T) {
	server, p := setUp(t)
	worker := p.dial("RPUSH q job", "BRPOP q 0")
	server.Do("CLIENT", "PAUSE", "1000", "WRITE")
	worker.Send("BRPOP q 0")
	eventually(t, "the pop is held", func() bool { return strings.Contains(server.Do("CLIENT", "LIST").Text(), "flags=b") })
	p.stop()
	worker.ExpectClosed()
	equal(t, "the reply to PING", server.Do("PING").String(), "PONG")
}

func TestAStopRunsNoWriteBehindAPopThatGotNothing(t *testing.T) {
	forEachWorkerUser(t, func(t *testing.T, user string) {
		server := redistest.Start(t)
		server.Do(strings.Fields(user)...)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith())
		worker := p.dial("AUTH worker pw")
		worker.Send("BLPOP tokens 0", "GET k", "SET k v")
		awaitBlocked(t, server, "1")
		p.stop()
		worker.ExpectClosed()
		equal(t, "the number of keys", server.Do("DBSIZE").Int(), 0)
	})
}

func TestNoJobIsLostInAStopWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxclients 20")
	direct, p := redistest.Dial(t, server.Addr), startProxy(t, upstreamAt(server.Addr), cacheWith())
	direct.Run("PING")
	for range 25 {
		p.dial().Send("BRPOP q 0")
	}
	p.finds(status.StateFull)
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience/2)
	defer cancel()
	p.Shutdown(ctx)
	equal(t, "the error of a stop that waited in vain", ctx.Err(), nil)
	direct.Want("LPUSH q job", "1")
}

func TestNoJobIsLostInAnUpgradeWithTLSToRedis(t *testing.T) {
	forEachWorkerUser(t, func(t *testing.T, user string) {
		server, upstream := startSecured(t)
		server.Do(strings.Fields(user)...)
		d := startUpgradable(t, upstream, cacheWith(), "shutdown-timeout: 3s")
		workers := []*conn{d.dial("AUTH worker pw"), d.dial("AUTH worker pw")}
		for _, worker := range workers {
			worker.Send("BRPOP q 0")
		}
		awaitBlocked(t, server, "2")
		d.beginUpgrade()
		time.Sleep(2500 * time.Millisecond) // so that Redis is stopped for less than upstream.timeout
		pushAmid(t, server, "LPUSH q job", func() { d.await("has taken over", 1) })
		equal(t, "the jobs taken or left", jobsTaken(t, workers)+server.Do("LLEN", "q").Int(), 1)
	})
}

func TestAPopBehavesAlikeWhetherOrNotItWaitsInSlices(t *testing.T) {
	forEachWorkerUser(t, func(t *testing.T, user string) {
		server := redistest.Start(t)
		server.Do(strings.Fields(user)...)
		server.Do("XGROUP", "CREATE", "s", "BLOCK", "$", "MKSTREAM")
		d := startUpgradable(t, upstreamAt(server.Addr), cacheWith(), "shutdown-timeout: 1m")
		dial := func() *conn { return d.dial("AUTH worker pw") }
		patient, reader, timed, pipelining, woken := dial(), dial(), dial(), dial(), dial()
		id := woken.Do("CLIENT", "ID").Text()
		woken.Send("BLPOP none 0")
		eventually(t, "it is unblocked", func() bool { return server.Do("CLIENT", "UNBLOCK", id).Int() == 1 })
		woken.Expect("nil")
		pipelining.Send("BLPOP none -1", "BLPOP none 1_0", "MULTI", "BLPOP none 0", "EXEC", "BLPOP none 1.2", "INCR n")
		pipelining.Expect("-ERR…", "-ERR…", "OK", "QUEUED", "[nil]", "nil", "1")

		patient.Send("BRPOP q 0")
		reader.Send("XREADGROUP GROUP BLOCK c BLOCK 0 STREAMS s >")
		sent := time.Now()
		timed.Send("BLPOP none 2.5")
		awaitBlocked(t, server, "3")
		d.upgrade()
		timed.Expect("nil")
		if waited := time.Since(sent); waited < 2490*time.Millisecond {
			t.Errorf("a timeout of 2.5 s ended after %v", waited)
		}
		redistest.Dial(t, server.Addr).Run("LPUSH q job", "XADD s 1-1 f v")
		patient.Expect("[q job]")
		reader.Expect("[[s [[1-1 [f v]]]]]")
		if calls := server.Calls("brpop"); (calls > 1) != strings.Contains(user, "-@admin") {
			t.Errorf("Redis has run BRPOP %d times", calls)
		}
	})
}

func halfClose(t *testing.T, c *conn) {
	t.Helper()
	if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
}

func TestAHalfClosedPipelineOutlastsAStall(t *testing.T) {
	const writes = 2000
	server, p := setUp(t)
	c := p.dial("SET n 0")
	server.Signal(syscall.SIGSTOP)
	c.Send(slices.Repeat([]string{"INCR n"}, writes)...)
	halfClose(t, c)
	time.Sleep(time.Second)
	server.Signal(syscall.SIGCONT)
	for i := range writes {
		c.Expect(numbered("", i+1))
	}
	c.ExpectClosed()
}

func TestClientsThatHaveLeftGiveUpTheirDescriptorsDuringAPause(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	d := startDaemonWithin(t, 200, upstreamAt(server.Addr), cacheWith())
	watcher := d.dial("PING")
	server.Do("CLIENT", "PAUSE", "60000", "WRITE")
	for range 6 {
		for range 30 {
			c := d.dial()
			c.Send("INCR paused")
			c.Close()
		}
		time.Sleep(700 * time.Millisecond) // for which Redis has to have been silent
	}
	info := watcher.Do("NEARSIDE", "INFO")
	equal(t, "the number of refused clients", info.Info("rejected_clients"), "0")
	if info.Info("dropped_clients") == "0" {
		t.Error("no client was counted as dropped")
	}
	contains(t, d.Output(), "its place was needed")
}

func TestADepartedWorkerTakesNoJobWhateverItsState(t *testing.T) {
	forEachWorkerUser(t, func(t *testing.T, user string) {
		server := redistest.Start(t)
		server.Do(strings.Fields(user)...)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith())
		for _, state := range []string{"CLIENT ID", "WATCH k"} {
			for _, behind := range []string{"QUIT", "NEARSIDE INFO", "AUTH worker pw"} {
				c := p.dial("AUTH worker pw", state)
				c.Send("BLPOP jobs 0", behind)
				awaitBlocked(t, server, "1")
				leaving := p.Status().Clients - 1
				c.Close()
				eventually(t, "the proxy has seen it leave", func() bool { return p.Status().Clients == leaving })
				p.dial("RPUSH jobs a").Want("LPOP jobs", "a")
				awaitBlocked(t, server, "0")
			}
		}
	})
}

func TestAHalfCloseLosesNothingBehindAPopThatHadAJob(t *testing.T) {
	forEachWorkerUser(t, func(t *testing.T, user string) {
		server := redistest.Start(t)
		server.Do(strings.Fields(user)...)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith(), "limits: {max-in-flight: 4}")
		for range 10 {
			c := p.dial("AUTH worker pw", "CLIENT ID", "DEL n", "RPUSH jobs a b")
			c.Send("BLPOP jobs 0", "MULTI", "INCR n", "INCR n", "INCR n", "INCR n", "EXEC", "BLPOP jobs 0", "NEARSIDE CONFIG GET mode", "INCR n", "QUIT")
			halfClose(t, c)
			c.Expect("[jobs a]", "OK", "QUEUED", "QUEUED", "QUEUED", "QUEUED", "[1 2 3 4]", "[jobs b]", "[mode cache]", "5", "OK")
		}
	})
}

func TestASubscriptionInsideATransactionIsAnswered(t *testing.T) {
	server, p := setUp(t)
	for _, protocol := range []string{"HELLO 3", "HELLO 2"} {
		for _, queued := range [][]string{
			{"SET k 1", "SUBSCRIBE news"}, {"PSUBSCRIBE n*", "SET k 1"}, {"UNSUBSCRIBE"}, {"SUBSCRIBE a", "UNSUBSCRIBE a", "GET k"},
		} {
			var replies []string
			for _, c := range []*conn{redistest.Dial(t, server.Addr), p.dial()} {
				c.Run(protocol, "MULTI")
				c.Run(queued...)
				replies = append(replies, string(c.Do("EXEC")))
			}
			equal(t, "the reply to EXEC", replies[1], replies[0])
		}
	}
	c := p.dial("HELLO 3", "MULTI", "SET k 1", "SUBSCRIBE other")
	c.Want("EXEC", "[OK [subscribe other 1]]")
	server.Do("PUBLISH", "other", "hello")
	c.Expect("[message other hello]")
}
