package upstream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// barrierPatience is how long anything waits for a barrier on another line.
// After that the line's lease is revoked instead, which is just as safe.
const barrierPatience = 100 * time.Millisecond

// Leased reports whether the line's mirror may serve hits: it was in step with
// Redis less than maxStaleness ago, and has skipped no barrier since.
func (l *Line) Leased(now, maxStaleness time.Duration) bool {
	since := duration(min(l.renewed.Load(), l.node.vouched.Load()))
	return since != 0 && now-since < maxStaleness
}

// renew extends the lease, for a request that was answered without an error.
// A reply that was already on its way when a barrier was skipped proves nothing:
//
//	heartbeat sent ... write on another line ... barrier skipped ... heartbeat answered
//
// The write's invalidation may still be behind that answer.
func (l *Line) renew(sent time.Duration) {
	if sent < duration(l.renewed.Load())+time.Millisecond {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && sent > duration(l.revoked.Load()) {
		l.renewed.Store(int64(sent))
	}
}

// revoke stops hits until a request sent from now on has been answered.
func (l *Line) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revoked.Store(int64(clock.Now()))
	l.renewed.Store(0)
}

// Effect applies to a mirror a change that Redis does not announce. It runs on
// the line's reader, behind every fill that may have seen the old state.
type Effect func(Mirror)

// Sync brings the node's lines, other than except, up to date with everything
// that the node has done so far, and applies the effect, if any, to each. If
// that takes no waiting it returns false; otherwise it calls done, later and on
// another goroutine.
func (n *Node) Sync(except *Line, effect Effect, done func()) bool {
	var group *syncGroup
	for _, l := range n.openLines() {
		if l == except || !l.mirror.Occupied() {
			continue
		}
		if group == nil {
			group = &syncGroup{done: done}
			group.left.Store(1)
		}
		l.barrier(effect, group)
	}
	return group != nil && group.left.Add(-1) > 0
}

// NeedsSync reports whether Sync may have anything to do.
func (n *Node) NeedsSync(except *Line) bool {
	lines := n.openLines()
	return len(lines) > 1 || (len(lines) == 1 && lines[0] != except)
}

// AwaitSync is Sync on all lines, for a caller that may block.
func (n *Node) AwaitSync(effect Effect) {
	done := make(chan struct{})
	if n.Sync(nil, effect, func() { close(done) }) {
		<-done
	}
}

type syncGroup struct {
	left atomic.Int32
	done func()
}

// barrier is the handler of one line's share of a Sync.
type barrier struct {
	line   *Line
	effect Effect
	group  *syncGroup
	timer  *time.Timer
	once   sync.Once
}

func (l *Line) barrier(effect Effect, group *syncGroup) {
	b := &barrier{line: l, effect: effect}
	if l.stalled.Load() {
		if effect != nil {
			l.Send(Call{Handler: b, Linger: true})
		}
		l.revoke()
		return
	}
	b.group = group
	group.left.Add(1)
	b.timer = time.AfterFunc(time.Hour, b.skip)
	if l.Send(Call{Handler: b, Linger: true}) {
		// Started only now, because a skip has to come after the effect is queued.
		b.timer.Reset(barrierPatience)
	} else {
		b.timer.Stop()
		b.once.Do(b.release) // a closed line serves no hits
	}
}

func (b *barrier) Reply(resp.Reply) {}

func (b *barrier) Done(error) Flusher {
	if b.effect != nil {
		b.effect(b.line.mirror)
	}
	if b.group != nil {
		b.timer.Stop()
		b.once.Do(b.release)
	}
	return nil
}

func (b *barrier) skip() {
	b.once.Do(func() {
		b.line.stalled.Store(true)
		b.line.revoke()
		b.release()
	})
}

func (b *barrier) release() {
	if b.group.left.Add(-1) == 0 {
		b.group.done()
	}
}

// clear empties the mirror now, and keeps it from serving hits until it has been
// emptied again behind the fills in flight.
func (l *Line) clear(cause status.Cause) {
	l.mirror.Clear(cause)
	if l.mirror.Occupied() {
		l.Send(Call{Handler: &barrier{line: l, effect: func(m Mirror) { m.Clear(cause) }}, Linger: true})
		l.revoke()
	}
}
