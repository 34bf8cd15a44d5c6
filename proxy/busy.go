package proxy

import (
	"sync/atomic"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
)

// Redis answers BUSY on every connection but the one whose script is running. If
// that is the line, the other clients on it get their BUSY from a spare connection.

// scripts counts the scripts in flight on a line.
type scripts struct {
	count  atomic.Int64
	from   atomic.Int64 // when the first of them was sent
	asking atomic.Bool  // relieveReads is at work
}

func (c *scripts) sent(spec *command.Spec, now time.Duration) {
	if spec.Flags&command.Script != 0 && c.count.Add(1) == 1 {
		c.from.Store(int64(now))
	}
}

func (c *scripts) done(spec *command.Spec) {
	if spec.Flags&command.Script != 0 {
		c.count.Add(-1)
	}
}

// stuckInScript reports whether the line has gone quiet with a script on it.
func (m *mirror) stuckInScript(now time.Duration) bool {
	const patience = 50 * time.Millisecond
	return m.scripts.count.Load() > 0 && now-max(m.line.Heard(), time.Duration(m.scripts.from.Load())) > patience
}

// wouldHit reports whether a command is a read that has no need of Redis.
func (l *lane) wouldHit(spec *command.Spec, req *resp.Request) bool {
	if spec.Route != command.Read {
		return false
	}
	s, r := l.session, &l.session.read
	s.plan(l.mirror, spec, req)
	return r.mode == config.ModeCache && !r.strict && l.mirror.has(r, s.now, s.cfg.Cache.MaxStaleness)
}

// answerIfBusy answers a command that has not been sent, and reports whether it did.
func (s *session) answerIfBusy(m *mirror, g *gather) bool {
	var busy resp.Reply
	if s.unlocked(func() { busy = m.line.Busy() }); busy == nil {
		return !s.await(s.hasRoom)
	}
	s.answerPart(g, busy)
	return true
}

// relieveReads answers the reads that were sent before the line was seen to be
// stuck. A write cannot be called back, so it and what follows it go on waiting.
func (m *mirror) relieveReads() {
	defer m.scripts.asking.Store(false)
	busy := m.line.Busy()
	if busy == nil {
		return
	}
	for _, s := range m.srv.allSessions() {
		s.locking(func() {
			for _, l := range s.lanes {
				for sl := l.head; l.mirror == m && sl != nil && !sl.isWrite() && sl.spec.Flags&command.Script == 0; sl = l.head {
					sl.add(busy)
					sl.settle(done)
					l.advance()
				}
			}
			s.release()
			s.flush()
			s.changed.Broadcast()
		})
	}
}
