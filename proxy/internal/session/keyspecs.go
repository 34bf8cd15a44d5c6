package session

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/cluster"
)

const (
	// maxKeySpecs bounds each of keySpecs' maps.
	maxKeySpecs = 4096
	// askAgainAfter is how long a user goes without asking what Redis would not tell it.
	askAgainAfter = time.Second
)

// keySpecs is what COMMAND INFO has said, on a Cluster, of commands that the table lacks.
// An answer holds for everyone. A refusal does not, and a module may yet bring a command
// that Redis does not know.
type keySpecs struct {
	known      map[string]cluster.KeyPositions
	unanswered map[keyQuestion]time.Duration // when it may be asked again
}

type keyQuestion struct{ user, command string }

// find returns where a command's keys are, as far as is known, and whether to ask Redis.
func (k *keySpecs) find(q keyQuestion, now time.Duration) (positions cluster.KeyPositions, ask bool) {
	positions, known := k.known[q.command]
	return positions, !known && now >= k.unanswered[q]
}

func (k *keySpecs) learn(q keyQuestion, reply resp.Reply, now time.Duration) {
	if k.known == nil || len(k.known) >= maxKeySpecs {
		k.known = map[string]cluster.KeyPositions{}
	}
	if k.unanswered == nil || len(k.unanswered) >= maxKeySpecs {
		k.unanswered = map[keyQuestion]time.Duration{}
	}
	if reply.IsError() || reply.At(0).IsNull() {
		k.unanswered[q] = now + askAgainAfter
	} else {
		k.known[q.command] = cluster.ParseKeyPositions(reply)
	}
}
