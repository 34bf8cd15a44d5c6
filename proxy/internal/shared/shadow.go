package shared

import (
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// shadowObserver works out what cache mode would have done with a client's reads. In shadow
// mode every read is sent, and compared with the cache when its reply arrives. The observer is
// told the way that cache mode would have chosen, and changes nothing but the counts.
type shadowObserver struct {
	outstanding int // the requests that cache mode would have in flight
	// Of the reads that it would have had wait, in their order: first those that it would have
	// sent since, and then those that would be waiting still.
	sentSince int
	waiting   int
}

// judge notes what cache mode would have done with a read that is about to be sent.
func (o *shadowObserver) judge(read *request.Request, way readWay, node *upstream.Node, policy *order.Policy) {
	switch {
	case way == toRedis:
	case way == afterBarrier || o.outstanding > 0:
		read.Shadow = request.WouldWait
	case policy.JustOrdered(node): // shadow mode sends no barrier, and one would have taken a trip
		read.Shadow = request.WouldWait
		read.Shared.Behind = true
		policy.ReportWait(node)
	default:
		read.Shadow = request.WouldHit
	}
}

func (o *shadowObserver) entered(req *request.Request) {
	if req.Shadow != request.WouldHit {
		o.outstanding++
	}
	if req.Shadow == request.WouldWait {
		o.waiting++
	}
}

func (o *shadowObserver) left(req *request.Request) {
	if req.Shadow != request.WouldHit {
		o.outstanding--
	}
	switch {
	case req.Shadow != request.WouldWait:
	case o.sentSince > 0:
		o.sentSince--
	default:
		o.waiting--
	}
	req.Shadow = request.WouldSend
}

// sendWaiting is told of what makes cache mode send its waiting reads: a write, or a miss among them.
func (o *shadowObserver) sendWaiting() {
	o.sentSince += o.waiting
	o.waiting = 0
}

// wouldHaveHit takes the reply to the oldest read, for which the cache had an entry or not.
func (o *shadowObserver) wouldHaveHit(read *request.Request, wasCached bool) bool {
	switch {
	case read.Shadow != request.WouldWait:
		return read.Shadow == request.WouldHit
	case o.sentSince > 0:
		return false
	case !wasCached:
		o.sendWaiting()
	}
	return wasCached
}
