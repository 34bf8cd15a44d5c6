package request

// A subscriber's messages come on its dedicated connection, while the cache or a shared connection
// answers its reads. The two have no common order, but a client must never get a message and then
// a value that is older:
//
//	shared:      GET k ─────────▶ old
//	elsewhere:          SET k new, PUBLISH
//	dedicated:                      message      it waits, and goes out after "old"
//
// So a message goes behind every request that has been routed. And a request that is routed while
// a message is held for the caches to catch up goes ahead of that message.

// InsertMessage makes a place for frames that nothing has asked for. It is after a request, if
// that is still in the queue, and after those that do not wait for a dedicated connection.
func (q *Queue) InsertMessage(earlier Ref) *Request {
	last := earlier.request()
	for req := *q.linkAfter(last); req != nil; req = req.next {
		if req.state == OnDedicated || req.state == Lost {
			break // its reply comes after these frames, or never
		}
		isIncomplete := last != nil && last.Gather != nil && last.Gather == req.Gather
		if req.state != Unsent || isIncomplete {
			last = req
		}
	}
	message := q.Blank()
	message.state = Message
	q.insertAfter(message, last)
	return message
}

// MayPassHeldMessages reports whether PassHeldMessages would leave none ahead of a request. A
// message cannot be passed together with a reply that has come after it.
func (q *Queue) MayPassHeldMessages(req *Request) bool {
	_, held := q.firstHeldMessage(req)
	if held == nil {
		return true
	}
	for between := held; between != req; between = between.next {
		if !between.isMessages() {
			return false
		}
	}
	return true
}

// PassHeldMessages moves a request that has just been routed ahead of the messages that are held.
// MayPassHeldMessages must have allowed that.
func (q *Queue) PassHeldMessages(req *Request) {
	before, held := q.firstHeldMessage(req)
	if held == nil {
		return
	}
	last := held
	for last.next != req {
		last = last.next
	}
	last.next = req.next
	if q.tail == req {
		q.tail = last
	}
	req.next = held
	*q.linkAfter(before) = req
}

// firstHeldMessage returns the oldest held message ahead of a request, and what stands before that.
// Either may be nil.
func (q *Queue) firstHeldMessage(aheadOf *Request) (before, held *Request) {
	if q.totals.inState[Message] == 0 {
		return nil, nil
	}
	for req := q.head; req != aheadOf; req = req.next {
		if req.state == Message {
			return before, req
		}
		before = req
	}
	return nil, nil
}

func (r *Request) isMessages() bool { return r.Spec == nil }
