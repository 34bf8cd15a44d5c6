package ordering

import "sync/atomic"

// maxNeedless is after how many needless catch-ups in a row a connection is left to its own traffic.
const maxNeedless = 16

// need learns whether a connection gains anything by catching up at once with replies elsewhere. A
// job queue's worker does not:
//
//	dedicated   BRPOP → a job
//	shared                      MULTI … EXEC → OK   GET hits, since that reply was as good as a barrier
//
// One read that comes before the connection's own traffic has caught up shows the need again. No promise
// rests on this: a connection that is left alone is behind, and such a read waits for a barrier.
type need struct {
	sequence uint64      // of the latest reply elsewhere; 0 once the connection's own traffic has caught up with it
	shown    atomic.Bool // a read has come while there was such a reply; hits on any core set it
	needless int         // how often in a row its own traffic has caught up before any read
}

// assume forgets what has been learnt, so that the connection catches up.
func (n *need) assume() { n.needless = 0 }

// arise notes a reply elsewhere.
func (n *need) arise(sequence uint64) { n.sequence = sequence }

// noteRead notes that a hit is wanted. It is safe beside other calls of it.
func (n *need) noteRead() {
	if n.sequence != 0 && !n.shown.Load() {
		n.shown.Store(true)
	}
}

// pass notes that the connection's own traffic has caught up with the latest reply elsewhere.
func (n *need) pass() {
	if n.sequence == 0 {
		return
	}
	n.sequence = 0
	n.needless++
	if n.shown.Load() {
		n.shown.Store(false)
		n.needless = 0
	}
}

// isLikely reports whether the next catch-up is worth sending.
func (n *need) isLikely() bool { return n.needless < maxNeedless || n.shown.Load() }
