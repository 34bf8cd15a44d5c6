package upstream

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream/redisconn"
)

const (
	touchInterval = 500 * time.Millisecond
	// Limits of one round. The nodes of a Cluster share maxTouchedKeys.
	maxTouchedKeys  = 2048
	maxTouchedBytes = 256 << 10
	keysPerTouch    = 128
	// maxTouchDenials is after how many rounds in a row the ACL's refusal stops meaning anything.
	maxTouchDenials = 3
)

// touchLimits are those of one round.
type touchLimits struct {
	keys        int
	keysPerCall int
}

// hitKeys collects the keys that hit, to be passed on to Redis in TOUCH. A Redis under LRU or LFU would
// otherwise evict first the keys that it never sees read. Each round takes the first distinct keys to
// hit, so a key's chance follows its rate.
//
// Hits on any core may call note at once. The other methods are never called beside it.
type hitKeys struct {
	room atomic.Int32       // for more keys in this round
	seen [512]atomic.Uint64 // one bit for each key of this round, by its hash

	mu    sync.Mutex // between hits; it guards names and ends
	names []byte     // as bulk strings
	ends  []int      // of each name

	nextRound time.Duration
	denials   int // rounds in a row of which the ACL has refused a TOUCH
}

func (h *hitKeys) seenBit(key localcache.Key) (word *atomic.Uint64, bit uint64) {
	return &h.seen[key.Hash/64%uint64(len(h.seen))], 1 << (key.Hash % 64)
}

func (h *hitKeys) note(key localcache.Key) {
	if h.room.Load() <= 0 {
		return
	}
	if word, bit := h.seenBit(key); word.Load()&bit == 0 {
		h.add(key)
	}
}

func (h *hitKeys) add(key localcache.Key) {
	if !h.mu.TryLock() {
		return // a hit never waits for this
	}
	defer h.mu.Unlock()
	word, bit := h.seenBit(key)
	word.Or(bit)
	h.room.Add(-1)
	if len(h.names)+len(key.Name) < maxTouchedBytes {
		h.names = resp.AppendBulk(h.names, key.Name)
		h.ends = append(h.ends, len(h.names))
	}
}

// all returns the names of this round's keys.
func (h *hitKeys) all() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start := 0
		for _, end := range h.ends {
			if !yield(resp.Reply(h.names[start:end]).Text()) {
				return
			}
			start = end
		}
	}
}

func (h *hitKeys) isDue(now time.Duration) bool { return now >= h.nextRound }

// endRound returns the TOUCHes for the keys that have hit, and starts the next round.
func (h *hitKeys) endRound(limits touchLimits, now time.Duration) redisconn.Batch {
	h.nextRound = now + touchInterval
	var batch redisconn.Batch
	start := 0
	for ends := range slices.Chunk(h.ends, limits.keysPerCall) {
		end := ends[len(ends)-1]
		batch.Requests = resp.AppendHeader(batch.Requests, resp.Array, 1+len(ends))
		batch.Requests = resp.AppendBulk(batch.Requests, "TOUCH")
		batch.Requests = append(batch.Requests, h.names[start:end]...)
		batch.Count++
		start = end
	}
	if batch.Count == 0 && h.room.Load() > 0 {
		return batch // there is nothing to clear
	}
	h.names = h.names[:0]
	h.ends = h.ends[:0]
	for i := range h.seen {
		h.seen[i].Store(0)
	}
	h.room.Store(int32(limits.keys))
	return batch
}

// takeReplies takes in a round's replies, and returns the first error among them that may tell of a
// change, or nil. A user whom the ACL refuses round after round is one who may read those keys and not
// TOUCH them.
func (h *hitKeys) takeReplies(replies []resp.Reply) (refusal resp.Reply) {
	if i := slices.IndexFunc(replies, resp.Reply.IsError); i >= 0 {
		refusal = replies[i]
	}
	if refusal != nil && refusal.HasCode("NOPERM") {
		h.denials++
	} else {
		h.denials = 0
	}
	if h.denials > maxTouchDenials {
		return nil
	}
	return refusal
}
