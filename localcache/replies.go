package localcache

import (
	"bytes"
	"slices"

	"github.com/nearside/nearside/internal/prefetch"
)

// orphanBatch is how many pieces are freed at a time. It covers most entries
// whole, and keeps dropping one with 100,000 replies as quick as any other.
const orphanBatch = 32

func (s *shard) piece(r ref) *piece { return (*piece)(s.slabs.at(r)) }

// holds reports whether an entry has a reply for a variant, which is not empty.
func (s *shard) holds(e *entry, variant []byte) bool {
	return e.holdsItself(variant) || s.findRun(e, variant) != 0
}

// appendReply reports false if the entry has no reply for the variant.
func (s *shard) appendReply(dst []byte, e *entry, variant []byte) ([]byte, bool) {
	if len(variant) == 0 {
		return dst, true
	}
	if e.holdsItself(variant) {
		return e.reply().appendTo(dst), true
	}
	first := s.findRun(e, variant)
	if first == 0 {
		return dst, false
	}
	if l := e.list(); l.replies == 1 {
		dst = slices.Grow(dst, int(l.cost)) // or a long reply would be moved many times
	}
	for r := first; r != 0; {
		p := s.piece(r)
		if p.after != 0 {
			prefetch.Bytes(s.slabs.at(p.after), int(geometry[p.after.slab()].size))
		}
		dst = append(dst, p.data()...)
		r = s.continuation(p.after)
	}
	return dst, true
}

// continuation returns r if it continues a run, and otherwise 0.
func (s *shard) continuation(r ref) ref {
	if r == 0 || s.piece(r).variantLen > 0 {
		return 0
	}
	return r
}

func runHash(listID uint64, variant []byte) uint32 {
	return indexHash(hashOf(variant), listID)
}

// findRun returns the first piece of a reply on an entry's list, or 0.
func (s *shard) findRun(e *entry, variant []byte) ref {
	if !e.hasList() {
		return 0
	}
	if newest := e.list().first; newest != 0 && bytes.Equal(s.piece(newest).variant(), variant) {
		return newest // most lists have no other, and this spares the wait for a bucket
	}
	id := e.list().id
	hash := runHash(id, variant)
	for r := s.index.chain(hash); r.isRecord(); r = s.link(r).next {
		if s.link(r).hash == hash && r.slab() >= firstPiece {
			if p := s.piece(r); p.listID == id && bytes.Equal(p.variant(), variant) {
				return r
			}
		}
	}
	return 0
}

// nextPiece says how many of the remaining bytes of a reply go in one piece,
// and in which slab.
func nextPiece(variantLen, remaining int) (dataLen int, id slabID) {
	dataLen = min(remaining, max(splitSize-pieceHeader-variantLen, 0))
	// Rounding up to 8 bytes uses every other size class, which leaves fewer pages part full.
	return dataLen, slabFor(kindPiece, (pieceHeader+variantLen+dataLen+7)&^7)
}

// newRunCost is what addRun would add to the used memory.
func newRunCost(variantLen, replyLen int) int64 {
	cost := indexCost
	for variantLen+replyLen > 0 {
		n, id := nextPiece(variantLen, replyLen)
		cost += id.cost()
		variantLen = 0 // only the first piece holds the variant
		replyLen -= n
	}
	return cost
}

// runCost is what removeRun would give back.
func (s *shard) runCost(first ref) int64 {
	cost := indexCost
	for r := first; r != 0; r = s.continuation(s.piece(r).after) {
		cost += r.slab().cost()
	}
	return cost
}

// addRun puts a reply at the front of an entry's list.
func (s *shard) addRun(owner ref, variant, reply []byte) {
	l := s.entry(owner).list()
	l.cost += newRunCost(len(variant), len(reply))
	l.replies++
	before := owner
	rest := l.first
	for len(variant)+len(reply) > 0 {
		n, id := nextPiece(len(variant), len(reply))
		r := s.alloc(id)
		p := s.piece(r)
		*p = piece{listID: l.id, before: before, after: rest, variantLen: uint16(len(variant)), dataLen: uint16(n)}
		copy(p.variant(), variant)
		copy(p.data(), reply)
		if len(variant) > 0 {
			p.hash = runHash(l.id, variant)
			s.addToIndex(r)
		}
		*s.successorOf(before) = r
		before = r
		variant = nil
		reply = reply[n:]
	}
	if rest != 0 {
		s.piece(rest).before = before
	}
}

func (s *shard) removeRun(e *entry, first ref) {
	e.list().cost -= s.runCost(first)
	e.list().replies--
	for r := first; r != 0; {
		r = s.continuation(s.removePiece(r))
	}
}

// removePiece frees a piece and returns the one that came after it.
func (s *shard) removePiece(r ref) (after ref) {
	p := s.piece(r)
	after = p.after
	*s.successorOf(p.before) = after
	if after != 0 {
		s.piece(after).before = p.before
	}
	if p.variantLen > 0 {
		s.removeFromIndex(r)
	}
	if s.free(r) == after {
		return r
	}
	return after
}

// successorOf returns the field that names the piece after r.
func (s *shard) successorOf(r ref) *ref {
	switch {
	case r.slab() == orphanSlab:
		return &s.orphans[r.slot()]
	case r.slab() < firstPiece:
		return &s.entry(r).list().first
	default:
		return &s.piece(r).after
	}
}

// orphan takes over the list of an entry that is being removed. Its pieces stay
// in the index until they are freed, but no entry has their list's id any more.
func (s *shard) orphan(first ref) {
	s.piece(first).before = newRef(orphanSlab, uint32(len(s.orphans)))
	s.orphans = append(s.orphans, first)
}

// freeOrphans frees one batch of the newest orphaned list, which must exist.
func (s *shard) freeOrphans() (freed int) {
	top := len(s.orphans) - 1
	for ; freed < orphanBatch && s.orphans[top] != 0; freed++ {
		s.removePiece(s.orphans[top])
	}
	if s.orphans[top] == 0 {
		pop(&s.orphans)
	}
	s.hasOrphans.Store(len(s.orphans) > 0)
	return freed
}
