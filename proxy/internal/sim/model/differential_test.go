package model_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/model"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// requests are what the differential test draws from. In them K is a key, V a value and D a database. One that
// is listed twice is twice as likely.
var requests = []string{
	"GET K", "GET K", "GET K", "MGET K K", "EXISTS K K", "TOUCH K", "TTL K", "PTTL K", "PTTL K", "LLEN K",
	"PFCOUNT absent",
	"SET K V", "SET K V", "SET K V NX", "SET K V XX", "SET K V GET", "SET K V EX 100000",
	"SET K V PX 200000000 NX", "SET K V KEEPTTL", "SET K V NX XX", "SET K V EX 0", "SETEX K 300000 V",
	"MSET K V K V", "MSET K V K", "INCR K", "INCRBY K 7", "DEL K", "DEL K K",
	"EXPIRE K 400000", "PEXPIRE K 500000000", "EXPIRE K soon", "PEXPIRE K -1",
	"EXPIREAT K 1", "PEXPIREAT K 1", "GETEX K EX 400000", "GETEX K PX 500000000",
	"RPUSH K V", "RPUSH K V V", "LPOP K", "BLPOP K 0", "BLPOP K K 0",
	"FLUSHALL", "FLUSHDB", "SWAPDB D D", "SWAPDB 0 99", "SELECT D", "SELECT D", "SELECT 99",
	"MULTI", "EXEC", "EXEC", "EXEC", "DISCARD", "WATCH K", "UNWATCH",
	"SUBSCRIBE news", "UNSUBSCRIBE", "UNSUBSCRIBE news", "PUBLISH news V",
	"AUTH default any", "AUTH default any", "AUTH bob pw", "AUTH bob wrong", "AUTH alone",
	"HELLO 3", "HELLO 3", "HELLO 3", "HELLO 2", "HELLO 4", "HELLO 3 AUTH bob pw SETNAME V", "HELLO 3 AUTH bob wrong",
	"RESET", "ACL WHOAMI", "CLIENT SETNAME V", "CLIENT GETNAME", "CLIENT UNBLOCK 0",
	"CLIENT TRACKING ON", "CLIENT TRACKING ON", "CLIENT TRACKING ON", "CLIENT TRACKING ON OPTIN", "CLIENT TRACKING OFF",
	"PING", "PING V", "ECHO V", "TIME", "GET", "NOSUCH K",
	"EVAL " + model.Script + " 0 SET s V", "EVAL " + model.Script + " 1 s SET s V", "GET s",
	"HSET K f V", "HSET K f V g V", "HGET K f", "HGETALL K", "HKEYS K",
}

// requestsOf70 are added against Redis 7.0. Later servers know them, or word their replies otherwise.
var requestsOf70 = []string{
	"HPTTL K FIELDS 1 f", "HEXPIRE", "ASKING", "CLUSTER NODES", "CLIENT SETINFO LIB-NAME V",
	"ACL GETUSER bob", "ACL GETUSER nobody", "ROLE",
}

var is70 = redistest.AtLeast(7) && !redistest.AtLeast(7, 1)

// twin is one client, with a connection to a real server and one to its model.
type twin struct {
	server  pair
	real    *redistest.Conn
	model   wire.Conn
	arrived []byte // from the model, and not yet compared
	blocked bool   // its last request has no reply yet
	inMulti bool
	ended   bool // the model has closed its connection
}

// takeModelFrames returns what has arrived from the model since the last call.
func (c *twin) takeModelFrames() []string {
	var frames []string
	for len(c.arrived) > 0 {
		n, _ := new(resp.Scanner).Next(c.arrived)
		frames = append(frames, string(c.arrived[:n]))
		c.arrived = c.arrived[n:]
	}
	return frames
}

// readRealFrames waits for n frames from the real server. A push inside a reply is put ahead of that reply.
func (c *twin) readRealFrames(n int) []string {
	var frames []string
	for len(frames) < n {
		frame, err := c.real.TryNext(redistest.Patience)
		if err != nil {
			break
		}
		reply := resp.Reply(frame)
		var pushes []resp.Reply
		if reply[0] != resp.Push {
			reply, pushes = reply.WithoutPushes()
		}
		for _, frame := range append(pushes, reply) {
			frames = append(frames, string(frame))
		}
	}
	return frames
}

func (c *twin) Receive(p []byte) { c.arrived = append(c.arrived, p...) }
func (c *twin) Drained()         {}
func (c *twin) Ended(error)      { c.ended = true }

// pair is a real server and its model.
type pair struct {
	real  *redistest.Server
	model *model.Server
}

// twins sends the same requests to a real server and to the model.
type twins struct {
	pair    // the only server, or the first
	t       *testing.T
	world   *world.World
	machine *world.Machine
	clients []*twin
	history []string
}

func newTwins(t *testing.T, clients int) *twins {
	d := emptyTwins(t)
	d.pair = d.addModel(redistest.Start(t))
	for range clients {
		d.connect(d.pair)
	}
	d.send(0, "ACL SETUSER bob on >pw ~a ~b ~s &* +@all -mget")
	return d
}

func emptyTwins(t *testing.T) *twins {
	d := &twins{t: t, world: world.New(1)}
	d.machine = d.world.Machine("both", world.Link{})
	return d
}

// addModel starts a model at a real server's address.
func (d *twins) addModel(server *redistest.Server) pair {
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	p := pair{real: server, model: model.New(d.machine)}
	d.machine.Listen(server.Addr, p.model.Accept)
	return p
}

// connect adds a client, and returns its index.
func (d *twins) connect(server pair) int {
	c := &twin{server: server, real: redistest.Dial(d.t, server.real.Addr)}
	c.model = d.machine.Dial(wire.Target{Addr: server.real.Addr}, c)
	d.clients = append(d.clients, c)
	return len(d.clients) - 1
}

// send sends a request of one client, and compares all that every client then receives. Whatever the real
// server sends beyond the model's frames is found at that client's next frame.
func (d *twins) send(i int, request string) {
	d.t.Helper()
	d.history = append(d.history, fmt.Sprintf("%d: %s", i, request))
	sender := d.clients[i]
	sender.real.Send(request)
	d.machine.Do(func() { sender.model.Write(redistest.Requests(request)) })
	d.world.Run(0)
	sender.blocked = true
	for j, c := range d.clients {
		want := c.takeModelFrames()
		got := c.readRealFrames(len(want))
		if slices.ContainsFunc(want, func(frame string) bool { return !isInvalidation(frame) }) {
			c.blocked = false
		}
		if d.model.FieldTTLs && (strings.HasPrefix(request, "HGETALL") || strings.HasPrefix(request, "HKEYS")) {
			want = sortedLines(want)
			got = sortedLines(got)
		}
		if !slices.Equal(normalized(want, c == sender), normalized(got, c == sender)) {
			d.t.Fatalf("client %d got %q from the model and %q from the server, after\n%s",
				j, want, got, strings.Join(d.history[max(len(d.history)-40, 0):], "\n"))
		}
		if c == sender && len(want) > 0 {
			refusedInMulti := c.inMulti && want[0][0] == resp.Error
			c.inMulti = want[0] == "+QUEUED\r\n" || request == "MULTI" || refusedInMulti
		}
	}
	if sender.blocked {
		d.awaitBlocked(sender.server, request)
	}
}

// awaitBlocked waits until a real server has as many blocked clients as its model, so that the next request
// cannot overtake the one that blocks.
func (d *twins) awaitBlocked(server pair, request string) {
	d.t.Helper()
	want := redistest.Reply(server.model.Do("INFO", "clients")).Info("blocked_clients")
	redistest.Eventually(d.t, request+" blocks on the real server too", func() bool {
		return server.real.Do("INFO", "clients").Info("blocked_clients") == want
	})
}

// sortedLines takes out the order of a hash's fields, which Redis changes with their TTLs.
func sortedLines(frames []string) []string {
	return slices.Sorted(strings.Lines(strings.Join(frames, "")))
}

func isInvalidation(frame string) bool { return strings.HasPrefix(frame, ">2\r\n$10\r\ninvalidate") }

var (
	// varying matches the time, and the fields of HELLO that differ between servers.
	varying = regexp.MustCompile(`\$10\r\n\d{10}\r\n\$\d\r\n\d+|(version)\r\n\$\d+\r\n[\d.]+|(id)\r\n:\d+|` +
		`(server)\r\n\$\d\r\n[a-z]+|(modules)(?s:.*)`)
	// longTTL matches what is left of the requests' long TTLs, which run down on different clocks.
	longTTL = regexp.MustCompile(`:(\d0{5}|\d?9999\d)(\d{3})?\r\n|:\d?9999\d{4}\r\n`)
	// wording matches an error, and captures its code.
	wording = regexp.MustCompile(`(?m)^(-[A-Z]+) .*$`)
)

// normalized takes out what differs between runs, and between versions: the wording of errors, and on which
// side of its reply the sender's own invalidation comes.
func normalized(frames []string, isSender bool) []string {
	var out []string
	for _, frame := range frames {
		frame = longTTL.ReplaceAllString(varying.ReplaceAllString(frame, "$1$2$3$4"), ":long\r\n")
		if !is70 {
			frame = wording.ReplaceAllString(frame, "$1")
		}
		out = append(out, frame)
	}
	flushed := slices.ContainsFunc(out, func(frame string) bool {
		return strings.HasSuffix(frame, "invalidate\r\n_\r\n")
	})
	orderDiffers := !redistest.AtLeast(7) || (!is70 && flushed)
	if isSender && orderDiffers {
		slices.Sort(out)
	}
	return out
}

// letExpire lets the keys with a short TTL expire, on both clocks.
func (d *twins) letExpire() {
	time.Sleep(3 * time.Millisecond)
	d.world.Run(3 * time.Millisecond)
}

func TestTheModelSendsWhatRedisSends(t *testing.T) {
	choices := requests
	if is70 {
		choices = slices.Concat(requests, requestsOf70)
	}
	fillings := map[string][]string{"K": {"a", "b", "c"}, "V": {"1", "20", "x"}, "D": {"0", "1"}}
	ruleChanges := []string{"+@all", "+@all -mget", "+@all -ttl", "resetkeys ~a ~s", "~b", "off", "on", "on"}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			d := newTwins(t, 5)
			rng := rand.New(rand.NewPCG(seed, 0))
			pick := func(from ...string) string { return from[rng.IntN(len(from))] }
			for range 3000 {
				i := 1 + rng.IntN(4) // client 0 is the test's own
				request := pick(choices...)
				switch {
				case d.clients[i].blocked: // so client 0 may wake it
					i = 0
					request = pick("RPUSH K V", "DEL K")
					d.send(0, "SELECT "+pick("0", "1"))
				case !d.isComparable(d.clients[i], strings.Fields(request)):
					continue
				case rng.IntN(60) == 0:
					d.send(0, "SET "+pick("a", "b", "c")+" brief PX 1")
					d.letExpire()
				case rng.IntN(100) == 0:
					d.send(0, "ACL SETUSER bob "+pick(ruleChanges...))
				}
				d.send(i, fill(rng, request, fillings))
			}
		})
	}
}

// isComparable reports whether the model is meant to answer a client's request as the real server does.
func (d *twins) isComparable(c *twin, words []string) bool {
	notInMulti := []string{"SUBSCRIBE", "UNSUBSCRIBE", "PUBLISH", "HELLO", "AUTH", "CLIENT", "WATCH", "MULTI"}
	switch {
	case c.inMulti && slices.Contains(notInMulti, words[0]):
		return false
	case words[0] == "SUBSCRIBE" && !is70:
		return false // a client's own message comes before or after PUBLISH's reply
	case words[0] == "BLPOP" && len(words) > 3 && !is70:
		return false // it fails on waking if its other key has changed type
	case words[0] == "SWAPDB" && slices.ContainsFunc(d.clients, func(c *twin) bool { return c.blocked }):
		return false // up to 7.0, the pop of a client that it wakes sends no invalidation
	}
	return true
}

func TestTheModelRefusesAndKillsAsRedisDoes(t *testing.T) {
	d := newTwins(t, 3)
	d.send(1, "AUTH bob pw")
	d.send(0, "ACL SETUSER default resetpass >secret")
	for _, request := range []string{
		"RESET", "GET a", "HELLO 3", "AUTH wrong", "AUTH secret", "GET a", "CLIENT KILL USER bob",
	} {
		d.send(2, request)
	}
	d.clients[1].real.ExpectClosed()
	if !d.clients[1].ended || d.clients[0].ended {
		t.Errorf("the model did not close bob's connection alone")
	}
}

func TestAModelReplicaAnswersAsRedisDoes(t *testing.T) {
	d := newTwins(t, 2)
	for _, request := range []string{
		"SET a 1", "SET b 1 PX 1", "HELLO 3", "CLIENT TRACKING ON", "WATCH w", "MULTI", "SET a 3",
	} {
		d.send(1, request)
	}
	if is70 { // Valkey 9.1 looks at the watched keys first
		d.send(0, "SET w changed")
	}
	d.real.Do("REPLICAOF", "127.0.0.1", fmt.Sprint(redistest.FreePort()))
	d.model.Demote()
	d.letExpire()
	for _, request := range []string{
		"EXEC", "HELLO 3", "GET a", "GET b", "PFCOUNT absent", "SET a 2", "MULTI", "DEL a", "EXEC", "PUBLISH news 1",
		"BLPOP q 0",
	} {
		d.send(1, request)
	}
}

func TestTheModelsFieldsExpireAsRedissDo(t *testing.T) {
	if !redistest.AtLeast(8, 8) || redistest.AtLeast(9) {
		t.Skip("the model's field TTLs are those of Redis 8.8")
	}
	choices := []string{
		"HSET K F V", "HSET K F V F V", "HGET K F", "HGET K F", "HGETALL K",
		"HKEYS K", "HPTTL K FIELDS 2 F F", "PTTL K", "DEL K",
		"HEXPIRE K 400000 FIELDS 1 F", "HPEXPIRE K 500000000 FIELDS 2 F F", "HEXPIRE", "HGET s F", "HPTTL s FIELDS 1 F",
	}
	fillings := map[string][]string{"K": {"a", "b"}, "F": {"f", "g", "h"}, "V": {"1", "x"}}
	d := newTwins(t, 3)
	d.model.FieldTTLs = true
	d.send(0, "SET s text")
	d.send(1, "HELLO 3")
	d.send(1, "CLIENT TRACKING ON")
	rng := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		if rng.IntN(20) == 0 {
			d.send(0, fill(rng, "HPEXPIRE K 2 FIELDS 1 F", fillings))
			d.letExpire()
			d.letExpire()
		}
		d.send(1+rng.IntN(2), fill(rng, choices[rng.IntN(len(choices))], fillings))
	}
}

// fill replaces each word that has fillings by one of them.
func fill(rng *rand.Rand, request string, fillings map[string][]string) string {
	words := strings.Fields(request)
	for i, word := range words {
		from := fillings[word]
		if from != nil {
			words[i] = from[rng.IntN(len(from))]
		}
	}
	return strings.Join(words, " ")
}

func TestTheModelCanAnswerTwice(t *testing.T) {
	s := model.New(world.New(1).Machine("redis", world.Link{}))
	s.Do("SET", "k", "old")
	s.AnswersTwice = func(args [][]byte) bool { return len(args) == 6 }
	if got := s.Do("SET", "k", "v", "IFDEQ", "short", "GET"); got != "$3\r\nold\r\n-ERR a second reply\r\n" {
		t.Errorf("got %q", got)
	}
}
