package advice

import (
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/keypattern"
)

const (
	orderSampleSize = 512
	orderHalfLife   = 30 * time.Second
)

// WaitedForOrder records that a cached read waited because of another node's reply.
// The command and the first key are those of that reply. It does not keep key,
// which is nil for a command that has none, or a message.
func (a *Advisor) WaitedForOrder(command string, key []byte, now time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.study == nil {
		return
	}
	a.order.add(command, key, now)
}

// orderSample is a reservoir of the replies that made reads on other nodes wait.
// A reply is in it as often as reads waited for it, and recent ones weigh most.
type orderSample struct {
	total   uint64        // waits since the start
	recent  uint64        // the waits that replies stands for, halved as time passes
	now     time.Duration // the latest moment seen
	replies []orderReply
}

// orderReply is a reply that made a read on another node wait.
type orderReply struct {
	command string
	key     string // as much of it as a pattern needs
	keyless bool
}

func (s *orderSample) add(command string, key []byte, now time.Duration) {
	s.advance(now)
	s.total++
	s.recent++
	place := uint64(len(s.replies))
	if place < orderSampleSize {
		s.replies = append(s.replies, orderReply{})
	} else {
		place = scramble(s.total) % s.recent
	}
	if place >= orderSampleSize {
		return
	}
	s.replies[place] = orderReply{
		command: strings.Clone(command[:min(len(command), maxCommandSize)]),
		key:     string(key[:min(len(key), keypattern.MaxBytes+1)]),
		keyless: key == nil,
	}
}

// advance ages the sample. It never has more replies than it stands for.
func (s *orderSample) advance(now time.Duration) {
	if now <= s.now {
		return
	}
	s.recent >>= halvings(s.now, now, orderHalfLife)
	s.replies = s.replies[:min(uint64(len(s.replies)), s.recent)]
	s.now = now
}

func (s *orderSample) forget() {
	s.recent = 0
	s.replies = nil
}

func (s *orderSample) list() []orderReply { return slices.Clone(s.replies) }

// scramble turns a counter into a random number, so that a run can be repeated.
func scramble(n uint64) uint64 {
	n *= goldenRatio
	n = (n ^ n>>32) * goldenRatio
	return n ^ n>>32
}
