package advice

import (
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/policy"
)

// start lies far ahead of the real clock, which therefore never ages a count.
const start = 10_000 * time.Hour

func settings(memory int64) config.Cache {
	return config.Cache{
		Advice: true, MaxMemory: memory, MaxAge: 5 * time.Minute,
		Policy: policy.Config{Name: policy.AllKeysLRU, Samples: 5, LFULogFactor: 10, LFUDecayTime: 1},
	}
}

// hashOf maps 0 to 0, which every sample includes.
func hashOf(n uint64) uint64 {
	n *= 0x9e3779b97f4a7c15
	n = (n ^ n>>32) * 0xd6e8feb86659fd93
	return n ^ n>>32
}
