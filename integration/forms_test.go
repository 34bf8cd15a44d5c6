package integration

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

var formSeeds = flag.Uint64("form-seeds", 1, "how many seeds the tests of argument forms try")

// contents give the first key of each type a value, so that a call gets past the check
// for its key. A server refuses those that it lacks.
var contents = []string{
	"MSET s1 17 s2 hello", "HSET h1 a 1 b x", "RPUSH l1 a b c", "SADD t1 a b", "ZADD z1 1 a 2 b", "GEOADD g1 1 38 a 2 38 b", "PFADD p1 a",
	"XADD x1 1-1 a 1", "XADD x1 2-1 b 2", "XGROUP CREATE x1 g 0", "XREADGROUP GROUP g c STREAMS x1 >", "HSET e1 a 1", "SET e2 1",
	"ARINSERT a1 1 x 17", "VADD v1 VALUES 2 1 0 a", "VADD v1 VALUES 2 0 1 b",
}

// refill replaces all that the server holds by contents.
func refill(c *conn) {
	c.Send(append([]string{"FLUSHALL"}, contents...)...)
	for range 1 + len(contents) {
		c.Next()
	}
}

// eachSeed runs a test, for each seed, against a server of its own.
func eachSeed(t *testing.T, test func(*testing.T, *redistest.Server, *mangler)) {
	t.Helper()
	t.Parallel()
	for seed := range *formSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, redistest.Start(t), newMangler(seed)) })
	}
}

// repliesTo sends a call with a PING behind it, and returns all that comes before the
// PING's reply.
func repliesTo(t *testing.T, c *conn, s step) (replies []reply) {
	t.Helper()
	const token = "the end of the replies"
	c.SendBytes(resp.AppendCommand(resp.Command(s.args...), "PING", token))
	for {
		r, err := c.TryNext(redistest.Patience)
		if err != nil {
			t.Fatalf("%q got %q, and then: %v", s.args, replies, err)
		}
		if r.String() == token {
			return replies
		}
		replies = append(replies, r)
	}
}

func (s step) isKnown() bool { return s.spec().Shareable(s.split()) }

// isScript tells the calls whose errors some servers split, which a shared connection probes for.
func (s step) isScript() bool { return s.spec().Flags&command.Script != 0 }

func TestRedisAnswersEveryKnownFormExactlyOnce(t *testing.T) {
	eachSeed(t, func(t *testing.T, server *redistest.Server, m *mangler) {
		c, sent := redistest.Dial(t, server.Addr), map[*command.Spec]bool{}
		c.Run("HELLO 3")
		for i, s := range slices.Concat(m.round(), m.round(), m.round(), m.pairs()) {
			if i%10 == 0 {
				refill(c)
			}
			if !s.isKnown() || s.isScript() {
				continue
			}
			sent[s.spec()] = true
			switch replies := repliesTo(t, c, s); {
			case len(replies) != 1:
				t.Errorf("%q got %q", s.args, replies)
			case s.spec().SmallReply(s.split()) && (len(replies[0].Elements()) > 0 || len(replies[0]) > 512):
				t.Errorf("%q got %q, which is not small", s.args, replies[0])
			}
		}
		for _, spec := range command.All() {
			if isShareable(spec) && spec.Flags&command.Script == 0 && !sent[spec] {
				t.Errorf("%s uses the shared connection, and was not sent in a known form", spec.Name)
			}
		}
	})
}

func TestEveryKnownFormOfAReadConvertsToRESP2(t *testing.T) {
	eachSeed(t, func(t *testing.T, server *redistest.Server, m *mangler) {
		resp2, resp3 := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
		refill(resp2)
		resp3.Run("HELLO 3")
		for _, s := range slices.Concat(m.round(), m.pairs()) {
			if s.spec().Route != command.Read || !s.isKnown() || s.isScript() {
				continue
			}
			got := reply(resp.AppendRESP2(nil, []byte(resp3.Do(s.args...)), s.spec().Shape(s.split())))
			if want := resp2.Do(s.args...); s.comparable(got) != s.comparable(want) {
				t.Errorf("%q:\n got %q\nwant %q", s.args, string(got), string(want))
			}
		}
	})
}

// bystander is a client that shares a connection to Redis with another, and has a key cached.
type bystander struct {
	p     *nearside
	c     *conn
	count int
}

func newBystander(p *nearside) *bystander {
	b := &bystander{p: p, c: p.dial("SET kept mine")}
	p.warm(b.c, "GET kept", "mine")
	return b
}

// noticesNothing checks that while something is done the bystander gets its own replies,
// and that afterwards its key is still cached, as it would not be on a new shared connection.
func (b *bystander) noticesNothing(during func()) {
	b.p.t.Helper()
	b.c.Send("INCR counted", "ECHO mine")
	during()
	b.c.Send("INCR counted")
	b.count += 2
	b.c.Expect(fmt.Sprint(b.count-1), "mine", fmt.Sprint(b.count))
	b.p.hit(b.c, "GET kept", "mine")
}

func TestMalformedOptionsLeaveOtherClientsAlone(t *testing.T) {
	eachSeed(t, func(t *testing.T, server *redistest.Server, m *mangler) {
		p := startProxy(t, upstreamAt(server.Addr), cacheWith())
		refill(redistest.Dial(t, server.Addr))
		b := newBystander(p)
		steps := slices.DeleteFunc(m.round(), func(s step) bool {
			return strings.HasPrefix(s.spec().Name, "FLUSH") || s.spec().Flags&command.SwapsDB != 0 // these would take its keys
		})
		for batch := range slices.Chunk(steps, 4) {
			b.noticesNothing(func() { sendUntilAnswered(t, p, batch...) })
		}
	})
}

// sendUntilAnswered sends calls as a new client, and waits for their replies. Where
// Redis answers one twice, the client may be closed instead.
func sendUntilAnswered(t *testing.T, p *nearside, steps ...step) {
	t.Helper()
	c, err := redistest.TryDial(t, p.addr)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	var requests []byte
	for _, s := range steps {
		requests = resp.AppendCommand(requests, s.args...)
	}
	c.SendBytes(requests)
	for range steps {
		if _, err := c.TryNext(redistest.Patience); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) || !slices.ContainsFunc(steps, step.mayBeAnsweredTwice) {
				t.Fatalf("%q: %v", steps, err)
			}
			return
		}
	}
}

func (s step) mayBeAnsweredTwice() bool { return s.isScript() || !s.isKnown() }

// Redis 8.8.0 answers these with the old value, and then with an error.
func TestASetThatIsAnsweredTwiceLeavesOtherClientsAlone(t *testing.T) {
	_, p := setUp(t)
	b := newBystander(p)
	b.c.Run("SET k old")
	for _, call := range slices.Repeat([]string{"SET k v IFDEQ short GET", "SET k v GET IFDNE short"}, 10) {
		b.noticesNothing(func() { sendUntilAnswered(t, p, step{args: strings.Fields(call)}) })
	}
}

func TestRedisTracksEveryKeyOfEveryCachedRead(t *testing.T) {
	eachSeed(t, func(t *testing.T, server *redistest.Server, m *mangler) {
		writer, reader := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
		reader.Run("HELLO 3", "CLIENT TRACKING ON")
		tracked := map[*command.Spec]bool{}
		for key, reads := range cachedReadsByKey(m) {
			for _, read := range reads {
				refill(writer) // which also empties Redis's table of tracked keys
				if replies, _ := readAll(reader, read); strings.HasPrefix(replies[0], "-") {
					continue
				}
				writer.Run("SET " + key + " new")
				if _, announced := readAll(reader); !announced {
					t.Errorf("%q does not track %s", read.args, key)
				}
				tracked[read.spec()] = true
			}
		}
		checkAllCachedReads(t, writer, tracked)
	})
}

func TestRedisAnnouncesEveryChangeToACachedRead(t *testing.T) {
	eachSeed(t, func(t *testing.T, server *redistest.Server, m *mangler) {
		writer, reader := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
		reader.Run("HELLO 3", "CLIENT TRACKING ON")
		readsOf, changes := cachedReadsByKey(m), 0
		for _, write := range m.round() {
			spec, args := write.spec(), write.split()
			keys := spec.AppendKeys(nil, args)
			if !spec.ChangesData() || len(keys) == 0 || spec.Effects(args) != 0 || write.isScript() {
				continue
			}
			refill(writer) // so that no earlier write's TTL runs out meanwhile
			reads := readsOf[string(pick(m.rng, keys))]
			before, _ := readAll(reader, reads...)
			repliesTo(t, writer, write)
			after, announced := readAll(reader, reads...)
			if slices.Equal(before, after) {
				continue
			}
			if changes++; !announced {
				t.Errorf("%q changed the replies of %q unannounced, from %q to %q", write.args, reads, before, after)
			}
		}
		if changes < 25 {
			t.Errorf("only %d writes changed a reply", changes)
		}
	})
}

func TestEveryCachedReadOfTheServerBecomesAHit(t *testing.T) {
	server, p := setUp(t)
	direct, c := redistest.Dial(t, server.Addr), p.dial()
	refill(direct)
	checked := map[*command.Spec]bool{}
	readsOf := cachedReadsByKey(newMangler(0))
	for _, key := range slices.Sorted(maps.Keys(readsOf)) {
		for _, read := range readsOf[key] {
			if read.spec().Cache == command.EachKey && direct.Do("GET", read.args[1]).IsError() {
				continue // MGET shares GET's replies, and an error is not cached
			}
			if want := direct.Do(read.args...); !want.IsError() && read.isKnown() && !checked[read.spec()] {
				checked[read.spec()] = true
				eventually(t, fmt.Sprintf("%q is a hit", read.args), func() bool {
					before := p.Status().Hits
					equal(t, fmt.Sprintf("the reply to %q", read.args), read.comparable(c.Do(read.args...)), read.comparable(want))
					return p.Status().Hits > before
				})
			}
		}
	}
	checkAllCachedReads(t, direct, checked)
}

// checkAllCachedReads fails if a test has left out a cached read that the server has.
func checkAllCachedReads(t *testing.T, c *conn, checked map[*command.Spec]bool) {
	t.Helper()
	for _, name := range served(c) {
		if spec := (step{args: strings.Fields(name)}).spec(); spec.Cache != command.Never && !checked[spec] {
			t.Errorf("%s is cached, and was not checked", name)
		}
	}
}

// cachedReadsByKey returns calls of each cached read, under each of their keys.
func cachedReadsByKey(m *mangler) map[string][]step {
	readsOf := map[string][]step{}
	for _, template := range slices.Repeat(m.templates, 8) {
		var s step
		s.args, s.mark = draw(m.rng, template)
		if s.spec().Cache == command.Never {
			continue
		}
		for _, key := range s.spec().AppendKeys(nil, s.split()) {
			readsOf[string(key)] = append(readsOf[string(key)], s)
		}
	}
	return readsOf
}

// readAll returns the replies to reads, and whether an invalidation came with them.
func readAll(c *conn, reads ...step) (replies []string, announced bool) {
	var requests []byte
	for _, read := range reads {
		requests = resp.AppendCommand(requests, read.args...)
	}
	for c.SendBytes(resp.AppendCommand(requests, "PING")); ; {
		switch r := c.Next(); {
		case r[0] == '>':
			announced = true
		case len(replies) == len(reads):
			return replies, announced
		default:
			replies = append(replies, reads[len(replies)].comparable(r))
		}
	}
}
