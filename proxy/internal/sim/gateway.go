package sim

// A gateway is a Cluster's client library, for clients that know only one server. It caches
// nothing, gives each client its own connection to each node, and runs one command at a
// time. So it keeps every promise. Outsiders reach a Cluster through it, and the checker is
// proved against it.

import (
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

const retryPause = time.Millisecond

// gateway is a Proxy.
type gateway struct {
	host  wire.Host
	moved map[int]int // the node that MOVED has last named for a slot
}

func newGateway(host wire.Host) *gateway { return &gateway{host: host, moved: map[int]int{}} }

func (g *gateway) Follow(string) {}
func (g *gateway) Hits() int     { return 0 }
func (g *gateway) Close()        {}

// destination is a node to ask.
type destination struct {
	node   int
	asking bool // ASKING has to go first
}

func (g *gateway) ownerOf(keys [][]byte) destination {
	if len(keys) == 0 {
		return destination{}
	}
	slot := hashslot.Of(keys[0])
	node, moved := g.moved[slot]
	if !moved {
		node = model.Home(slot, len(shardAddresses))
	}
	return destination{node: node}
}

// passage is one client's way through a gateway.
type passage struct {
	*gateway
	client wire.Conn
	links  []*link // by node

	in      []byte
	parser  resp.Parser
	running string // the name of the command that awaits its reply, if any
	ended   bool   // the client sends no more
	closed  bool

	resp3   bool
	queued  [][]byte     // the requests from MULTI on; nil outside a transaction
	watched *destination // where WATCH has run; nil if it has not
}

func (g *gateway) Accept(client wire.Conn, _ wire.Peer) wire.Handler {
	p := &passage{gateway: g, client: client}
	for _, address := range shardAddresses {
		l := dialLink(g.host, address, 0)
		l.onMessage = func(message resp.Reply) { client.Write(message) }
		l.onEnd = func(error) { p.close() }
		p.links = append(p.links, l)
	}
	return p
}

func (p *passage) Receive(data []byte) {
	p.in = append(p.in, data...)
	p.proceed()
}

func (p *passage) Drained() {}

func (p *passage) Ended(error) {
	p.ended = true
	p.proceed()
}

func (p *passage) close() {
	p.closed = true
	p.client.Close()
	for _, l := range p.links {
		l.close()
	}
}

// proceed starts the next command, unless one is running.
func (p *passage) proceed() {
	if p.ended && p.running == "BLPOP" {
		p.close() // as Redis does, so that no job is popped for a client that has left
	}
	if p.closed || p.running != "" {
		return
	}
	n, _ := p.parser.Next(p.in) // the simulator's requests are well formed
	if n == 0 {
		if p.ended {
			p.close()
		}
		return
	}
	raw := p.in[:n:n]
	p.in = p.in[n:]
	args := resp.Split(nil, raw)
	p.running = string(args[0])
	p.start(raw, args)
	p.proceed()
}

func (p *passage) answer(reply resp.Reply) {
	p.client.Write(reply)
	p.running = ""
	p.proceed()
}

func (p *passage) start(raw []byte, args [][]byte) {
	switch name := p.running; {
	case name == "EXEC":
		p.exec(raw)
	case name == "DISCARD", name == "UNWATCH":
		p.queued = nil
		p.unwatch()
	case p.queued != nil:
		p.queued = append(p.queued, raw)
		p.answer(resp.Reply("+QUEUED\r\n"))
	case name == "MULTI":
		p.queued = [][]byte{raw}
		p.answer(resp.Reply(resp.OK))
	case name == "WATCH":
		p.pursue([][]byte{raw}, args[1:], func(reply resp.Reply, at destination) {
			p.watched = &at
			p.answer(reply)
		})
	case slices.Contains([]string{"AUTH", "HELLO", "SELECT", "CLIENT"}, name):
		p.greet(raw)
	case name == "MGET":
		p.mget(args[1:], map[string]resp.Reply{})
	default:
		p.runParts(check.Parts(args), nil)
	}
}

// try sends requests to one node, and passes on the first error or else the last reply.
func (p *passage) try(requests [][]byte, at destination, done func(resp.Reply)) {
	if at.asking {
		requests = slices.Concat([][]byte{resp.Command("ASKING")}, requests)
	}
	p.links[at.node].ask(requests, func(replies []resp.Reply) {
		if at.asking {
			replies = replies[1:] // if ASKING is refused, a redirect follows
		}
		i := slices.IndexFunc(replies, resp.Reply.IsError)
		if i < 0 {
			i = len(replies) - 1
		}
		done(replies[i])
	})
}

// pursue follows redirects until a node takes the requests.
func (p *passage) pursue(requests, keys [][]byte, done func(resp.Reply, destination)) {
	var visit func(destination)
	visit = func(at destination) {
		p.try(requests, at, func(reply resp.Reply) {
			switch {
			case reply.HasCode("MOVED"):
				p.moved[hashslot.Of(keys[0])] = redirectedTo(reply)
				visit(p.ownerOf(keys))
			case reply.HasCode("ASK"):
				visit(destination{node: redirectedTo(reply), asking: true})
			case reply.HasCode("TRYAGAIN"):
				p.host.After(retryPause, func() { visit(p.ownerOf(keys)) })
			default:
				done(reply, at)
			}
		})
	}
	visit(p.ownerOf(keys))
}

func redirectedTo(redirect resp.Reply) int {
	return slices.Index(shardAddresses, strings.Fields(string(redirect.Text()))[2])
}

// greet sends a handshake to all nodes, and answers with an error if any of them has.
func (p *passage) greet(raw []byte) {
	var worst resp.Reply
	awaited := len(p.links)
	for node := range p.links {
		p.try([][]byte{raw}, destination{node: node}, func(reply resp.Reply) {
			if worst == nil || reply.IsError() {
				worst = reply
			}
			awaited--
			if awaited > 0 {
				return
			}
			if p.running == "HELLO" && !worst.IsError() {
				p.resp3 = worst[0] == resp.Map
			}
			p.answer(worst)
		})
	}
}

// runParts runs the parts of a command that have no reply yet.
func (p *passage) runParts(parts [][][]byte, replies []resp.Reply) {
	if len(replies) == len(parts) {
		p.answer(check.JoinReplies(replies))
		return
	}
	args := parts[len(replies)]
	p.pursue([][]byte{resp.AppendCommand(nil, args...)}, model.Keys(args), func(reply resp.Reply, _ destination) {
		p.runParts(parts, append(replies, reply))
	})
}

// mget reads, a slot at a time, the keys that have no value yet.
func (p *passage) mget(keys [][]byte, values map[string]resp.Reply) {
	next := slices.IndexFunc(keys, func(key []byte) bool { return values[string(key)] == nil })
	if next < 0 {
		reply := resp.AppendHeader(nil, resp.Array, len(keys))
		for _, key := range keys {
			reply = append(reply, values[string(key)]...)
		}
		p.answer(reply)
		return
	}
	slot := hashslot.Of(keys[next])
	part := slices.DeleteFunc(slices.Clone(keys), func(key []byte) bool { return hashslot.Of(key) != slot })
	request := resp.AppendCommand(nil, slices.Concat([][]byte{[]byte("MGET")}, part)...)
	p.pursue([][]byte{request}, part, func(reply resp.Reply, _ destination) {
		if reply.IsError() {
			p.answer(reply)
			return
		}
		for i, key := range part {
			values[string(key)] = reply.At(i)
		}
		p.mget(keys, values)
	})
}

func (p *passage) unwatch() {
	var at destination
	if p.watched != nil {
		at.node = p.watched.node
	}
	p.watched = nil
	p.try([][]byte{resp.Command("UNWATCH")}, at, p.answer)
}

func (p *passage) exec(raw []byte) {
	requests := slices.Concat(p.queued, [][]byte{raw})
	watched := p.watched
	p.queued = nil
	p.watched = nil
	if watched == nil {
		keys := model.Keys(resp.Split(nil, requests[1]))
		p.pursue(requests, keys, func(reply resp.Reply, _ destination) { p.answer(reply) })
		return
	}
	p.try(requests, *watched, func(reply resp.Reply) {
		switch {
		case !check.IsRedirect(reply):
			p.answer(reply)
		case p.resp3: // the watched keys have moved, which is as good as changed
			p.answer(resp.Reply("_\r\n"))
		default:
			p.answer(resp.Reply("*-1\r\n"))
		}
	})
}
