package integration

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// A pooled connection brings its next borrower nothing of the last one's.

// borrowers is more clients than a pool here has connections, so that together they get them all.
const borrowers = 6

// leave closes a client, and waits until the proxy has taken its connection back.
func (p *nearside) leave(c *conn) {
	p.t.Helper()
	c.Close()
	eventually(p.t, "no connection is on loan", func() bool { return p.Status().Nodes[0].Privates == 0 })
}

// stray starts the second of two replies to one request.
const stray = "+stray"

// dialBorrowers returns new clients whose logins Redis has confirmed. Call it before the relay holds
// a pooled connection, since the check of a login could land on that one and wait there.
func (p *nearside) dialBorrowers() (workers []*conn) {
	p.t.Helper()
	for range borrowers {
		workers = append(workers, p.dial("INCR borrowers"))
	}
	return workers
}

// blockBorrowers has clients wait for a job, each on a connection of its own.
func (p *nearside) blockBorrowers(server *redistest.Server, workers []*conn) {
	p.t.Helper()
	for i, c := range workers {
		c.Send("BLPOP jobs 0")
		awaitBlocked(p.t, server, numbered("", i+1))
	}
}

// popBesideAStrayReply lets a stray reply go while clients wait for their jobs.
func (p *nearside) popBesideAStrayReply(server *redistest.Server, network *relay.Relay, workers []*conn) {
	p.t.Helper()
	p.blockBorrowers(server, workers)
	network.Partition(false)
	for _, c := range workers {
		server.Do("RPUSH", "jobs", "mine")
		c.Expect("[jobs mine]")
	}
}

// Redis 8.8 leaves the line break in this error, so that it reads as two replies.
func TestTheRestOfAFunctionsErrorReachesNoOtherClient(t *testing.T) {
	server, network, p := setUpRelayed(t)
	const library = "#!lua name=l\nlocal x = redis['a\\r\\n" + stray + "']"
	workers := p.dialBorrowers()
	first := p.dial("GET k")
	direct := redistest.Dial(t, server.Addr).Do("FUNCTION", "LOAD", library)
	if !strings.Contains(direct.Text(), stray) { // other servers give one reply, which passes whole
		network.HoldFrom(relay.Replies, stray)
	}
	equal(t, "the error", first.Do("FUNCTION", "LOAD", library), direct)
	p.leave(first)
	p.popBesideAStrayReply(server, network, workers)
}

func TestAStrayReplyOnAPooledConnectionReachesNoOtherClient(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	network := startFramedRelay(t, server.Addr)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith())
	workers := p.dialBorrowers()
	network.ReplaceInReplies(`\r\ntwice\r\n$`, "${0}"+stray+"\r\n")
	network.HoldFrom(relay.Replies, stray)
	first := p.dial("RPUSH earlier twice")
	first.Want("BLPOP earlier 0", "[earlier twice]")
	p.leave(first)
	p.popBesideAStrayReply(server, network, workers)
}

func TestTheNextBorrowerHasNothingOfTheLastOnesSettings(t *testing.T) {
	t.Parallel()
	// A server that lacks a setting refuses it, and then has nothing to show.
	for _, row := range []struct{ commands, trace string }{
		{"CLIENT SETINFO lib-name earlier; WATCH k; UNWATCH", "earlier"},
		{"CLIENT SETINFO lib-ver earlier; BLPOP none 0.01", "earlier"},
		{"WATCH k; CLIENT SETINFO lib-name earlier; RESET", "earlier"},
		{"CLIENT SETNAME earlier; WATCH k; UNWATCH", "earlier"},
		{"CLIENT NO-EVICT on; RESET", "flags=be"},
	} {
		t.Run(row.commands, func(t *testing.T) {
			server, p := setUp(t)
			first := p.dial("GET k")
			sendAll(first, row.commands)
			p.leave(first)
			p.blockBorrowers(server, p.dialBorrowers())
			for client := range strings.Lines(server.Do("CLIENT", "LIST").Text()) {
				if strings.Contains(client, " flags=b") && strings.Contains(client, row.trace) {
					t.Errorf("a later borrower is %s", client)
				}
			}
		})
	}
}

// Redis remembers the id of a connection that has tracked a key, whatever that does later.
func TestTheNextBorrowerGetsNoInvalidationOfTheLastOnesKeys(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"CLIENT TRACKING OFF", "RESET"} {
		t.Run(ending, func(t *testing.T) {
			server, p := setUp(t)
			p.leave(p.dial("HELLO 3", "CLIENT TRACKING ON", "GET session:earlier", ending))
			var later []*conn
			for range borrowers {
				later = append(later, p.dial("HELLO 3", "CLIENT TRACKING ON", "GET own"))
			}
			server.Do("SET", "session:earlier", "v")
			server.Do("SET", "own", "v")
			for _, c := range later {
				c.Expect("[invalidate [own]]")
			}
		})
	}
}

func TestAConnectionThatWasLeftCleanIsUsedAgain(t *testing.T) {
	_, network, p := setUpRelayed(t)
	c := p.dial("GET k")
	const rounds = 30
	before := network.Dials()
	for range rounds {
		c.Run("WATCH k", "MULTI", "RPUSH jobs job", "EXEC", "BLPOP jobs 0", "SUBSCRIBE news", "UNSUBSCRIBE news")
	}
	atMost(t, "the number of dials", network.Dials()-before, rounds/3) // housekeeping dials too
}
