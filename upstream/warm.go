package upstream

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

const (
	touchEvery  = 500 * time.Millisecond
	maxWarmKeys = 2048 // in one round, shared among the nodes of a Cluster
	maxWarmSize = 256 << 10
	keysPerCall = 128
)

// warmKeys passes hits on to Redis as TOUCH, because a Redis under LRU or LFU
// would otherwise evict first the keys that it never sees read. Each round takes
// the first distinct keys to hit, so a key's chance follows its rate.
type warmKeys struct {
	room    atomic.Int32
	seen    [512]atomic.Uint64 // one bit for each key of this round
	next    time.Duration
	denials int // rounds in a row of which the ACL has refused a TOUCH

	mu    sync.Mutex // between hits
	names []byte     // as bulk strings
	ends  []int
}

// NoteHit notes a hit. It is safe beside other calls of it.
func (l *SharedConn) NoteHit(key localcache.Key) {
	w := &l.warm
	if w.room.Load() > 0 && w.seen[key.Hash>>6%512].Load()&(1<<(key.Hash%64)) == 0 {
		w.add(key)
	}
}

func (w *warmKeys) add(key localcache.Key) {
	if !w.mu.TryLock() {
		return // a hit never waits for this
	}
	defer w.mu.Unlock()
	w.seen[key.Hash>>6%512].Or(1 << (key.Hash % 64))
	if w.room.Add(-1); len(w.names)+len(key.Name) < maxWarmSize {
		w.names = resp.AppendBulk(w.names, key.Name)
		w.ends = append(w.ends, len(w.names))
	}
}

// touch ends a round if one is due.
func (w *warmKeys) touch(l *SharedConn, now time.Duration) {
	if now < w.next || l.account.noTouch {
		return
	}
	w.next = now + touchEvery
	perCall, room := keysPerCall, maxWarmKeys
	if l.node.InCluster() {
		perCall = 1 // they lie in different slots
		room = max(room/l.node.Share, keysPerCall)
	}
	var requests []byte
	calls, start := 0, 0
	for i := 0; i < len(w.ends); i += perCall {
		n := min(perCall, len(w.ends)-i)
		end := w.ends[i+n-1]
		requests = append(resp.AppendBulk(resp.AppendHeader(requests, resp.Array, n+1), "TOUCH"), w.names[start:end]...)
		calls, start = calls+1, end
	}
	if calls == 0 && w.room.Load() > 0 {
		return
	}
	if calls > 0 {
		l.SendOwn(requests, calls, func(replies []resp.Reply, _ error) { w.answered(l, replies) })
	}
	w.names, w.ends = w.names[:0], w.ends[:0]
	for i := range w.seen {
		w.seen[i].Store(0)
	}
	w.room.Store(int32(room))
}

// answered takes a round's replies. A user whom the ACL refuses round after round is one who may
// read those keys and not TOUCH them, and then a refusal tells of no change.
func (w *warmKeys) answered(l *SharedConn, replies []resp.Reply) {
	const maxDenials = 3
	i := slices.IndexFunc(replies, resp.Reply.IsError)
	if i >= 0 && replies[i].HasCode("NOPERM") {
		w.denials++
	} else {
		w.denials = 0
	}
	if i >= 0 && w.denials <= maxDenials {
		l.NoteOwnReply(replies[i])
	}
}
