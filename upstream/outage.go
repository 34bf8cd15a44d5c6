package upstream

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/resp"
)

const (
	minBackoff = 5 * time.Millisecond
	maxBackoff = 200 * time.Millisecond
	// outageWait is how long a client waits for an outage to end. It spans one
	// backoff, so that a client is served as soon as Redis is back.
	outageWait = maxBackoff + 50*time.Millisecond
)

var pingRequest = resp.Command("PING")

// outage is a time during which a node cannot be reached. One goroutine retries
// with backoff, and clients do not dial.
type outage struct {
	err  error
	over chan struct{}
}

// reachable waits a moment for any outage to end, and otherwise returns its cause.
func (n *Node) reachable() error {
	o := n.outage.Load()
	if o == nil {
		return nil
	}
	select {
	case <-o.over:
		return nil
	case <-time.After(outageWait):
		return o.err
	}
}

// dial opens a connection and sends its first batch.
func (n *Node) dial(requests []byte, count int) (*wire, []resp.Reply, error) {
	if err := n.reachable(); err != nil {
		return nil, nil, err
	}
	w, replies, err := n.attempt(requests, count)
	if err != nil && !isRefusal(err) {
		err = n.fail(err)
	}
	return w, replies, err
}

func (n *Node) attempt(requests []byte, count int) (*wire, []resp.Reply, error) {
	w, err := n.connect()
	if err != nil {
		return nil, nil, err
	}
	replies, err := w.exchange(n.ctx, requests, count)
	if err == nil {
		n.answered.Store(true)
	}
	return w, replies, err
}

func isRefusal(err error) bool {
	var refusal *Refusal
	return errors.As(err, &refusal)
}

// fail begins an outage, unless one is under way, and words its cause.
func (n *Node) fail(cause error) error {
	o := &outage{err: fmt.Errorf("cannot reach Redis at %s: %w", n.address.Addr, cause), over: make(chan struct{})}
	if n.ctx.Err() == nil && n.outage.CompareAndSwap(nil, o) {
		n.log.Warn("Redis is unreachable", zap.Error(cause))
		n.spares.purge()
		go n.retry(o)
	}
	return o.err
}

func (n *Node) retry(o *outage) {
	for backoff := minBackoff; sleep(n.ctx, backoff); backoff = min(2*backoff, maxBackoff) {
		w, _, err := n.attempt(pingRequest, 1)
		if err == nil {
			_ = w.Close()
		}
		if err == nil || isRefusal(err) {
			n.log.Info("Redis is reachable again")
			n.outage.Store(nil)
			close(o.over)
			return
		}
	}
}
