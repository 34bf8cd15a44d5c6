package coherence

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/localcache"
)

// An unannounced write is one for which Redis sends no invalidation, such as SWAPDB. The proxy drops
// what it changes when its reply comes. Before that, a reply on another connection may already
// show its result, and a hit would then be older than that reply (promise 4). So whatever it may
// change serves no hit while it is in flight.

// unannouncedWrites counts the unannounced writes that are in flight to one node, by what they may change.
type unannouncedWrites struct {
	ofAllKeys int
	byKey     keyCounts
}

func (s *unannouncedWrites) begin(effects *Effects) *UnannouncedWrite {
	write := &UnannouncedWrite{
		inFlight: s,
		allKeys:  effects.anyKey || effects.Flags&command.SwapsDB != 0,
	}
	for _, name := range effects.keys {
		write.hashes = append(write.hashes, localcache.NewKey(name).Hash)
	}
	if write.allKeys {
		s.ofAllKeys++
	}
	s.byKey.add(write.hashes)
	return write
}

func (s *unannouncedWrites) end(write *UnannouncedWrite) {
	if write.allKeys {
		s.ofAllKeys--
	}
	s.byKey.remove(write.hashes)
}

// mayChange reports whether an unannounced write in flight may change any of the keys.
func (s *unannouncedWrites) mayChange(keys []localcache.Key) bool {
	return s.ofAllKeys > 0 || s.byKey.hasAny(keys)
}

// UnannouncedWrite is the handle of one unannounced write in flight. Nil stands for any other request.
type UnannouncedWrite struct {
	inFlight *unannouncedWrites // nil once it has ended
	allKeys  bool
	hashes   []uint64
}

// End allows hits again. NodeState.Apply must have dropped what the write has changed. A second
// call does nothing.
func (w *UnannouncedWrite) End() {
	if w == nil || w.inFlight == nil {
		return
	}
	w.inFlight.end(w)
	w.inFlight = nil
}
