package upstream

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/socket"
	"github.com/nearside/nearside/internal/status"
)

var errUnasked = errors.New("a reply arrived that nothing had asked for")

// lineReader applies a line's replies and invalidations in wire order, so that
// the mirror is always a prefix of Redis's history. One goroutine owns it.
type lineReader struct {
	line     *Line
	scanner  resp.Scanner
	calls    []Call // taken over from line.queue
	next     int    // the first of calls that is not done
	flushers []Flusher
	timed    bool // this batch has given its latency sample
}

func (r *lineReader) run() {
	l := r.line
	l.close(r.serve())
	l.mirror.Close()
	l.node.removeLine(l)
	for c := r.head(); c != nil; c = r.head() {
		if c.Replies == 0 {
			r.finish(nil) // it only lingered, and the mirror is empty now
		} else {
			r.finish(l.err)
		}
	}
	r.flush()
}

func (r *lineReader) serve() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			r.line.node.log.Error("panic on a line", zap.Stack("stack"))
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return r.line.conn.Serve(r)
}

// Input implements socket.Handler.
func (r *lineReader) Input() (socket.Want, error) {
	l := r.line
	l.heard.Store(int64(clock.Now()))
	l.stalled.Store(false)
	r.timed = false
	defer r.flush()
	maxDepth := l.node.upstream.config.Load().Limits.MaxReplyDepth
	for {
		n, err := r.scanner.Next(l.conn.In.Bytes())
		if n == 0 {
			return socket.Want{Need: r.scanner.Need(), Prompt: true}, err
		}
		frame := resp.Reply(l.conn.In.Take(n))
		if frame[0] == resp.Push {
			r.push(frame)
			continue
		}
		if r.scanner.NestedPush {
			var pushes []resp.Reply
			frame, pushes = frame.WithoutPushes()
			for _, push := range pushes {
				r.push(push)
			}
		}
		if err := r.reply(withinDepth(frame, maxDepth)); err != nil {
			return socket.Want{}, err
		}
	}
}

func withinDepth(frame resp.Reply, limit int) resp.Reply {
	if frame.DeeperThan(limit) {
		return resp.AppendError(nil, "ERR nearside: the reply nests deeper than limits.max-reply-depth")
	}
	return frame
}

// Idle implements socket.Handler.
func (r *lineReader) Idle() {}

func (r *lineReader) push(frame resp.Reply) {
	if string(frame.At(0).Text()) != "invalidate" {
		return
	}
	keys := frame.At(1)
	if keys.IsNull() {
		r.line.mirror.Clear(status.CauseUpstream)
	}
	for key := range keys.Elements() {
		r.line.mirror.Invalidate(key.Text())
	}
}

func (r *lineReader) reply(frame resp.Reply) error {
	c := r.head()
	for ; c != nil && c.Replies == 0; c = r.head() {
		r.finish(nil) // it lingered for this reply
	}
	if c == nil {
		return errUnasked
	}
	if !frame.IsError() {
		r.line.renew(c.Sent)
	}
	if !r.timed {
		r.timed = true
		r.line.node.upstream.latency.Observe(max(0, r.line.Heard()-c.Sent))
	}
	c.Replies--
	c.Handler.Reply(frame)
	if c.Replies == 0 && !c.Linger {
		r.finish(nil)
	}
	return nil
}

// head returns the oldest call that is not done, or nil.
func (r *lineReader) head() *Call {
	if r.next == len(r.calls) {
		l := r.line
		l.mu.Lock()
		r.calls, l.queue, r.next = l.queue, r.calls[:0], 0
		l.mu.Unlock()
		if len(r.calls) == 0 {
			return nil
		}
	}
	return &r.calls[r.next]
}

func (r *lineReader) finish(err error) {
	handler := r.calls[r.next].Handler
	r.calls[r.next].Handler = nil
	r.next++
	r.line.finished.Add(1)
	if f := handler.Done(err); f != nil {
		r.flushers = append(r.flushers, f)
	}
}

func (r *lineReader) flush() {
	for i, f := range r.flushers {
		r.flushers[i] = nil
		f.Flush()
	}
	r.flushers = r.flushers[:0]
}
