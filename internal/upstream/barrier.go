package upstream

import (
	"cmp"
	"slices"
	"time"
)

// A barrier is any batch that was sent after the news which a line is behind. A read waits
// for one that is already in flight if it can, and hot lines send one as soon as they fall
// behind, so that most reads find it back.

const (
	// maxCatchUps bounds the barriers that a line sends for nobody, from one read to the next.
	maxCatchUps = 32
	// catchUpDepth is how many batches may be in flight ahead of such a barrier.
	catchUpDepth = 2
)

// Barrier has a call done once a batch that carries the mark, or a later one, has been applied.
// That is before any request that is sent afterwards.
func (l *Line) Barrier(c Call, mark uint64) {
	if b := l.inFlightWith(mark); b != nil && l.Open() {
		b.barriers = append(b.barriers, c)
		return
	}
	l.Send(c, Load{}, nil, nil)
}

// inFlightWith returns the first batch in flight that carries the mark or a later one, or nil.
func (l *Line) inFlightWith(mark uint64) *batch {
	batches := l.writer.batches.All()
	first, _ := slices.BinarySearchFunc(batches, mark, func(b batch, mark uint64) int { return cmp.Compare(b.mark, mark) })
	if first == len(batches) {
		return nil
	}
	return &batches[first]
}

// Refusing reports whether Redis is answering the line's PINGs with errors, so that a
// barrier would prove nothing.
func (l *Line) Refusing() bool { return l.reader.refusing }

// CatchUp sends a barrier on each hot line that is behind another node.
func (n *Node) CatchUp(now time.Duration) {
	for _, l := range n.order.hotLines(now) {
		l.catchUp(now)
	}
}

func (l *Line) catchUp(now time.Duration) {
	switch {
	case !l.Mirror.BehindOtherNodes() || !l.needsOrder():
	case now-l.heat.read > hotFor || l.heat.catchUps >= maxCatchUps:
	case l.Refusing() || l.writer.batches.Len() >= catchUpDepth:
	case l.writer.wanted || l.inFlightWith(l.Mirror.Due()) != nil:
	default:
		l.heat.catchUps++
		l.writer.touch()
	}
}
