package proxy

import (
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
)

const (
	// exactWithin is the longest round trip whose PTTL still answers TTL: with the
	// rounding to milliseconds, the answer is low by at most 10 ms.
	exactWithin = 9 * time.Millisecond
	// longestTTL keeps a deadline from overflowing.
	longestTTL = 100 * 365 * 24 * time.Hour
)

// fill stores a fill's reply if it may. It returns true if the fetch has been held
// back, and is not finished.
func (f *fetch) fill() (heldBack bool) {
	if reason, ok := f.storable(); !ok {
		f.refuse(reason)
		return false
	}
	if f.fields.asked {
		return f.applyFieldTTLs()
	}
	f.store()
	return false
}

func (f *fetch) refuse(reason status.Reason) { f.mirror.srv.counters.uncached[reason].Add(1) }

func (f *fetch) storable() (status.Reason, bool) {
	m, perKey := f.mirror, f.read.kind == command.EachKey
	switch {
	case resp.Reply(f.reply).IsError():
		return status.ReasonError, false
	case !m.line.Tracking():
		return status.ReasonNoTracking, false
	case m.clears.Load() != f.clears:
		return status.ReasonChanged, false
	case !perKey && f.tooLarge(f.reply):
		return status.ReasonTooLarge, false
	}
	for _, p := range f.probes {
		if !p.known {
			return status.ReasonError, false
		}
		if p.changed && !perKey {
			return status.ReasonChanged, false
		}
	}
	return 0, true
}

func (f *fetch) tooLarge(reply []byte) bool {
	return int64(len(reply)) > f.mirror.srv.config.Load().Cache.MaxReplySize
}

func (f *fetch) store() {
	m, r, now := f.mirror, &f.read, clock.Now()
	switch r.kind {
	case command.EachKey:
		f.storeEach(now)
	case command.ManyKeys:
		m.tokens++
		m.scratch = append(binary.LittleEndian.AppendUint64(m.scratch[:0], m.tokens), f.reply...)
		// The first key goes last, in case it is named twice.
		for _, p := range f.probes[1:] {
			f.put(p, m.scratch[:tokenSize], now)
		}
		f.put(f.probes[0], m.scratch, now)
	case command.Seconds, command.Millis:
		f.put(f.probes[0], nil, now)
	default:
		f.put(f.probes[0], f.reply, now)
	}
	if r.restamp {
		m.part.Restamp(r.keys[0], r.stamp)
	}
}

// storeEach stores an MGET's values as GET replies. A null is one only for a key
// that is absent: for a key of another type, GET gives an error.
func (f *fetch) storeEach(now time.Duration) {
	probes, i := f.probes, 0
	for value := range resp.Reply(f.reply).Elements() {
		if len(probes) > 0 && probes[0].key == i {
			switch p := probes[0]; {
			case p.changed:
				f.refuse(status.ReasonChanged)
			case f.tooLarge(value):
				f.refuse(status.ReasonTooLarge)
			case value.IsNull() == (p.pttl == -2):
				f.put(p, value, now)
			}
			probes = probes[1:]
		}
		i++
	}
}

func (f *fetch) put(p probe, reply []byte, now time.Duration) {
	life := f.life(p, now)
	if life.Deadline <= now {
		f.refuse(status.ReasonChanged)
		return
	}
	f.mirror.part.Put(f.read.keys[p.key], f.read.variant, reply, life, now)
}

// life counts from the sending, which is before Redis read its own clock. So the
// deadline is never late, and the two clocks need not agree.
func (f *fetch) life(p probe, now time.Duration) localcache.Life {
	life := localcache.Life{Deadline: f.sent + min(f.read.maxAge, longestTTL), Absent: p.pttl == -2}
	if p.pttl >= 0 {
		life.Expiry = after(f.sent, p.pttl)
		life.Deadline = min(life.Deadline, life.Expiry)
		life.Exact = now-f.sent <= exactWithin && p.pttl < longestTTL.Milliseconds()
	}
	if f.fields.deadline != 0 {
		life.Deadline = min(life.Deadline, f.fields.deadline)
	}
	return life
}

func after(moment time.Duration, millis int64) time.Duration {
	return moment + time.Duration(min(millis, longestTTL.Milliseconds()))*time.Millisecond
}
