package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/wire"
)

// firstClientID lies far above the ids that Redis gives its connections.
const firstClientID = 1 << 40

// roster is a hub's sessions, and the limits on them together.
type roster struct {
	hub     *Frontend
	all     []*Session
	tended  []*Session    // those that need looking at on each tick
	leaving int           // those that have closed their side, and so hold no place
	memory  int           // the sum of what each last reckoned that it holds
	swept   time.Duration // when those were last dropped
	lastID  int64
	onEmpty func()
}

// Accept is a wire.Acceptor.
func (h *Frontend) Accept(conn wire.Conn, peer wire.Peer) wire.Handler {
	r, maxClients := &h.roster, h.env.Config.Limits.MaxClients
	if peer.Room != wire.Ample || len(r.all) >= maxClients {
		r.dropDeparted()
	}
	if peer.Room == wire.NoRoom {
		h.env.WarnOnce("clients are turned away, since the last file descriptors are kept for Redis: raise the proxy's limit on open files")
	}
	switch {
	case h.outage.state == refusing: // it had connected just before
		conn.Abort()
		return nil
	case peer.Room == wire.NoRoom || len(r.all)-r.leaving >= maxClients:
		h.counts.RejectedClients++
		conn.Write([]byte("-ERR max number of clients reached\r\n"))
		conn.Close()
		return nil
	}
	r.lastID++
	s := newSession(h, conn, peer, firstClientID+r.lastID)
	h.anticipateClient(s.since)
	if s.index, r.all = len(r.all), append(r.all, s); h.draining {
		s.wake()
	}
	return s
}

// dropDeparted makes room for new clients while Redis holds up those that have closed their
// side. TCP does not tell one that has left from one that waits for its replies, so they are
// kept for as long as there is room. Redis drops both kinds at once during a pause.
func (r *roster) dropDeparted() {
	now := r.hub.env.Host.Now()
	if r.leaving == 0 || now-r.swept < tickEvery {
		return
	}
	r.swept = now
	for _, s := range r.tended {
		if s.in.eof && s.isHeldUp(now) {
			s.abort("it had closed its side, Redis was silent, and its place was needed")
		}
	}
}

func (r *roster) remove(s *Session) {
	last := len(r.all) - 1
	r.all[s.index], r.all[last].index = r.all[last], s.index
	r.all[last], r.all = nil, r.all[:last]
	if r.memory -= s.reckoned; s.in.eof {
		r.leaving--
	}
	s.addCounts(&r.hub.counts)
	r.noteIfEmpty()
}

func (r *roster) noteIfEmpty() {
	if done := r.onEmpty; done != nil && len(r.all) == 0 {
		r.onEmpty = nil
		done()
	}
}

// watch has a session looked at on each tick, for as long as it needs that.
func (r *roster) watch(s *Session) {
	if !s.tended {
		s.tended, r.tended = true, append(r.tended, s)
	}
}

func (r *roster) tend(now time.Duration) {
	for _, s := range r.tended {
		s.tend(now)
	}
	r.tended = slices.DeleteFunc(r.tended, func(s *Session) bool {
		s.tended = s.phase != ended && (s.in.eof || len(s.privates.all) > 0)
		return !s.tended
	})
}

// reckon takes note of what a session holds, and past the limit for all of them closes
// those that hold most. Backlogs shrink unseen, so it first looks at each again.
func (r *roster) reckon(s *Session) {
	held, limit := s.memory(), int(r.hub.env.Config.ClientMemory())
	grown := held > s.reckoned
	r.memory, s.reckoned = r.memory+held-s.reckoned, held
	for grown && r.memory > limit {
		largest := r.all[0]
		r.memory = 0
		for _, other := range r.all {
			other.reckoned = other.memory()
			if r.memory += other.reckoned; other.reckoned > largest.reckoned {
				largest = other
			}
		}
		if r.memory > limit {
			largest.abort("it held the most when all clients' buffers passed limits.max-client-memory")
		}
	}
}
