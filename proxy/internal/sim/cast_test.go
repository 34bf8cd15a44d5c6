package sim

import (
	"math"
	"strings"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// cast is named clients, which connect and log in as alice on first use.
type cast struct {
	s        *script
	entrance *entrance
	clients  map[string]*conn
	pops     int // the BLPOPs that Redis had run when the latest step with "&" was sent
}

func newCast(s *script, e *entrance) *cast {
	return &cast{s: s, entrance: e, clients: map[string]*conn{}}
}

// play plays a scene, and returns how many trips it waited for.
//
// A scene is steps between "|", each of which waits for its replies: commands between
// ";", after the client's name and ": " if it has one. The client "out" goes around both
// the proxy and the network. A step may also be
//
//	connect   replace the client by a new one, which has not logged in
//	COMMAND & send, and do not wait
//	<         wait for one more frame
//	blocked   wait until the BLPOP that was sent with "&" has reached Redis
func (c *cast) play(scene string) (trips float64) {
	c.s.t.Helper()
	for step := range strings.SplitSeq(scene, " | ") {
		start := c.s.world.Now()
		c.playStep(step)
		// Rounding leaves out only the way to the proxy and the moment that a reply waits
		// for its stamp. Together they have to stay under a quarter of a trip.
		ways := math.Round(float64(c.s.world.Now()-start) / float64(c.s.Link.Delay))
		trips += ways / 2
	}
	return trips
}

func (c *cast) playStep(step string) {
	c.s.t.Helper()
	name, text, named := strings.Cut(step, ": ")
	if !named {
		name = ""
		text = step
	}
	switch {
	case text == "":
	case text == "connect":
		c.connect(name)
	case text == "blocked":
		if !c.s.within(patience, func() bool { return c.s.primary.Calls("blpop") > c.pops }) {
			c.s.fatalf("no client is blocked")
		}
	case text == "<":
		c.await(name, text)
	case strings.HasSuffix(text, " &"):
		c.pops = c.s.primary.Calls("blpop")
		c.client(name).send(strings.TrimSuffix(text, " &"))
	default:
		commands := strings.Split(text, "; ")
		c.client(name).send(commands...)
		for _, command := range commands {
			c.await(name, command)
		}
	}
}

func (c *cast) await(name, command string) {
	c.s.t.Helper()
	reply := c.client(name).next()
	if reply.IsError() {
		c.s.fatalf("%s: %v", command, reply)
	}
}

func (c *cast) connect(name string) *conn {
	way := c.entrance
	if name == "out" {
		way = &entrance{c.s.world.Machine("out", world.Link{}), redisAddress, c.s.truth.AddDirect()}
	}
	if old := c.clients[name]; old != nil {
		old.client.conn.Machine().Do(old.client.close)
	}
	fresh := &conn{s: c.s}
	fresh.client = c.s.stage.dial(way, func(frame resp.Reply) {
		if frame != nil {
			fresh.replies = append(fresh.replies, redistest.Reply(frame))
		}
	})
	c.clients[name] = fresh
	return fresh
}

func (c *cast) client(name string) *conn {
	c.s.t.Helper()
	if c.clients[name] == nil {
		c.connect(name).want("AUTH alice pw", "OK")
	}
	return c.clients[name]
}
