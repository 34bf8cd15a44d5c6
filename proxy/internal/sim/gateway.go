package sim

// A gateway does what a Cluster's client library does, for clients that know only one server. It caches
// nothing, gives each client its own connection to each node, and runs one command at a time. So it keeps
// every promise. Direct clients reach a Cluster through it, and it is the correct proxy that the checker must
// find no fault with.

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

// retryPause is how long a command waits after TRYAGAIN.
const retryPause = time.Millisecond

// gateway is a Proxy for a Cluster.
type gateway struct {
	host  wire.Host
	moved map[int]int // by slot, the node that MOVED has last named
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

// ownerOf returns the node that is thought to have the keys' slot. A request without keys goes to the first.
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

// gatewaySession is one client of a gateway, and its wire.Handler.
type gatewaySession struct {
	*gateway
	client wire.Conn
	nodes  []*redisConn // by index

	in         []byte // the requests that have yet to run
	parser     resp.Parser
	running    string // the name of the command that awaits its reply, or ""
	inputEnded bool   // the client sends no more
	closed     bool

	resp3   bool
	queued  [][]byte     // the requests from MULTI on; nil outside a transaction
	watched *destination // where WATCH has run; nil if it has not
}

// Accept is a wire.Acceptor.
func (g *gateway) Accept(client wire.Conn, _ wire.Peer) wire.Handler {
	s := &gatewaySession{gateway: g, client: client}
	for _, address := range shardAddresses {
		conn := dialRedis(g.host, address, 0)
		conn.onMessage = func(message resp.Reply) { client.Write(message) }
		conn.onEnd = func(error) { s.close() }
		s.nodes = append(s.nodes, conn)
	}
	return s
}

func (s *gatewaySession) Receive(data []byte) {
	s.in = append(s.in, data...)
	s.runNext()
}

func (s *gatewaySession) Drained() {}

func (s *gatewaySession) Ended(error) {
	s.inputEnded = true
	s.runNext()
}

func (s *gatewaySession) close() {
	s.closed = true
	s.client.Close()
	for _, conn := range s.nodes {
		conn.close()
	}
}

// runNext starts the next command, unless one is running.
func (s *gatewaySession) runNext() {
	if s.inputEnded && s.running == "BLPOP" {
		s.close() // as Redis does, so that no job is popped for a client that has left
	}
	if s.closed || s.running != "" {
		return
	}
	n, _ := s.parser.Next(s.in) // the simulator's requests are well formed
	if n == 0 {
		if s.inputEnded {
			s.close()
		}
		return
	}
	raw := s.in[:n:n]
	s.in = s.in[n:]
	args := resp.Split(nil, raw)
	s.running = string(args[0])
	s.start(raw, args)
	s.runNext()
}

// answer ends the running command.
func (s *gatewaySession) answer(reply resp.Reply) {
	s.client.Write(reply)
	s.running = ""
	s.runNext()
}

// start runs one command. A transaction is gathered here and sent whole at EXEC, when its node is known.
func (s *gatewaySession) start(raw []byte, args [][]byte) {
	switch name := s.running; {
	case name == "EXEC":
		s.exec(raw)
	case name == "DISCARD", name == "UNWATCH":
		s.queued = nil
		s.unwatch()
	case s.queued != nil:
		s.queued = append(s.queued, raw)
		s.answer(resp.Reply("+QUEUED\r\n"))
	case name == "MULTI":
		s.queued = [][]byte{raw}
		s.answer(resp.Reply(resp.OK))
	case name == "WATCH":
		s.followRedirects([][]byte{raw}, args[1:], func(reply resp.Reply, at destination) {
			s.watched = &at
			s.answer(reply)
		})
	case slices.Contains([]string{"AUTH", "HELLO", "SELECT", "CLIENT"}, name):
		s.sendToAll(raw)
	case name == "MGET":
		s.mget(args[1:], map[string]resp.Reply{})
	default:
		s.runParts(check.Parts(args), nil)
	}
}

// sendTo sends requests to one node, and passes on the first error or else the last reply.
func (s *gatewaySession) sendTo(requests [][]byte, at destination, done func(resp.Reply)) {
	if at.asking {
		requests = slices.Concat([][]byte{resp.Command("ASKING")}, requests)
	}
	s.nodes[at.node].send(requests, func(replies []resp.Reply) {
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

// followRedirects sends requests to the node of their keys, and on from there until a node takes them.
func (s *gatewaySession) followRedirects(requests, keys [][]byte, done func(resp.Reply, destination)) {
	var try func(destination)
	try = func(at destination) {
		s.sendTo(requests, at, func(reply resp.Reply) {
			switch {
			case reply.HasCode("MOVED"):
				s.moved[hashslot.Of(keys[0])] = redirectedTo(reply)
				try(s.ownerOf(keys))
			case reply.HasCode("ASK"):
				try(destination{node: redirectedTo(reply), asking: true})
			case reply.HasCode("TRYAGAIN"):
				s.host.After(retryPause, func() { try(s.ownerOf(keys)) })
			default:
				done(reply, at)
			}
		})
	}
	try(s.ownerOf(keys))
}

// redirectedTo returns the node that a MOVED or an ASK names.
func redirectedTo(redirect resp.Reply) int {
	return slices.Index(shardAddresses, strings.Fields(string(redirect.Text()))[2])
}

// sendToAll sends a command that sets up a connection to all nodes. It answers with an error if any of them has.
func (s *gatewaySession) sendToAll(raw []byte) {
	var worst resp.Reply
	awaited := len(s.nodes)
	for node := range s.nodes {
		s.sendTo([][]byte{raw}, destination{node: node}, func(reply resp.Reply) {
			if worst == nil || reply.IsError() {
				worst = reply
			}
			awaited--
			if awaited > 0 {
				return
			}
			if s.running == "HELLO" && !worst.IsError() {
				s.resp3 = worst[0] == resp.Map
			}
			s.answer(worst)
		})
	}
}

// runParts runs, one at a time, the parts of a command that have no reply yet.
func (s *gatewaySession) runParts(parts [][][]byte, replies []resp.Reply) {
	if len(replies) == len(parts) {
		s.answer(check.JoinReplies(replies))
		return
	}
	args := parts[len(replies)]
	request := resp.AppendCommand(nil, args...)
	s.followRedirects([][]byte{request}, model.Keys(args), func(reply resp.Reply, _ destination) {
		s.runParts(parts, append(replies, reply))
	})
}

// mget reads, a slot at a time, the keys that have no value yet.
func (s *gatewaySession) mget(keys [][]byte, values map[string]resp.Reply) {
	next := slices.IndexFunc(keys, func(key []byte) bool { return values[string(key)] == nil })
	if next < 0 {
		reply := resp.AppendHeader(nil, resp.Array, len(keys))
		for _, key := range keys {
			reply = append(reply, values[string(key)]...)
		}
		s.answer(reply)
		return
	}
	slot := hashslot.Of(keys[next])
	part := slices.DeleteFunc(slices.Clone(keys), func(key []byte) bool { return hashslot.Of(key) != slot })
	request := resp.AppendCommand(nil, slices.Concat([][]byte{[]byte("MGET")}, part)...)
	s.followRedirects([][]byte{request}, part, func(reply resp.Reply, _ destination) {
		if reply.IsError() {
			s.answer(reply)
			return
		}
		for i, key := range part {
			values[string(key)] = reply.At(i)
		}
		s.mget(keys, values)
	})
}

// unwatch answers DISCARD and UNWATCH. Only the WATCH has reached a node, so UNWATCH does for both.
func (s *gatewaySession) unwatch() {
	var at destination
	if s.watched != nil {
		at.node = s.watched.node
	}
	s.watched = nil
	s.sendTo([][]byte{resp.Command("UNWATCH")}, at, s.answer)
}

// exec sends a transaction to the node of its WATCH, or else to that of its first command's keys.
func (s *gatewaySession) exec(raw []byte) {
	requests := slices.Concat(s.queued, [][]byte{raw})
	watched := s.watched
	s.queued = nil
	s.watched = nil
	if watched == nil {
		keys := model.Keys(resp.Split(nil, requests[1]))
		s.followRedirects(requests, keys, func(reply resp.Reply, _ destination) { s.answer(reply) })
		return
	}
	s.sendTo(requests, *watched, func(reply resp.Reply) {
		switch {
		case !check.IsRedirect(reply):
			s.answer(reply)
		case s.resp3: // the watched keys have moved, which is as good as changed
			s.answer(resp.Reply("_\r\n"))
		default:
			s.answer(resp.Reply("*-1\r\n"))
		}
	})
}
