package request

// totals is all the sums over a queue's requests. They are kept so that routing need not walk
// the queue. Each is a function of the requests alone, and only this file changes them.
type totals struct {
	inState [stateCount]int32

	requests     int
	requestBytes int
	owedBytes    int // the estimate of the replies that shared connections owe
	readyBytes   int // of the replies that have come
	alone        int // requests of that Placement which have left Unsent
}

// enter adds a request that joins the queue, or with a sign of -1 takes out one that leaves.
func (t *totals) enter(req *Request, sign int) {
	t.requests += sign * req.Count()
	t.requestBytes += sign * len(req.Raw)
	t.count(req, sign)
}

// count is enter for the sums that depend on a request's state. What it reads of a request
// may change only while that is Unsent.
func (t *totals) count(req *Request, sign int) {
	t.inState[req.state] += int32(sign)
	switch req.state {
	case Unsent:
		return
	case AwaitingTurn, OnShared:
		t.owedBytes += sign * req.ReplySize
	case OnDedicated:
	default:
		t.readyBytes += sign * req.ReplySize
	}
	if req.Placement == PlacedAlone {
		t.alone += sign
	}
}

// Len returns the number of requests.
func (q *Queue) Len() int { return q.totals.requests }

// RequestBytes returns the size of the requests.
func (q *Queue) RequestBytes() int { return q.totals.requestBytes }

// OwedBytes returns the estimated size of the replies that shared connections owe the client.
func (q *Queue) OwedBytes() int { return q.totals.owedBytes }

// ReadyBytes returns the size of the replies that have come, and wait in the queue.
func (q *Queue) ReadyBytes() int { return q.totals.readyBytes }

// AwaitsLoneRequest reports whether a request that goes alone has been sent, and its reply has not gone out.
func (q *Queue) AwaitsLoneRequest() bool { return q.totals.alone > 0 }

// AwaitsShared reports whether a request is in flight on a shared connection.
func (q *Queue) AwaitsShared() bool {
	return q.totals.inState[AwaitingTurn]+q.totals.inState[OnShared] > 0
}

// UsesShared reports whether a request is in flight on a shared connection, or its reply from one is held.
func (q *Queue) UsesShared() bool { return q.AwaitsShared() || q.totals.inState[HeldShared] > 0 }

// UsesDedicated is UsesShared for dedicated connections.
func (q *Queue) UsesDedicated() bool {
	return q.totals.inState[OnDedicated]+q.totals.inState[HeldDedicated] > 0
}

// Settled reports whether no request is in flight or held.
func (q *Queue) Settled() bool { return !q.UsesShared() && !q.UsesDedicated() }
