package coherence

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/localcache"
)

// A write that Redis does not announce drops what it touches when its reply comes. Before
// that, a reply on another connection may already show its result, and a hit would then be
// behind (promise 4). So what it touches serves no hit while it is in flight.

// silentWrites counts those in flight on one node, by what they touch.
type silentWrites struct {
	ofAllKeys int
	byKey     keyCounts
}

// SilentWrite is one of them. A nil one stands for any other request.
type SilentWrite struct {
	inFlight *silentWrites // nil once it has ended
	allKeys  bool
	hashes   []uint64
}

// Silent reports whether the effects may change data with no invalidation from Redis.
func (e *Effects) Silent() bool { return e.Flags&(command.SwapsDB|command.SilentKey) != 0 }

// BeginWrite notes a write that is being sent. End must follow its reply, or its loss.
func (l *NodeState) BeginWrite(e *Effects) *SilentWrite {
	if !e.Silent() {
		return nil
	}
	w := &SilentWrite{inFlight: &l.silent, allKeys: e.unnamed || e.Flags&command.SwapsDB != 0}
	for _, name := range e.keys {
		w.hashes = append(w.hashes, localcache.NewKey(name).Hash)
	}
	l.silent.tally(w, 1)
	return w
}

// End allows hits again. Apply must have dropped what the write has changed.
func (w *SilentWrite) End() {
	if w != nil && w.inFlight != nil {
		w.inFlight.tally(w, -1)
		w.inFlight = nil
	}
}

func (s *silentWrites) tally(w *SilentWrite, sign int) {
	if w.allKeys {
		s.ofAllKeys += sign
	}
	s.byKey.add(w.hashes, sign)
}

func (s *silentWrites) touch(keys []localcache.Key) bool {
	return s.ofAllKeys > 0 || s.byKey.hasAny(keys)
}
