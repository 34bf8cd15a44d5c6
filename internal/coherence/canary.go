package coherence

// A server may call itself Redis, show no sign of being another, and yet send its invalidations
// late. To find that out, the proxy watches one client's write at a time, called the *canary*. It
// picks one that is sure to change a key which is cached. Redis sends the invalidation just after
// the write's reply, and so before the last reply of the same batch. A server whose invalidation
// has not come by then is not trusted.

// canaryState is how far the canary has come. It moves like this:
//
//	idle         on StartCanary, to sent
//	sent         on the invalidation, to invalidated; on the reply, to answered; on an error, to idle
//	invalidated  on the reply, to idle
//	answered     on the invalidation, to idle; on EndBatch, to idle, and the server is out of order
type canaryState uint8

const (
	canaryIdle        canaryState = iota // no write is the canary
	canarySent                           // neither its reply nor its invalidation has come
	canaryInvalidated                    // its invalidation has come, and its reply has not
	canaryAnswered                       // its reply has come, and its invalidation must before the batch ends
)

// canary follows that one write.
type canary struct {
	hash  uint64 // of the key that it changes
	state canaryState
}

func (c *canary) isIdle() bool { return c.state == canaryIdle }

func (c *canary) start(hash uint64) {
	c.hash = hash
	c.state = canarySent
}

// noteInvalidation records that the key has been invalidated, or the whole partition cleared.
func (c *canary) noteInvalidation() {
	switch c.state {
	case canarySent:
		c.state = canaryInvalidated
	case canaryAnswered:
		c.state = canaryIdle
	case canaryIdle, canaryInvalidated:
	}
}

// noteReply records the write's reply. One that failed may have changed nothing, and so shows nothing.
func (c *canary) noteReply(succeeded bool) {
	if succeeded && c.state == canarySent {
		c.state = canaryAnswered
	} else {
		c.state = canaryIdle
	}
}

// endBatch returns false if the write has been answered and its invalidation has not come.
func (c *canary) endBatch() (inOrder bool) {
	if c.state != canaryAnswered {
		return true
	}
	c.state = canaryIdle
	return false
}
