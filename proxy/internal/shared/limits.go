package shared

import (
	"cmp"
	"errors"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/pipeline"
)

// This file keeps replies within two memories: the proxy's, and what Redis allows one connection.
// A wrong estimate there would lose more than time, so an unmeasured reply counts as a large one.

// These are in bytes.
const (
	// assumedReply is what an unmeasured reply counts for.
	assumedReply = 1 << 20
	// maxPending bounds memoryLimits.pending.
	maxPending = 8 << 20
)

// memoryLimits are one client's parts of limits.max-client-memory.
type memoryLimits struct {
	// pending is how many bytes of its replies may be expected or unread before its next read waits.
	pending int
	// unread is how many may be unread before the replies to its reads are dropped, to be asked for again.
	unread int
	// unrepeatable is how many unmeasured replies it may have in flight when it sends a write. None
	// of those can be dropped, since a read that was sent again would see the write.
	unrepeatable int
	// batchPart is how much of a batch an unmeasured reply takes up, since a batch is buffered whole.
	batchPart int
}

func newMemoryLimits(cfg *config.Config) memoryLimits {
	const (
		leastUnrepeatable = 16
		leastPerBatch     = 4
	)
	memory := int(cfg.ClientMemory())
	unread := min(memory, int(cfg.Limits.MaxOutputBuffer)) / 2
	return memoryLimits{
		pending:      min(unread/2, maxPending),
		unread:       unread,
		unrepeatable: max(memory/4/assumedReply, leastUnrepeatable),
		batchPart:    pipeline.MaxBatchBytes / max(memory/16/assumedReply, leastPerBatch),
	}
}

const (
	// blameFor is how long after a connection has closed its reads' replies are added up.
	blameFor = time.Second
	// leastBlamed is how many bytes they have to come to, for them to be taken as the cause.
	leastBlamed = 512 << 10
	// assumeFor is how long a limit is assumed after that.
	assumeFor = 10 * time.Minute
	// mostAssumed is the highest limit that is assumed, in bytes.
	mostAssumed = 64 << 20
)

// outputLimit is how many bytes of replies a shared connection may have coming before it is closed.
// Where Redis does not say, a limit is assumed once large replies have closed one.
type outputLimit struct {
	closedAt time.Duration // when a connection last closed under reads
	blamed   int           // the bytes that those have brought when they were sent again

	assumed int
	until   time.Duration // when that lapses
}

// noteClosed is told of each read whose connection has closed.
func (o *outputLimit) noteClosed(node *upstream.Node, cause error, now time.Duration) {
	_, known := node.OutputLimit()
	switch {
	case errors.Is(cause, upstream.ErrTooLarge):
		o.assume(mostAssumed, now) // so that the proxy need not give up the next one too
	case !known:
		o.closedAt = now
		o.blamed = 0
	}
}

// blame is told the size of the reply to a read that was sent again after its connection had closed.
func (o *outputLimit) blame(size int, now time.Duration) {
	if o.closedAt == 0 || now-o.closedAt > blameFor {
		return // Redis was away, so it was no limit that closed the connection
	}
	o.blamed += size
	if o.blamed >= leastBlamed {
		// The limit lies somewhere below their sum. A low guess costs only some dedicated connections.
		o.assume(min(o.blamed/4, mostAssumed), now)
	}
}

func (o *outputLimit) assume(limit int, now time.Duration) {
	o.assumed = limit
	o.until = now + assumeFor
}

// allows reports whether a connection can be asked for some more replies. Half of the limit is
// left for invalidations, small replies and Redis's own overhead.
func (o *outputLimit) allows(conn *upstream.SharedConn, more usage, now time.Duration) bool {
	limit, _ := conn.Node().OutputLimit()
	if now < o.until {
		limit = min(cmp.Or(limit, o.assumed), o.assumed)
	}
	switch {
	case limit == 0 || more.inRedis() == 0:
		return true
	case conn.Room.Output() == 0 && more.unmeasured == 1:
		return more.replies <= limit/2 // one has to be tried, or no read could be cached at once
	}
	return conn.Room.Output()+more.inRedis() <= limit/2
}
