package integration

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// Replies belong to their requests, whatever happens to the connections to Redis.

func startFramedRelay(t *testing.T, target string) *relay.Relay {
	t.Helper()
	network, err := relay.StartFramed(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(network.Close)
	return network
}

// nextUnlessClosed reads a frame, and returns false if the connection was closed first.
func nextUnlessClosed(t *testing.T, c *conn) (reply, bool) {
	t.Helper()
	got, err := c.TryNext(redistest.Patience)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("there is neither a reply nor a close")
	}
	return got, err == nil
}

func isRefusal(r reply) bool { return strings.HasPrefix(string(r), "-ERR nearside") }

// outcome is what a pipeline got and did.
type outcome struct {
	replies []string
	// counters are the key "@n" in databases 0 and 1.
	counters [2]int
}

// runPipeline sends commands in one piece, with a prefix of eight bytes for each "@".
func runPipeline(t *testing.T, addr string, outsider *conn, prefix string, commands []string) (o outcome) {
	t.Helper()
	c := redistest.Dial(t, addr)
	defer c.Close()
	c.Send(strings.Split(strings.ReplaceAll(strings.Join(commands, ";"), "@", prefix), ";")...)
	for range commands {
		got, open := nextUnlessClosed(t, c)
		if !open {
			break
		}
		o.replies = append(o.replies, strings.ReplaceAll(withoutID(got), prefix, "@"))
	}
	for db := range o.counters {
		outsider.Run(numbered("SELECT ", db))
		o.counters[db] = outsider.Do("GET", prefix+"n").Int()
	}
	return o
}

func TestAPipelineThatIsCutGetsRightRepliesOrARightPrefix(t *testing.T) {
	t.Parallel()
	for _, pipeline := range []string{
		"WATCH @w; MULTI; SET @w 1; INCR @n; EXEC; AUTH other pw; GET @w",
		"INCR @n; SELECT 1; MULTI; INCR @n; GET db; EXEC; SELECT 0; INCR @n",
		"GET db; RPUSH @l a b; BLPOP @l 0; HELLO 3 AUTH other pw; GET @none; INCR @n; WAIT 0 0; INCR @n",
		"SELECT 1; SUBSCRIBE @c; PING; UNSUBSCRIBE @c; INCR @n; CLIENT SETNAME a; RESET; INCR @n",
		"MULTI; INCR @n; SELECT 1; INCR @n; EXEC; EVAL return(redis.call('INCR',KEYS[1])) 1 @n; MULTI; INCR @n; DISCARD",
	} {
		t.Run(pipeline[:16], func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "user other on >pw ~* &* +@all")
			outsider, runs := redistest.Dial(t, server.Addr), 0
			outsider.Run("SET db zero", "SELECT 1", "SET db one")
			commands := strings.Split(pipeline+"; ACL WHOAMI; GET db; GET @n", "; ")
			run := func(t *testing.T, addr string, commands []string) outcome {
				runs++
				return runPipeline(t, addr, outsider, fmt.Sprintf("run%05d", runs), commands)
			}
			for _, cut := range []struct {
				name string
				way  relay.Direction
				warm bool
			}{{"first replies", relay.Replies, false}, {"replies", relay.Replies, true}, {"requests", relay.Requests, true}} {
				for frame, reached := 1, true; reached; frame++ {
					reached = false
					t.Run(numbered(cut.name+" ", frame), func(t *testing.T) {
						network := startFramedRelay(t, server.Addr)
						p := startProxy(t, upstreamAt(network.Addr), cacheWith())
						if cut.warm {
							run(t, p.addr, commands)
						}
						network.CutAfter(cut.way, frame)
						got := run(t, p.addr, commands)
						reached = network.CutAfter(cut.way, 0) == 0
						judgeCut(t, commands, got, func(commands []string) outcome { return run(t, server.Addr, commands) })
					})
				}
			}
		})
	}
}

// judgeCut compares an outcome with Redis's own, if it had refused what the proxy refused.
func judgeCut(t *testing.T, commands []string, got outcome, onRedis func([]string) outcome) {
	t.Helper()
	commands = slices.Clone(commands)
	for i, r := range got.replies {
		if isRefusal(reply(r)) {
			commands[i] = "REFUSED"
		}
	}
	want := onRedis(commands)
	for i, r := range got.replies {
		if r != want.replies[i] && commands[i] != "REFUSED" {
			t.Fatalf("reply %d, to %s, is wrong:\n got %q\nwant %q", i+1, commands[i], got.replies, want.replies)
		}
	}
	for db, n := range got.counters {
		if n > want.counters[db] || n < want.counters[db] && len(got.replies) == len(commands) {
			t.Errorf("database %d had %d increments, want %d; the replies were %q", db, n, want.counters[db], got.replies)
		}
	}
}

func TestAStrayReplyOnTheSharedConnectionReachesNobody(t *testing.T) {
	t.Parallel()
	for _, stray := range []string{"$5\r\nstray\r\n", ":-1\r\n", "-ERR stray\r\n", "+PONG\r\n"} {
		t.Run(reply(stray).String(), func(t *testing.T) {
			_, network, p := setUpRelayed(t)
			p.dial("MSET a 1 b 2 c 3 n 10")
			requests := [][2]string{{"GET a", "1"}, {"GET b", "2"}, {"INCR n", "11"}, {"MGET c a", "[3 1]"}}
			shared := sharedConnOf(t, network)
			shared.Requests.Hold()
			var clients []*conn
			for i, request := range requests {
				clients = append(clients, p.dial())
				if clients[i].Send(request[0]); i == 0 {
					awaitHeld(t, shared.Requests, "GET")
				}
			}
			clients[0].ExpectSilence() // while the others' requests arrive
			shared.Replies.Inject([]byte(stray))
			shared.Release()
			for i, c := range clients {
				if got, open := nextUnlessClosed(t, c); open && !isRefusal(got) {
					equal(t, "the reply to "+requests[i][0], got.String(), requests[i][1])
				}
			}
			c := p.dial()
			becomes(t, c, "PING", "PONG")
			p.warm(c, "GET a", "1")
			p.warm(c, "GET b", "2")
			p.warm(c, "GET c", "3")
		})
	}
}

func TestNoTransactionLeavesTheSharedConnectionInItsState(t *testing.T) {
	t.Parallel()
	const increment = "MULTI; INCR @n; EXEC"
	for _, c := range []struct{ rules, pipeline string }{
		{"-multi", increment}, {"-exec", increment}, {"-exec -discard", increment}, {"-multi -exec", increment},
		{"-exec", "MULTI; GET k; EXEC"}, {"-multi", "MULTI; GET k; EXEC"}, {"-set", "MULTI; SET k new; INCR @n; EXEC"},
		{"-discard", "MULTI; INCR @n; DISCARD"}, {"", "MULTI; INCR @n; EXEC now"}, {"", "MULTI now; INCR @n; EXEC"},
		{"", "MULTI; MULTI; INCR @n; EXEC"}, {"", "MULTI; SELECT 1; INCR @n; EXEC"}, {"", "MULTI; SELECT 99; INCR @n; EXEC"},
	} {
		t.Run(c.rules+" "+c.pipeline, func(t *testing.T) {
			server, p := setUp(t)
			outsider := redistest.Dial(t, server.Addr)
			outsider.Run("SET k v", "ACL SETUSER app on >pw ~* +@all "+c.rules)
			neighbour := p.dial("AUTH app pw")
			p.warm(neighbour, "GET k", "v")
			commands := strings.Split("AUTH app pw; "+c.pipeline+"; GET k", "; ")
			for i := range 3 {
				got := runPipeline(t, p.addr, outsider, numbered("proxied", i), commands)
				want := runPipeline(t, server.Addr, outsider, numbered("directs", i), commands)
				equal(t, "the outcome", fmt.Sprint(got), fmt.Sprint(want))
				neighbour.Want("APPEND own x", numbered("", i+1))
			}
		})
	}
}

func TestACommandThatBlocksAfterARefusedMultiHoldsUpNobody(t *testing.T) {
	server, p := setUp(t)
	server.Do("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-multi")
	c, neighbour := p.dial("AUTH app pw"), p.dial("AUTH app pw", "PING")
	c.Send("MULTI", "BLPOP jobs 0", "EXEC")
	awaitBlocked(t, server, "1")
	neighbour.Want("LPUSH jobs a", "1")
	c.Expect("-NOPERM…", "[jobs a]", "-ERR EXEC without MULTI")
}

func TestATransactionWhileRedisIsBusyKeepsItsClient(t *testing.T) {
	server, p := setUp(t)
	c, twin, outsider := p.dial("SELECT 9", "SET k nine"), redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
	twin.Run("SELECT 9")
	outsider.Run("CONFIG SET lua-time-limit 10")
	outsider.Send("EVAL while(true)do(''):len()end 0")
	eventually(t, "Redis is busy", func() bool { return twin.Do("PING").IsError() })
	for _, command := range []string{"MULTI", "INCR n", "EXEC", "WATCH k", "UNWATCH", "MULTI"} {
		c.Want(command, twin.Do(strings.Fields(command)...).String())
	}
	server.Do("SCRIPT", "KILL")
	outsider.Expect("-ERR…")
	for _, command := range []string{"GET k", "EXEC", "GET k"} {
		c.Want(command, twin.Do(strings.Fields(command)...).String())
	}
}

func TestABusyClientOutlivesRedisTimeout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "timeout 1")
	c := startProxy(t, upstreamAt(server.Addr), cacheWith()).dial()
	id := c.Do("CLIENT", "ID")
	idle := redistest.Dial(t, server.Addr)
	eventually(t, "Redis closes an idle client", func() bool {
		c.Want("GET k", "nil")
		_, err := idle.TryNext(100 * time.Millisecond)
		return !errors.Is(err, os.ErrDeadlineExceeded)
	})
	c.ExpectSilence()
	equal(t, "the client's id", c.Do("CLIENT", "ID"), id)
}
