package advice

import (
	"math"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/policy"
)

// assumedMemory is the middle size, in bytes, when maxmemory is 0.
const assumedMemory = 256 << 20

// terms are the settings that a simulation rests on. It starts afresh when one of them changes.
type terms struct {
	memory       int64         // the middle size, in bytes
	policy       policy.Config // without a name, since every policy is simulated
	maxAge       time.Duration
	maxReplySize int64
}

func termsOf(cfg config.Cache) terms {
	t := terms{
		memory:       min(cfg.MaxMemory, math.MaxInt64/4), // so that the largest size does not overflow
		policy:       cfg.Policy,
		maxAge:       cfg.MaxAge,
		maxReplySize: cfg.MaxReplySize,
	}
	t.policy.Name = 0
	if t.memory <= 0 {
		t.memory = assumedMemory
	}
	return t
}

func (t terms) sizes() [sizeCount]int64 {
	return [...]int64{t.memory / 4, t.memory / 2, t.memory, t.memory * 2, t.memory * 4}
}

func (t terms) tooLarge(r *Read) bool { return t.maxReplySize > 0 && int64(r.Size) > t.maxReplySize }
