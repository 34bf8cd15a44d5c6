package ordering

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/nearside/nearside/internal/coherence"
)

const (
	// hotFor is how long a connection is hot after a read.
	hotFor = time.Second
	// readInterval is how exactly a connection's latest read is known, which spares most hits the recording.
	readInterval = 50 * time.Millisecond
	// A connection's hits are steady if it serves one in every steadyTrips round trips, or more.
	steadyTrips = 4
	// So many reads in one interval are steady at any round trip. To count on would only make cores contend.
	ampleReads = 1024
	// Falling behind pauses a connection's hits for a round trip. Steady hits may be paused once in
	// tripsPerPause round trips, which is a tenth of the time, and pauseBurst times in a row.
	tripsPerPause = 10
	pauseBurst    = 8
)

// Conn is what a Group needs of a shared connection.
type Conn interface {
	// Open reports whether it carries commands.
	Open() bool
	// LastHeard returns when Redis last sent anything on it.
	LastHeard() time.Duration
	// MayRunTime reports whether its user is not known to be refused TIME.
	MayRunTime() bool
	// SendTimestamp has TIME sent soon.
	SendTimestamp()
	// TimestampPending reports whether a TIME is about to be sent, or is in flight.
	TimestampPending() bool
	// SendBarrier has some request sent soon.
	SendBarrier()
	// CatchUp sends a barrier if the connection is behind another node of a Cluster.
	CatchUp(now time.Duration)
}

// Member is a shared connection as its Group sees it. Its owner sets the exported fields, once.
type Member struct {
	Conn  Conn
	Cache *coherence.Partition

	lastRead time.Duration // when a hit was last wanted, to within readInterval
	reads    atomic.Int64  // how many have been wanted since; hits on any core add to it
	steady   bool          // they were steady in the interval before that

	need need // of catching up ahead of its reads

	pauses *rate.Limiter // of steady hits; nil until they are first paused
	gaveUp time.Duration // when a hold last gave up on it
}

// CountRead notes that a hit is wanted. It is safe beside other calls of it.
func (m *Member) CountRead() {
	m.need.noteRead()
	if m.reads.Load() < ampleReads {
		m.reads.Add(1)
	}
}

// ReadLately reports whether a read needs only CountRead, and not the Group's NoteRead too.
func (m *Member) ReadLately(now time.Duration) bool { return now-m.lastRead < readInterval }

// LastRead returns about when a hit was last wanted.
func (m *Member) LastRead() time.Duration { return m.lastRead }

// Hot reports whether the connection is being read.
func (m *Member) Hot(now time.Duration) bool { return now-m.lastRead <= hotFor }

// NeedsOrder reports whether the connection has entries that a reply elsewhere could outdate.
func (m *Member) NeedsOrder() bool { return m.Cache.Tracking && m.Cache.Occupied() }

func (m *Member) startInterval(roundTrip, now time.Duration) {
	reads := m.reads.Swap(0)
	m.steady = time.Duration(reads)*steadyTrips*roundTrip >= now-m.lastRead
	m.lastRead = now
}

// keepsUp reports whether the connection is to catch up with replies elsewhere, ahead of its next read.
func (m *Member) keepsUp() bool { return m.NeedsOrder() && m.need.isLikely() }

// noteOwnTraffic notes that the connection has just had a reply for a client, which is as good as a barrier.
func (m *Member) noteOwnTraffic() {
	if m.Cache.CaughtUp(m.need.sequence, coherence.Timestamp{}) {
		m.need.pass()
	}
}

// isStalled reports whether the connection has been silent since a hold gave up on it.
func (m *Member) isStalled() bool { return m.gaveUp > m.Conn.LastHeard() }

// fallBehind stops the connection's hits, and sends the barrier that will bring them back.
func (m *Member) fallBehind(sequence uint64) {
	m.Cache.FallBehind(sequence)
	m.Conn.SendBarrier()
}

// spendPause reports whether the connection's hits may be paused, and if so counts that against them.
func (m *Member) spendPause(roundTrip, now time.Duration) bool {
	if !m.steady || now-m.lastRead > 2*readInterval {
		return true // few reads would notice
	}
	limit := rate.Every(tripsPerPause * roundTrip)
	if m.pauses == nil {
		m.pauses = rate.NewLimiter(limit, pauseBurst)
	}
	moment := time.Time{}.Add(now) // the limiter only takes differences
	m.pauses.SetLimitAt(moment, limit)
	return m.pauses.AllowN(moment, 1)
}
