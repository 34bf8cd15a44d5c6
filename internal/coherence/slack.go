package coherence

import (
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/localcache"
)

// A *slide* is an EXPIRE, one of its kin or a GETEX, for a key whose rule has ttl-slack. It is *spared*,
// which means answered from the cache and not sent, if the key is sure to expire no later than asked,
// and less than the slack earlier:
//
//	now          Expiry      latest      the deadline that is asked for
//	 │─ > slack ─│───────────│───────────│
//	             │────────── < slack ────│
//
// Redis's own deadline lies between an entry's Expiry and *latest*, since Redis read its clock at some
// moment of the fill's trip. Nothing local is changed, so each slide is held against Redis's deadline,
// and the early expiries do not add up.

const (
	// ttlRounding is how far a deadline may be off because Redis counts in whole milliseconds.
	ttlRounding = time.Millisecond
	// clockLife is how long a reading of Redis's clock is used, and clockDrift how far that clock may
	// run from the proxy's meanwhile.
	clockLife  = 2 * time.Second
	clockDrift = 2 * time.Millisecond
)

// Slide is a command that only gives its key a new TTL, with what is needed to judge it.
type Slide struct {
	TTL   command.NewTTL
	Slack time.Duration // of the key's rule
	Clock ServerClock   // the latest reading; only an absolute TTL needs it
}

// ServerClock is a reading of Redis's clock, which was taken between Sent and Received. The zero
// ServerClock stands for none.
type ServerClock struct {
	Timestamp
	Received time.Duration
}

// SlideAction is what may become of a slide, as far as its key's entry shows.
type SlideAction uint8

// The actions.
const (
	SendSlide     SlideAction = iota // Redis has to run it
	SpareSlide                       // it may be answered, if it passes the hit test
	SlideUncached                    // the cache lacks the key, or the reply that the slide has to give
	SlideUnsure                      // it might shorten the TTL, which NoteDeadline would settle
)

// interval is the earliest and the latest that a moment can be, on the proxy's clock.
type interval struct{ earliest, latest time.Duration }

// deadline returns the deadline that the slide asks for, if that can be told.
func (s Slide) deadline(now time.Duration) (asked interval, known bool) {
	if !s.TTL.Absolute {
		at := expiryAt(now, s.TTL.Millis)
		return interval{at, at}, at-now < longestTTL
	}
	if !isRecent(s.Clock.Sent, now, clockLife) {
		return interval{}, false
	}
	ahead := time.Duration(s.TTL.Millis*1000-s.Clock.Micros) * time.Microsecond
	const margin = clockDrift + ttlRounding
	return interval{s.Clock.Sent + ahead - margin, s.Clock.Received + ahead + margin}, ahead < longestTTL/2
}

// MayBeUnsure reports whether the same slide could be SlideUnsure, right after Redis has run it and
// its key has been filled again.
func (s Slide) MayBeUnsure(read *Read) bool {
	return s.TTL.Absolute || s.TTL.Millis <= read.maxAge.Milliseconds()+maxExactTrip.Milliseconds()
}

// AllowsSlides reports whether any slide of a read's key could be spared on this partition.
func (p *Partition) AllowsSlides(read *Read) bool {
	switch {
	case !read.Cacheable():
		return false
	case read.Strict:
		return false // it would wait for a trip in any case
	}
	// Without invalidations in order, the key may long have been given a later deadline.
	// safeguard: slack-tracked
	return !read.timed && p.Server.Ordered
}

// JudgeSlide says what may become of a slide. The read is a GET of its key if the slide returns the
// value, and otherwise a PTTL.
func (p *Partition) JudgeSlide(read *Read, slide Slide, now time.Duration) SlideAction {
	asked, known := slide.deadline(now)
	if !known || !p.AllowsSlides(read) || !(hitTest{p, read, now}).isTrustworthy() {
		return SendSlide
	}
	life, cached := p.entries.part.Has(read.Keys[0], slideVariant(read), now)
	switch {
	case !cached:
		return SlideUncached
	case life.Expiry == 0:
		return SendSlide // the key is absent, or would never expire
	// safeguard: slack-remains
	case life.Expiry-now <= slide.Slack:
		return SendSlide
	// safeguard: slack-early
	case asked.latest-life.Expiry > slide.Slack-ttlRounding:
		return SendSlide
	case asked.latest < life.Expiry:
		return SendSlide // it shortens the TTL
	// safeguard: slack-late
	case asked.earliest >= latestExpiry(life, read.maxAge, now):
		return SpareSlide
	}

	noted, found := p.entries.notedDeadline(read.Keys[0], now)
	switch {
	case !found:
		return SlideUnsure
	// safeguard: slack-noted
	case noted.isPushedBy(slide.TTL, asked):
		return SpareSlide
	}
	return SendSlide
}

// slideVariant returns the variant of the reply that a slide gives, or nil if any entry will do.
func slideVariant(read *Read) []byte {
	if read.isTTL() {
		return nil
	}
	return read.variant
}

// latestExpiry returns a moment by which Redis is sure to expire the key of an entry.
//
// A key has at most as long to live now as its fill's PTTL said, however slow that fill was. So a
// client that repeats one TTL never shortens it. That PTTL is the time from the fill's sending to
// Expiry, and the sending was at most max-age before the entry's Deadline.
func latestExpiry(life localcache.Life, maxAge, now time.Duration) time.Duration {
	earliestSending := life.Deadline - maxAge
	latest := now + life.Expiry - earliestSending
	if life.Exact {
		return min(latest, life.Expiry+maxExactTrip)
	}
	return latest
}

// WouldSpare reports whether a slide would be spared at this moment. Its client must have nothing in
// flight, and Redis must be known to accept such a command from its user.
func (p *Partition) WouldSpare(read *Read, slide Slide, now time.Duration) bool {
	// safeguard: slack-hit-test
	if !(hitTest{p, read, now}).passes(AtOnce) {
		return false
	}
	return p.JudgeSlide(read, slide, now) == SpareSlide
}

// Spare counts a slide for which WouldSpare holds as a hit of its entry, and appends its reply. That is
// the same in both protocols.
func (p *Partition) Spare(dst []byte, read *Read, now time.Duration) []byte {
	dst, _, _ = p.entries.access(dst, read, read.Keys[0], slideVariant(read), now)
	if read.isTTL() {
		return append(dst, ":1\r\n"...)
	}
	return dst
}

// deadlineVariant is where an entry keeps its notedDeadline, which so goes with the key's next
// invalidation. No command has the ID 0.
var deadlineVariant = []byte{0, 'd'}

// notedDeadline is the latest that Redis's deadline for a key can be, by a PTTL whose arrival is known.
type notedDeadline struct {
	latest     time.Duration // on the proxy's clock
	unixMillis int64         // on Redis's; 0 if that was not read
}

func (d notedDeadline) isPushedBy(ttl command.NewTTL, asked interval) bool {
	if ttl.Absolute && d.unixMillis != 0 {
		return ttl.Millis >= d.unixMillis
	}
	return asked.earliest >= d.latest
}

// NoteDeadline takes the reply to a PTTL of a key, at its place in the connection's order. The
// timestamp is that of a TIME right behind it, if there was one.
func (p *Partition) NoteDeadline(key localcache.Key, millis int64, after Timestamp, now time.Duration) {
	life, cached := p.entries.life(key, now)
	if !cached || millis < 0 {
		return
	}
	var unixMillis int64
	if after.Micros != 0 {
		unixMillis = after.Micros/1000 + millis
	}
	noted := binary.LittleEndian.AppendUint64(nil, uint64(expiryAt(now, millis)))
	noted = binary.LittleEndian.AppendUint64(noted, uint64(unixMillis))
	p.entries.part.Put(key, deadlineVariant, noted, life, now)
}

// notedDeadline returns what NoteDeadline has kept. The cache counts that as an access.
func (e *entries) notedDeadline(key localcache.Key, now time.Duration) (noted notedDeadline, found bool) {
	var room [16]byte
	stored, _, found := e.part.Get(room[:0], key, deadlineVariant, now)
	if !found {
		return notedDeadline{}, false
	}
	return notedDeadline{
		latest:     time.Duration(binary.LittleEndian.Uint64(stored)),
		unixMillis: int64(binary.LittleEndian.Uint64(stored[8:])),
	}, true
}
