package shared

import (
	"slices"

	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file does for each write of a span what write.go does for one that goes by itself.

// afterSpan follows a span, right after its sending.
func (l *inflightList) afterSpan(call *writeCall) {
	if !l.hasBeenRead() {
		l.common.backend.Counts.Writes += uint64(call.req.Count())
		return
	}
	for writes := range slices.Chunk(l.common.spans.Writes(call.req), prefetchDepth) {
		l.prefetchKeys(writes)
		for i := range writes {
			l.afterWrite(call, &writes[i])
		}
	}
}

// prefetchKeys loads the entries that afterWrite will look for.
func (l *inflightList) prefetchKeys(writes []request.Command) {
	lookups := make([]localcache.Lookup, 0, prefetchDepth)
	for _, write := range writes {
		if write.Spec.Replaces && len(write.Args) > 1 {
			lookups = append(lookups, l.conn.Cache.PrefetchTarget(localcache.NewKey(write.Args[1])))
		}
	}
	localcache.Prefetch(lookups)
}

// refusedSpanDone is writeDone for a span with an error among its replies. Each write's reply is
// reviewed by itself, since an error may say that the server has changed, or be a redirect.
func (l *inflightList) refusedSpanDone(span *request.Request, hold *upstream.Hold) {
	if l.queue.Status() == request.Ended {
		return
	}
	defer l.advance()
	l.leave(span)
	after := span.Next()
	span.Split()
	for write := span; write != after; write = write.Next() {
		if l.reviewer.Review(write, l.node) {
			l.deliver(write, hold)
		}
	}
}
