package integration

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

func TestTransactionsKeepRedisSemantics(t *testing.T) {
	_, p := setUp(t)
	c, other := p.dial("SET k 1"), p.dial()
	p.warm(c, "GET k", "1")
	c.Send("MULTI", "GET k", "INCR k", "MULTI", "GET k", "EXEC", "GET k")
	c.Expect("OK", "QUEUED", "QUEUED", "-ERR…", "QUEUED")
	if c.Next().IsError() { // Valkey 9 aborts for the nested MULTI
		c.Expect("1")
		c.Run("INCR k")
	} else {
		c.Expect("2")
	}
	p.warm(c, "GET k", "2")

	c.Want("WATCH k", "OK")
	p.miss(c, "GET k", "2")
	other.Run("INCR k")
	c.Send("MULTI", "SET k lost", "EXEC")
	c.Expect("OK", "QUEUED", "nil")
	p.warm(c, "GET k", "3")

	c.Send("MULTI", "GET", "SET k lost", "EXEC", "MULTI", "SET k lost", "DISCARD")
	c.Expect("OK", "-ERR wrong number…", "QUEUED", "-EXECABORT…", "OK", "QUEUED", "OK")
	p.hit(c, "GET k", "3")

	c.Send("MULTI", "SELECT 1", "SET k one", "EXEC")
	c.Expect("OK", "QUEUED", "QUEUED", "[OK OK]")
	c.Want("GET k", "one")
	p.warm(other, "GET k", "3")
}

func awaitBlocked(t *testing.T, server *redistest.Server, clients string) {
	t.Helper()
	eventually(t, clients+" clients are blocked", func() bool { return server.Do("INFO").Info("blocked_clients") == clients })
}

func TestCommandsBehindABlockingOneWaitForIt(t *testing.T) {
	server, p := setUp(t)
	c, other := p.dial("SET k old"), p.dial()
	p.warm(c, "GET k", "old")
	c.Send("BLPOP jobs 0", "GET k", "SET done 1")
	awaitBlocked(t, server, "1")
	c.Send("NEARSIDE CONFIG GET mode")
	c.ExpectSilence()
	other.Want("GET done", "nil")
	other.Run("SET k new", "RPUSH jobs a")
	c.Expect("[jobs a]", "new", "OK", "[mode cache]")
	p.warm(c, "GET k", "new")
}

func TestAClientThatLeavesWhileBlockedTakesNoJob(t *testing.T) {
	server, p := setUp(t)
	for _, commands := range [][]string{{"BLPOP jobs 0"}, {"BLPOP jobs 0", "NEARSIDE INFO"}, {"XREAD BLOCK 0 STREAMS x $"}} {
		c := p.dial()
		c.Send(commands...)
		awaitBlocked(t, server, "1")
		c.Close()
		awaitBlocked(t, server, "0")
	}
	p.dial("RPUSH jobs a").Want("LLEN jobs", "1")
}

func TestPubSubInBothProtocols(t *testing.T) {
	server, p := setUp(t)
	server.Do("CONFIG", "SET", "notify-keyspace-events", "K$")
	old, modern, publisher := p.dial("GET k"), p.dial("HELLO 3"), p.dial()
	for _, c := range []*conn{old, modern} {
		c.Send("SUBSCRIBE a b", "PSUBSCRIBE __keyspace*")
		c.Expect("[subscribe a 1]", "[subscribe b 2]", "[psubscribe __keyspace* 3]")
	}
	old.Want("GET k", "-ERR Can't execute…")
	old.Want("PING", "[pong ]")
	modern.Want("GET k", "nil")
	publisher.Want("PUBSUB NUMSUB a", "[a 2]")
	publisher.Want("PUBLISH a hello", "2")
	publisher.Run("SET k v")
	for _, c := range []*conn{old, modern} {
		c.Expect("[message a hello]", "[pmessage __keyspace* __keyspace@0__:k set]")
		c.Send("UNSUBSCRIBE", "PUNSUBSCRIBE", "UNSUBSCRIBE", "GET k")
		c.Expect("[unsubscribe…", "[unsubscribe…", "[punsubscribe __keyspace* 0]", "[unsubscribe nil 0]", "v")
		p.warm(c, "GET k", "v")
		if redistest.AtLeast(7) {
			c.Want("SSUBSCRIBE s", "[ssubscribe s 1]")
			publisher.Want("SPUBLISH s hello", "1")
			c.Expect("[smessage s hello]")
			c.Want("SUNSUBSCRIBE", "[sunsubscribe s 0]")
			publisher.Run("PING") // the shared connection may have to catch up with those
			p.hit(c, "GET k", "v")
		}
	}
}

func TestMonitorStreamsUntilReset(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("MONITOR")
	p.dial("SET watched v")
	eventually(t, "MONITOR shows the write", func() bool { return strings.Contains(c.Next().Text(), `"watched"`) })
	c.Send("RESET")
	eventually(t, "RESET is answered", func() bool { return c.Next().Text() == "RESET" })
	p.warm(c, "GET watched", "v")
}

func TestMonitorCausesNoTrafficOfItsOwn(t *testing.T) {
	server, p := setUp(t)
	c := p.dial("SET k v")
	p.warm(c, "GET k", "v")
	c.Run("MONITOR")
	server.Do("ECHO", "news")
	eventually(t, "MONITOR falls silent", func() bool {
		_, err := c.TryNext(50 * time.Millisecond)
		return err != nil
	})
}

func TestAClientsOwnTrackingWorks(t *testing.T) {
	_, p := setUp(t)
	writer, listener := p.dial("SET k 1"), p.dial()
	p.warm(writer, "GET k", "1")
	id := listener.Do("CLIENT", "ID").Text()
	listener.Run("SUBSCRIBE __redis__:invalidate")
	modern, old := p.dial("HELLO 3", "CLIENT TRACKING ON"), p.dial("CLIENT TRACKING ON REDIRECT "+id)
	p.miss(modern, "GET k", "1")
	p.miss(old, "GET k", "1")
	writer.Run("SET k 2")
	modern.Expect("[invalidate [k]]")
	listener.Expect("[message __redis__:invalidate [k]]")
	modern.Run("CLIENT TRACKING OFF")
	p.warm(modern, "GET k", "2")
}

func TestClientReplySilencesOnlyItsClient(t *testing.T) {
	_, p := setUp(t)
	c, other := p.dial("SET n 0"), p.dial()
	p.warm(other, "GET n", "0")
	c.Send("CLIENT REPLY OFF", "INCR n", "GET n", "CLIENT REPLY ON", "CLIENT REPLY SKIP", "INCR n", "GET n")
	c.Expect("OK", "2")
	other.Want("GET n", "2")
}

func TestResetForgetsTheConnectionsState(t *testing.T) {
	_, p := setUp(t)
	for _, state := range []string{"PING", "MULTI", "WATCH k", "SUBSCRIBE a"} {
		c := p.dial("SET k zero", "HELLO 3", "SELECT 1", "CLIENT SETNAME me", state)
		c.Want("RESET", "RESET")
		equal(t, "the name, in RESP2", c.Do("CLIENT", "GETNAME"), "$-1\r\n")
		p.warm(c, "GET k", "zero")
	}
}

func TestQuitAndHalfCloseGetTheirReplies(t *testing.T) {
	_, p := setUp(t)
	c := p.dial()
	c.Send("SET k v", "GET k", "QUIT", "SET k never")
	c.Expect("OK", "v", "OK")
	c.ExpectClosed()
	for range 20 {
		c = p.dial()
		c.Send("GET k", "DEL n", "INCR n", "MULTI", "INCR n", "EXEC")
		if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
			t.Fatal(err)
		}
		c.Expect("v", "…", "1", "OK", "QUEUED", "[2]")
		c.ExpectClosed()
	}
}

func TestHalfCloseLosesNothingBehindACommandThatDidNotBlock(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *nearside{
		"one server": func(t *testing.T) *nearside { t.Helper(); _, p := setUp(t); return p },
		"a Cluster":  func(t *testing.T) *nearside { t.Helper(); _, p := setUpCluster(t, false); return p },
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t)
			for range 20 {
				c := p.dial("DEL k")
				c.Send("RPUSH k a", "XREAD STREAMS s 0", "WAIT 0 0", "RPUSH k b", "BLPOP k 0", "LLEN k", "BLPOP none 0", "RPUSH k never")
				if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
					t.Fatal(err)
				}
				c.Expect("1", "nil", "0", "2", "[k a]", "1")
				c.ExpectClosed()
				c = p.dial()
				c.Send("XREAD STREAMS s 0", "WATCH k", "WAIT 0 0", "MULTI", "RPUSH k c", "EXEC", "CLIENT ID", "XREAD STREAMS s 0")
				if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
					t.Fatal(err)
				}
				c.Expect("nil", "OK", "0", "OK", "QUEUED", "[2]", "…", "nil")
				c.ExpectClosed()
				p.dial().Want("LRANGE k 0 -1", "[b c]")
			}
		})
	}
}

func TestClientsCanFindAndKillEachOther(t *testing.T) {
	server, p := setUp(t)
	admin, named, blocked := p.dial(), p.dial("CLIENT SETNAME worker", "SELECT 2", "GET k"), p.dial("CLIENT SETNAME sleeper")
	id := blocked.Do("CLIENT", "ID").Text()
	contains(t, blocked.Do("CLIENT", "INFO").Text(), "id="+id+" ", "name=sleeper")
	list := admin.Do("CLIENT", "LIST").Text()
	equal(t, "the rows for worker", strings.Count(list, "name=worker "), 1)
	equal(t, "the rows for sleeper", strings.Count(list, "name=sleeper "), 1)
	blocked.Send("BLPOP jobs 0")
	awaitBlocked(t, server, "1")
	admin.Want("CLIENT UNBLOCK "+id, "1")
	blocked.Expect("nil")
	admin.Want("CLIENT KILL ID "+id, "1")
	blocked.ExpectClosed()
	admin.Want("CLIENT KILL ADDR "+named.LocalAddr().String(), "1")
	named.ExpectClosed()
}

func TestNoClientCanAddressTheSharedConnectionAsItsOwn(t *testing.T) {
	_, p := setUp(t)
	reader := p.dial()
	p.warm(reader, "GET k", "nil")
	for _, idOf := range []func(*conn) reply{
		func(c *conn) reply { return c.Do("CLIENT", "ID") },
		func(c *conn) reply { return c.Do("HELLO").Elements()[7] },
	} {
		c := p.dial("GET k", "CLIENT TRACKING OFF")
		c.Want("CLIENT KILL ID "+idOf(c).Text()+" SKIPME no", "1")
		c.ExpectClosed()
	}
	p.hit(reader, "GET k", "nil")
	p.dial("SET k v")
	reader.Want("GET k", "v")
}

func TestWaitCoversWritesThatTookTheSharedConnection(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	network := startRelay(t, server.Addr)
	redistest.Start(t, "replicaof "+strings.Replace(network.Addr, ":", " ", 1))
	p := startProxy(t, upstreamAt(server.Addr))
	eventually(t, "the replica follows", func() bool { return p.dial("SET k 0").Do("WAIT", "1", "50").Int() == 1 })
	network.Partition(true)
	fresh, used := p.dial(), p.dial("MULTI", "EXEC")
	for _, c := range []*conn{fresh, used, fresh} {
		c.Send("INCR k", "WAIT 1 50")
		c.Expect("…", "0")
	}
	network.Partition(false)
	fresh.Want("WAIT 1 0", "1")
	if redistest.AtLeast(7, 2) {
		server.Do("CONFIG", "SET", "appendonly", "yes")
		p.dial("INCR k").Want("WAITAOF 1 0 0", "[1 0]")
	}
}

func TestHandshakesTieUpNoConnection(t *testing.T) {
	server, p := setUp(t)
	p.warm(p.dial(), "GET k", "nil")
	for range 30 {
		c := p.dial("HELLO 3", "SELECT 0", "CLIENT SETNAME app", "INFO", "PING")
		c.Do("CLIENT", "SETINFO", "LIB-NAME", "lib")
		c.Do("CLIENT", "MAINT_NOTIFICATIONS", "ON")
		p.hit(c, "GET k", "nil")
	}
	opened := func() int { return reply("+" + server.Do("INFO").Info("total_connections_received") + "\r\n").Int() }
	before := opened()
	for range 50 {
		c := p.dial()
		p.hit(c, "GET k", "nil")
		c.Close()
	}
	if after := opened(); before > 10 || after > before+3 { // a poll may open a pooled connection meanwhile
		t.Fatalf("Redis has had %d connections, and then %d", before, after)
	}
}
