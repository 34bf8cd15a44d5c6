package cluster

import (
	"strings"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
)

const (
	// maxKeySpecs bounds each of keySpecs' maps, and maxCommandName the names in them.
	maxKeySpecs    = 4096
	maxCommandName = 64
	// askAgainAfter is how long a user goes without asking what Redis would not tell it.
	askAgainAfter = time.Second
)

// SlotOf finds a command's slot, which may be hashslot.Mixed. For one that the table lacks, Redis
// is asked where its keys are. Where it will not say, the command goes to any node and follows
// the redirect.
func (c *Client) SlotOf(req *request.Request) (slot int, outcome request.Outcome) {
	nodes := c.queue.Topology
	if req.Spec.Known() || !nodes.IsCluster() || c.login.NeedsPassword() {
		return nodes.SlotOf(req.Spec, req.Args), request.Proceed()
	}

	specs := &c.common.keySpecs
	name := req.Args[0][:min(len(req.Args[0]), maxCommandName)]
	question := keyQuestion{user: c.login.UserName(), command: strings.ToLower(string(name))}
	positions, ask := specs.find(question, c.backend.Now)
	if !ask || req.WasAsked(request.AboutKeys) {
		return positions.slot(req.Args), request.Proceed()
	}

	node := c.queue.DefaultNode()
	if _, outcome := c.login.Authorize(node); outcome.Stops() {
		return hashslot.None, outcome
	}
	req.NoteAsked(request.AboutKeys)
	return hashslot.None, request.Await(request.ForQuestion, node, func(done func(error)) {
		info := resp.Command("COMMAND", "INFO", question.command)
		node.Ask(c.login.Credentials, info, 1, func(replies []resp.Reply, err error) {
			if err == nil && !replies[0].HasCode("BUSY") {
				specs.learn(question, replies[0], c.backend.Host.Now())
			}
			done(nil)
		})
	})
}

// keySpecs is what COMMAND INFO has said of commands that the table lacks. An answer holds for
// everyone. A refusal does not, and a module may yet bring a command that Redis does not know.
type keySpecs struct {
	known      map[string]keyPositions
	unanswered map[keyQuestion]time.Duration // when it may be asked again
}

type keyQuestion struct{ user, command string }

// find returns where a command's keys are, as far as is known, and whether to ask Redis.
func (k *keySpecs) find(question keyQuestion, now time.Duration) (positions keyPositions, ask bool) {
	positions, known := k.known[question.command]
	return positions, !known && now >= k.unanswered[question]
}

func (k *keySpecs) learn(question keyQuestion, reply resp.Reply, now time.Duration) {
	if k.known == nil || len(k.known) >= maxKeySpecs {
		k.known = map[string]keyPositions{}
	}
	if k.unanswered == nil || len(k.unanswered) >= maxKeySpecs {
		k.unanswered = map[keyQuestion]time.Duration{}
	}
	info := reply.At(0)
	if reply.IsError() || info.IsNull() {
		k.unanswered[question] = now + askAgainAfter
		return
	}
	var positions keyPositions
	positions.first, _ = info.At(3).Int()
	positions.last, _ = info.At(4).Int()
	positions.step, _ = info.At(5).Int()
	k.known[question.command] = positions
}

// keyPositions is which arguments are keys. A negative last counts from the end, and the zero
// keyPositions has none.
type keyPositions struct{ first, last, step int64 }

func (p keyPositions) slot(args [][]byte) int {
	count := int64(len(args))
	last := min(p.last, count-1)
	if last < 0 {
		last += count
	}
	slot := hashslot.None
	for i := p.first; i > 0 && i <= last; i += max(p.step, 1) {
		slot = hashslot.Join(slot, hashslot.Of(args[i]))
	}
	return slot
}
