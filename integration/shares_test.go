package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// Fair shares: what a client has on the shared connection delays all the others, so it may have
// only a little there. These tests count the bytes and the commands ahead of a neighbour.

// largeReads returns GETs of so many of storeLarge's keys, from the first one given.
func largeReads(first, count int) (commands []string) {
	for i := range count {
		commands = append(commands, numbered("GET large", first+i))
	}
	return commands
}

func mustReadBulks(t *testing.T, c *conn, n, size int) {
	t.Helper()
	if err := discardBulks(c, n, size); err != nil {
		t.Fatal(err)
	}
}

func (p *nearside) dialMany(n int, commands ...string) (clients []*conn) {
	for range n {
		clients = append(clients, p.dial(commands...))
	}
	return clients
}

func (p *nearside) closedSharedConns() int { return int(p.Status().Flushes[status.CauseDisconnect]) }

func TestUploadsPutLittleAheadOfANeighbour(t *testing.T) {
	set := resp.Command("SET", "upload", strings.Repeat("v", 100_000))
	for name, c := range map[string]struct{ clients, each, mostAhead int }{
		"a few pipelines":   {clients: 3, each: 30, mostAhead: 1_600_000},
		"many single calls": {clients: 90, each: 1, mostAhead: 2_400_000},
	} {
		t.Run(name, func(t *testing.T) {
			server, network, p := setUpRelayed(t)
			neighbour := p.dial("INCR n")
			uploaders := p.dialMany(c.clients, "INCR n")
			shared := sharedConnOf(t, network)
			shared.Requests.Hold()
			for _, uploader := range uploaders {
				uploader.SendBytes(slices.Repeat(set, c.each))
			}
			eventually(t, "the uploads have been read", func() bool {
				diverted := server.Calls("set")
				return int(p.Status().ClientMemory)/len(set)+diverted >= c.clients*c.each
			})
			neighbour.Send("INCR neighbour")
			atMost(t, "the bytes ahead of the neighbour", awaitHeld(t, shared.Requests, "neighbour"), c.mostAhead)

			shared.Release()
			neighbour.Expect("1")
			for _, uploader := range uploaders {
				uploader.Expect(slices.Repeat([]string{"OK"}, c.each)...)
			}
		})
	}
}

func TestAPipelineOfSlowCommandsPutsFewAheadOfANeighbour(t *testing.T) {
	_, network, p := setUpRelayed(t)
	neighbour, c := p.dial("SADD a 1", "SADD b 2"), p.dial("INCR n")
	shared := sharedConnOf(t, network)
	shared.Requests.Hold()
	for i := range 1000 { // one by one, so that the pipeline's end is not in sight
		c.Send(numbered("SUNIONSTORE union a b set", i))
	}
	neighbour.Send("INCR neighbour")
	end := awaitHeld(t, shared.Requests, "neighbour")
	atMost(t, "the commands ahead of the neighbour", strings.Count(string(shared.Requests.Held()[:end]), "SUNIONSTORE"), 16)

	shared.Release()
	neighbour.Expect("1")
	c.Expect(slices.Repeat([]string{"2"}, 1000)...)
}

func TestBatchesOfLargeMissesAreFetchedOnceAndCached(t *testing.T) {
	const batches, each, size = 4, 40, 400_000
	server := redistest.Start(t)
	storeLarge(server, batches*each, size)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith("self-check: 0"))
	c, neighbour := p.dial(), p.dial()
	p.warm(neighbour, "GET k", "nil")
	before := server.Calls("get")
	for batch := range batches {
		for i := range 20 {
			c.Want(numbered("GET small", batch*20+i), "nil")
		}
		c.Send(largeReads(batch*each, each)...)
		mustReadBulks(t, c, each, size)
	}
	equal(t, "the number of closed shared connections", p.closedSharedConns(), 0)
	atMost(t, "the number of GETs", server.Calls("get")-before, batches*(20+each)+10) // the proxy samples a few

	hits := p.Status().Hits
	c.Send(largeReads(0, batches*each)...)
	mustReadBulks(t, c, batches*each, size)
	equal(t, "the number of hits", p.Status().Hits-hits, batches*each)
}

func TestRepliesFarOverTheirEstimateCloseTheSharedConnectionOnceAtMost(t *testing.T) {
	const batches, each, size = 3, 100, 600_000
	server := redistest.Start(t)
	storeLarge(server, batches*each, size)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	for batch := range batches {
		c := p.dial("GET small") // nothing is known of a new client
		c.Send(largeReads(batch*each, each)...)
		mustReadBulks(t, c, each, size)
	}
	atMost(t, "the number of closed shared connections", p.closedSharedConns(), 1)
}

func TestClientsThatEachStayUnderRedisOutputLimitAreNotClosedTogether(t *testing.T) {
	const clients, rounds = 40, 3
	for _, size := range []int{100_000, 400_000} {
		server := redistest.Start(t, "client-output-buffer-limit normal 1mb 0 0")
		storeLarge(server, clients*rounds, size)
		p := startProxy(t, upstreamAt(server.Addr), cacheWith())
		readers := p.dialMany(clients, "GET small")
		meanwhile(t, counting(p.dial()), func() {
			for round := range 2 * rounds { // new keys, and then the same again
				for i, c := range readers {
					c.Send(numbered("GET large", round%rounds*clients+i))
				}
				for _, c := range readers {
					mustReadBulks(t, c, 1, size)
				}
			}
		})
		equal(t, "the number of closed shared connections", p.closedSharedConns(), 0)
		p.warm(readers[0], "GET k", "nil")
	}
}

func TestAnOutputLimitThatRedisHidesClosesTheSharedConnectionSeldom(t *testing.T) {
	const clients, rounds, size = 40, 8, 100_000
	server := redistest.Start(t, "client-output-buffer-limit normal 1mb 0 0", "user default on nopass ~* &* +@all -config")
	storeLarge(server, clients*rounds, size)
	network := startRelay(t, server.Addr)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith())
	readers := p.dialMany(clients, "GET small")
	for round := range rounds {
		readers[0].Run("INCR n")
		shared := sharedConnOf(t, network)
		shared.Requests.Hold() // so that Redis gets the round's reads at once
		for i, c := range readers {
			c.Send(numbered("GET large", round*clients+i))
		}
		p.dial("NEARSIDE INFO") // which is read after them
		shared.Release()
		for _, c := range readers {
			mustReadBulks(t, c, 1, size)
		}
	}
	atMost(t, "the number of closed shared connections", p.closedSharedConns(), 2)
}

func TestAPipelineUnderRedisOutputLimitIsCachedOnceItHasBeenMeasured(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "client-output-buffer-limit normal 1mb 0 0")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	c := p.dial(strings.Split(repeated(10, "SET k# value", ";"), ";")...)
	reads := strings.Split(repeated(10, "GET k#", ";"), ";")
	for range 2 {
		c.Send(reads...)
		c.Expect(slices.Repeat([]string{"value"}, len(reads))...)
	}
	p.hit(c, reads[len(reads)-1], "value")
}

func TestReadsGoOnWhileWritesArePaused(t *testing.T) {
	server, p := setUp(t, "max-staleness: 200ms")
	reader, writer, transaction := p.dial("SET k v"), p.dial("INCR n"), p.dial("DEL set")
	p.warm(reader, "GET k", "v")
	server.Do("CLIENT", "PAUSE", "600000", "WRITE")
	writer.Send("INCR n", "GET n")
	eventually(t, "the write is held up", func() bool { return server.Do("INFO").Info("blocked_clients") == "1" })

	transaction.Send("MULTI", "SRANDMEMBER set", "GET n", "EXEC")
	reader.Want("GET missing", "nil") // they have queued behind the write
	transaction.Expect("OK", "QUEUED", "QUEUED", "[nil 1]")
	reader.Want("GET k", "v")
	reader.Send("MULTI", "GET n", "EXEC")
	reader.Expect("OK", "QUEUED", "[1]")
	p.dial().Want("GET n", "1")
	writer.ExpectSilence()

	server.Do("CLIENT", "UNPAUSE")
	writer.Expect("2", "2")
	reader.Want("GET n", "2")
	transaction.Want("GET n", "2")
	p.warm(reader, "GET k", "v")
}

func TestLargeFillsTakeTurnsWhileRedisStalls(t *testing.T) {
	const clients, size = 300, 100_000
	server, network, p := setUpRelayed(t)
	storeLarge(server, clients, size)
	readers := p.dialMany(clients)
	for i, c := range readers { // so that their sizes are known
		c.Send(numbered("GET large", i))
		mustReadBulks(t, c, 1, size)
	}
	server.Do("FLUSHALL")
	storeLarge(server, clients, size)
	neighbour := p.dial("INCR n")
	shared, dials := sharedConnOf(t, network), network.Dials()

	shared.Requests.Hold()
	for i, c := range readers {
		c.Send(numbered("GET large", i))
	}
	neighbour.Send("GET neighbour")
	end := awaitHeld(t, shared.Requests, "neighbour")
	atMost(t, "the fills ahead of the neighbour", strings.Count(string(shared.Requests.Held()[:end]), "PTTL"), 25)
	shared.Release()
	for _, c := range readers {
		mustReadBulks(t, c, 1, size)
	}
	atMost(t, "the number of dials", network.Dials()-dials, 1)

	hits := p.Status().Hits
	readers[0].Send(largeReads(0, clients)...)
	mustReadBulks(t, readers[0], clients, size)
	equal(t, "the number of hits", p.Status().Hits-hits, clients)
}

// The settings are those that the proxy chooses in a container of 128 MiB.
func TestLongPipelinesOfLargeReadsFitASmallContainer(t *testing.T) {
	const count, size = 300, 900_000
	t.Setenv("GOMEMLIMIT", "67MiB")
	server := redistest.Start(t)
	storeLarge(server, count, size)
	for name, c := range map[string]struct{ before, after []string }{
		"ahead of a write": {after: []string{"INCR n"}},
		"behind a write":   {before: []string{"SET n 0"}},
	} {
		t.Run(name, func(t *testing.T) {
			d := startDaemon(t, upstreamAt(server.Addr), cacheWith("maxmemory: 38mb"), "limits: {max-client-memory: 32mb}")
			client := d.dial("GET small", "GET other")
			meanwhile(t, counting(d.dial("DEL neighbour")), func() {
				client.Send(slices.Concat(c.before, largeReads(0, count), c.after)...)
				for range c.before {
					_, _ = client.Read(make([]byte, len("+OK\r\n")))
				}
				mustReadBulks(t, client, count, size)
			})
			d.stayedUnder(134)
		})
	}
}

func TestBulkTakesTurnsOnTheSharedConnectionWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	const sets = 30
	p := startProxy(t, upstreamAt(redistest.Start(t, "maxclients 8").Addr), cacheWith())
	c := p.dial("INCR n")
	contains(t, exhaust(t, p.dialMany(10, "INCR n")), "max number of clients")
	c.SendBytes(slices.Repeat(resp.Command("SET", "k", strings.Repeat("v", 100_000)), sets))
	c.Expect(slices.Repeat([]string{"OK"}, sets)...)
}

func TestAClientThatReadsLateIsSlowedAndNotClosed(t *testing.T) {
	const count, size = 28, 1_000_000
	server := redistest.Start(t)
	storeLarge(server, count, size)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith(), "limits: {max-output-buffer: 4mb}")
	c := p.dial("GET small")
	c.Send(largeReads(0, count)...)
	eventually(t, "Redis has answered them all", func() bool { return p.Status().CachedKeys > count })
	atMost(t, "the clients' buffers", int(p.Status().ClientMemory), 4<<20)
	mustReadBulks(t, c, count, size)
}

func TestABurstOfLargeMissesFromManyClientsKeepsTheCache(t *testing.T) {
	for _, c := range []struct{ clients, each, size int }{{60, 8, 100_000}, {100, 1, 500_000}} {
		server := redistest.Start(t)
		network := startRelay(t, server.Addr)
		p := startProxy(t, upstreamAt(network.Addr), cacheWith())
		storeLarge(server, c.clients*c.each, c.size)
		readers := p.dialMany(c.clients, "GET small")
		shared := sharedConnOf(t, network)
		shared.Requests.Hold()
		for i, reader := range readers {
			reader.Send(largeReads(i*c.each, c.each)...)
		}
		awaitHeld(t, shared.Requests, numbered("large", c.clients*c.each-1))
		shared.Release()
		for _, reader := range readers {
			mustReadBulks(t, reader, c.each, c.size)
		}
		equal(t, "the number of closed shared connections", p.closedSharedConns(), 0)
	}
}

func TestReadsStayWithinRedisOutputLimitWhileRedisIsFull(t *testing.T) {
	const clients, size = 40, 100_000
	t.Parallel()
	server := redistest.Start(t, "client-output-buffer-limit normal 1mb 0 0", "maxclients 8")
	storeLarge(server, clients, size)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	readers := p.dialMany(clients, "INCR n")
	contains(t, exhaust(t, p.dialMany(10, "INCR n")), "max number of clients")
	for i, c := range readers {
		c.Send(numbered("GET large", i))
	}
	for _, c := range readers {
		mustReadBulks(t, c, 1, size)
	}
	equal(t, "the number of closed shared connections", p.closedSharedConns(), 0)
}

func TestKeysThatWereAbsentDoNotPassRedisOutputLimitWhenTheyAreFilled(t *testing.T) {
	const clients, size = 40, 100_000
	server := redistest.Start(t, "client-output-buffer-limit normal 1mb 0 0")
	p := startProxy(t, upstreamAt(server.Addr), cacheWith())
	readers := p.dialMany(clients, "INCR n")
	readers[0].Send(largeReads(0, clients)...)
	readers[0].Expect(slices.Repeat([]string{"nil"}, clients)...)
	storeLarge(server, clients, size)
	server.Do("CLIENT", "PAUSE", "200") // so that Redis gets the reads at once
	for i, c := range readers {
		c.Send(numbered("GET large", i))
	}
	for _, c := range readers {
		mustReadBulks(t, c, 1, size)
	}
	equal(t, "the number of closed shared connections", p.closedSharedConns(), 0)
}
