package upstream

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
)

// wire is a connection used in lockstep: send a batch, wait for its replies.
// Every connection starts as one.
type wire struct {
	net.Conn
	in      socket.Inbox
	scanner resp.Scanner
	// patience is how long a batch may take. It is twice the dial timeout, so that
	// by default it outlasts the five seconds before a script makes Redis say BUSY.
	patience time.Duration
}

// connect dials the node, looking its name up afresh.
func (n *Node) connect() (*wire, error) {
	settings := n.upstream.config.Load().Upstream
	ctx, cancel := context.WithTimeout(n.ctx, settings.Timeout)
	defer cancel()
	conn, err := dial(ctx, n.address, settings.TLS)
	if err != nil {
		return nil, err
	}
	return &wire{Conn: conn, patience: 2 * settings.Timeout}, nil
}

func dial(ctx context.Context, address config.Address, secure *tls.Config) (net.Conn, error) {
	if secure != nil {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, address.Network, address.Addr)
	}
	return (&net.Dialer{}).DialContext(ctx, address.Network, address.Addr)
}

// exchange sends requests and returns their replies, which the caller owns. It
// gives up when ctx ends. After an error the connection is closed.
func (w *wire) exchange(ctx context.Context, requests []byte, count int) (replies []resp.Reply, err error) {
	defer context.AfterFunc(ctx, func() { _ = w.Close() })()
	_ = w.SetDeadline(time.Now().Add(w.patience))
	_, err = w.Write(requests)
	for err == nil && len(replies) < count {
		var n int
		if n, err = w.scanner.Next(w.in.Bytes()); n > 0 {
			replies = append(replies, bytes.Clone(w.in.Take(n)))
		} else if err == nil {
			n, err = w.Read(w.in.Space(w.scanner.Need()))
			w.in.Commit(n)
		}
	}
	if len(replies) > 0 && turnsAway(replies[0]) {
		err = &Refusal{Reply: replies[0]}
	}
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	_ = w.SetDeadline(time.Time{})
	return replies, nil
}

// turnsAway reports whether a reply is one with which Redis greets a connection
// that it is about to close.
func turnsAway(reply resp.Reply) bool {
	return reply.HasCode("DENIED") || bytes.HasPrefix(reply, []byte("-ERR max number of clients"))
}

// sleep waits, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// duration reads a moment back from an atomic.
func duration(n int64) time.Duration { return time.Duration(n) }
