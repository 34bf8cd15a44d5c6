package sim

import (
	"math"
	"strings"

	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// clientGroup is named clients of one endpoint. Each connects and logs in as alice on first use.
type clientGroup struct {
	fixture  *fixture
	endpoint *endpoint
	clients  map[string]*testClient
	pops     int // the BLPOPs that Redis had run when the latest step with "&" was sent
}

func newClientGroup(f *fixture, at *endpoint) *clientGroup {
	return &clientGroup{fixture: f, endpoint: at, clients: map[string]*testClient{}}
}

// run takes some steps, and returns how many round trips they waited for.
//
// The steps are separated by " | ", and each waits for its replies. A step is commands separated by "; ",
// after the client's name and ": " if it has one. The client "out" goes around both the proxy and the network.
// A step may also be
//
//	connect    replace the client by a new one, which has not logged in
//	COMMAND &  send, and do not wait
//	<          wait for one more frame
//	blocked    wait until the BLPOP that was sent with "&" has reached Redis
func (g *clientGroup) run(steps string) (trips float64) {
	f := g.fixture
	f.t.Helper()
	for step := range strings.SplitSeq(steps, " | ") {
		start := f.world.Now()
		g.runStep(step)
		// Rounding leaves out only the way to the proxy and the moment that a reply waits for its server
		// timestamp. Together they have to stay under a quarter of a trip.
		ways := math.Round(float64(f.world.Now()-start) / float64(f.RedisLink.Delay))
		trips += ways / 2
	}
	return trips
}

func (g *clientGroup) runStep(step string) {
	f := g.fixture
	f.t.Helper()
	name, text, named := strings.Cut(step, ": ")
	if !named {
		name = ""
		text = step
	}
	switch {
	case text == "":
	case text == "connect":
		g.connect(name)
	case text == "blocked":
		arrived := f.within(replyTimeout, func() bool { return f.primary.Calls("blpop") > g.pops })
		if !arrived {
			f.fatalf("no client is blocked")
		}
	case text == "<":
		g.await(name, text)
	case strings.HasSuffix(text, " &"):
		g.pops = f.primary.Calls("blpop")
		g.client(name).send(strings.TrimSuffix(text, " &"))
	default:
		commands := strings.Split(text, "; ")
		g.client(name).send(commands...)
		for _, command := range commands {
			g.await(name, command)
		}
	}
}

// await takes a client's next frame, which must be no error.
func (g *clientGroup) await(name, command string) {
	g.fixture.t.Helper()
	reply := g.client(name).next()
	if reply.IsError() {
		g.fixture.fatalf("%s: %v", command, reply)
	}
}

func (g *clientGroup) connect(name string) *testClient {
	f := g.fixture
	at := g.endpoint
	if name == "out" {
		at = &endpoint{
			clients: f.world.Machine("out", world.Link{}),
			address: redisAddress,
			checker: f.checker.AddDirect(),
		}
	}
	if old := g.clients[name]; old != nil {
		old.client.conn.Machine().Do(old.client.close)
	}
	g.clients[name] = f.dialAt(at)
	return g.clients[name]
}

func (g *clientGroup) client(name string) *testClient {
	g.fixture.t.Helper()
	if g.clients[name] == nil {
		g.connect(name).want("AUTH alice pw", "OK")
	}
	return g.clients[name]
}
