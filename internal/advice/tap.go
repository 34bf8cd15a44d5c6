package advice

import (
	"time"

	"github.com/nearside/nearside/internal/config"
)

// everything is the gate that lets all numbers through.
const everything uint64 = 1 << 32

// goldenRatio is 2^64 divided by that ratio. Multiplying by it spreads neighbouring numbers far apart.
const goldenRatio = 0x9e3779b97f4a7c15

// passes is true for the share gate/everything of well-mixed numbers.
func passes(number, gate uint64) bool { return number>>32 < gate }

// Tap passes reads to an Advisor. One goroutine owns it at a time.
type Tap struct {
	advisor *Advisor
	dice    uint64 // a random number from a linear congruential generator, drawn once for each read
}

// NewTap returns a Tap. It needs no closing.
func (a *Advisor) NewTap() Tap {
	return Tap{advisor: a, dice: a.taps.Add(1) * goldenRatio}
}

// Wants reports whether this read should go to [Tap.Read]. Call it once for each
// key of each read, with a hash that is well mixed. It writes nothing shared.
func (t *Tap) Wants(hash uint64) bool {
	t.dice = t.dice*6364136223846793005 + 1442695040888963407
	return t.dice>>32 < t.advisor.readGate.Load() || hash>>32 < t.advisor.keyGate.Load()
}

// Read is one read of one key.
type Read struct {
	Key    []byte        // is not kept after the call
	Hash   uint64        // of Key
	Hit    bool          // the real cache had the reply
	Size   int           // of the reply, in bytes
	Expiry time.Duration // when the key expires upstream, on internal/clock; 0 if it has no TTL
	Now    time.Duration // on internal/clock

	shadow bool // the hit was only a prediction; set for the random sample
}

// Read records the read that the last call of [Tap.Wants] asked for.
func (t *Tap) Read(r Read) {
	a := t.advisor
	a.mu.Lock()
	defer a.mu.Unlock()
	var weight uint64 // the reads that this one stands for; 0 if it is only in the key sample
	if passes(t.dice, a.readGate.Load()) {
		weight = a.stride.take()
	}
	a.advance(r.Now)
	r.Now = a.now // callers read the clock at different moments
	if weight > 0 {
		a.hot.add(r.Key, r.Hash, weight)
		r.shadow = r.Hit && a.cfg.For(r.Key).Mode == config.ModeShadow
	}
	if a.study != nil {
		a.study.read(&r, weight)
	}
	a.setGates()
}
