package upstream

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
)

// Private is a connection that belongs to one client.
type Private struct {
	// ID and Addr are how Redis knows the connection. ID is 0 if it would not say.
	ID   int64
	Addr string
	// OwnOffset reports that WAIT covers only what this connection has written, as
	// it does from Redis 7.2 on.
	OwnOffset bool
	// Locked reports that Redis wants a password, which the login lacks.
	Locked bool

	node    *Node
	conn    *socket.Conn
	scanner resp.Scanner
	deliver func([]resp.Reply) error
	frames  []resp.Reply
	opaque  atomic.Bool
	monitor atomic.Bool
}

// Dial opens a private connection, and has Redis confirm the login's state on it.
// The caller must go on to Serve it.
func (n *Node) Dial(login Login) (*Private, error) {
	h := replay(login)
	w, replies, err := n.shakeHands(&h)
	if err != nil {
		return nil, err
	}
	hello, err := h.check(replies)
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	p := &Private{Addr: w.LocalAddr().String(), node: n, conn: socket.New(w.Conn)}
	p.ID, _ = hello.Field("id").Int()
	p.Locked = slices.ContainsFunc(replies, func(r resp.Reply) bool { return r.HasCode("NOAUTH") })
	p.OwnOffset = !olderThan(hello, 7, 2, 0)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.privates[p] = struct{}{}
	if n.ctx.Err() != nil {
		p.Close()
	}
	return p, nil
}

// Node returns the connection's server.
func (p *Private) Node() *Node { return p.node }

// Send sends requests without blocking. It keeps a slice that is longer than
// socket.Large, which the caller must then leave alone.
func (p *Private) Send(requests []byte) {
	if len(requests) > socket.Large {
		p.conn.Give(requests)
	} else {
		p.conn.Write(requests)
	}
}

const maxPrivateBacklog = 16 * socket.Large

// Congested reports whether much of what was sent has yet to be taken by Redis.
func (p *Private) Congested() bool { return p.conn.Backlog() > maxPrivateBacklog }

// AwaitRoom waits until the connection is not congested.
func (p *Private) AwaitRoom() { p.conn.AwaitBacklog(maxPrivateBacklog) }

// StopParsing makes Serve hand over bytes as they come, in place of frames.
func (p *Private) StopParsing() { p.opaque.Store(true) }

// ExpectMonitor says that the connection is about to report the node's commands.
func (p *Private) ExpectMonitor() { p.monitor.Store(true) }

// CloseWrite tells Redis that nothing more will be sent.
func (p *Private) CloseWrite() { p.conn.CloseWrite() }

// Close ends Serve. It does not wait.
func (p *Private) Close() { p.conn.Close() }

// Serve hands over what arrives, in batches of frames, until the connection or
// deliver fails. Before each batch the node's lines are brought up to date, so no
// later hit is older than the frames. Frames are lent as a Handler's replies are.
func (p *Private) Serve(deliver func([]resp.Reply) error) error {
	p.deliver = deliver
	defer func() {
		p.Close()
		p.node.mu.Lock()
		defer p.node.mu.Unlock()
		delete(p.node.privates, p)
	}()
	return p.conn.Serve((*privateReader)(p))
}

// privateReader keeps socket.Handler's methods out of Private's API.
type privateReader Private

func (p *privateReader) Input() (socket.Want, error) {
	frame, err := p.next()
	for ; len(frame) > 0; frame, err = p.next() {
		p.frames = append(p.frames, frame)
	}
	if len(p.frames) > 0 {
		if !p.monitor.Load() || slices.ContainsFunc(p.frames, isNews) {
			p.node.AwaitSync(nil)
		}
		if failure := p.deliver(p.frames); failure != nil {
			err = failure
		}
		clear(p.frames)
		p.frames = p.frames[:0]
	}
	return socket.Want{Need: p.scanner.Need(), Prompt: true}, err
}

// isNews is false for MONITOR's report of a PING. A barrier for that would be
// reported in its turn, without end.
func isNews(frame resp.Reply) bool {
	return frame[0] != resp.Status || !bytes.HasSuffix(frame, []byte("] \"PING\"\r\n"))
}

func (p *privateReader) next() (resp.Reply, error) {
	in := &p.conn.In
	if p.opaque.Load() {
		return in.Take(len(in.Bytes())), nil
	}
	n, err := p.scanner.Next(in.Bytes())
	if n == 0 {
		return nil, err
	}
	return withinDepth(in.Take(n), p.node.upstream.config.Load().Limits.MaxReplyDepth), nil
}

func (p *privateReader) Idle() { p.frames = nil }
