package localcache

import (
	"unsafe"

	"github.com/nearside/nearside/policy"
)

// A slab is an array, spread over pages, of records of one kind and one size
// class. It has no holes: the last record moves into any slot that is freed.
// So a slab wastes less than one page, gives pages back as it shrinks, and
// yields a uniform sample from one random number. Entries with and without a
// TTL are different kinds, so sampling the former never meets the latter.

type kind uint8

const (
	kindPersistent kind = iota // entries whose key has no TTL
	kindVolatile               // entries whose key has one
	kindPiece
	kindCount
)

// classSizes are four or eight bytes apart where most entries fall, then about
// an eighth apart, and chosen to fill a page well.
var classSizes = [...]uint32{
	48, 56, 64, 72, 80, 88, 96, 100, 104, 108, 112, 116, 120, 124, 128,
	132, 136, 140, 144, 148, 152, 156, 160, 164, 168, 172, 176, 180, 184, 188, 192,
	216, 240, 272, 304, 344, 384, 440, 496, 560, 624, 712, 816, 904, 1024, 1168, 1360, 1488, 1632, 1816, 2048,
	2336, 2728, 3272, 4096, 5456, 8192, pageSize,
}

const classCount = slabID(len(classSizes))

// classOf maps a size, in units of four bytes, to the smallest class that fits.
var classOf = func() (table [pageSize/4 + 1]slabID) {
	var class slabID
	for i := range table {
		if uint32(i*4) > classSizes[class] {
			class++
		}
		table[i] = class
	}
	return table
}()

// slabID numbers a shard's slabs from 1, by kind and then by class.
type slabID uint8

const (
	firstPersistent = 1 + slabID(kindPersistent)*classCount
	firstVolatile   = 1 + slabID(kindVolatile)*classCount
	firstPiece      = 1 + slabID(kindPiece)*classCount
	slabCount       = 1 + slabID(kindCount)*classCount

	orphanSlab = slabCount // no slab: its refs number shard.orphans
)

var geometry = func() (table [256]struct{ size, perPage uint32 }) {
	for id := firstPersistent; id < slabCount; id++ {
		size := classSizes[(id-1)%classCount]
		table[id].size = size
		table[id].perPage = pageSize / size
	}
	return table
}()

func slabFor(k kind, size int) slabID { return 1 + slabID(k)*classCount + classOf[(size+3)/4] }

func (id slabID) kind() kind { return kind((id - 1) / classCount) }

// cost is a record's share of a page, in bytes.
func (id slabID) cost() int64 {
	perPage := geometry[id].perPage
	return int64((pageSize + perPage - 1) / perPage)
}

// A ref is a record's slab and slot; 0 is none. Freeing a record spoils refs
// and pointers to others of its kind, except those in the index and the lists.
type ref uint32

const (
	slotBits = policy.HistoryBits // which the end of a chain has to hold
	maxSlots = 1 << slotBits
)

func newRef(id slabID, slot uint32) ref { return ref(id)<<slotBits | ref(slot) }

// isRecord is false for the end of a chain in the index.
func (r ref) isRecord() bool { return r >= maxSlots }

func (r ref) slab() slabID { return slabID(r >> slotBits) }

func (r ref) slot() uint32 { return uint32(r) & (maxSlots - 1) }

// slabs holds one shard's records, under that shard's lock.
type slabs struct {
	pool   *pagePool
	total  int
	counts [slabCount]uint32
	pages  [slabCount][]unsafe.Pointer
}

func (s *slabs) at(r ref) unsafe.Pointer {
	id, slot := r.slab(), r.slot()
	g := geometry[id]
	return unsafe.Add(s.pages[id][slot/g.perPage], slot%g.perPage*g.size)
}

// alloc adds a record, which may hold anything.
func (s *slabs) alloc(id slabID) ref {
	slot := s.counts[id]
	if slot%geometry[id].perPage == 0 {
		s.pages[id] = append(s.pages[id], s.pool.take())
	}
	s.counts[id]++
	s.total++
	return newRef(id, slot)
}

func (s *slabs) last(id slabID) ref { return newRef(id, s.counts[id]-1) }

// free overwrites a record with its slab's last, and shortens the slab.
func (s *slabs) free(r ref) {
	id := r.slab()
	g := geometry[id]
	if last := s.last(id); last != r {
		copy(bytesAt(s.at(r), 0, int(g.size)), bytesAt(s.at(last), 0, int(g.size)))
	}
	s.counts[id]--
	s.total--
	if s.counts[id]%g.perPage == 0 {
		s.pool.give(pop(&s.pages[id]))
	}
}

// nth returns the record that has n others before it, counting from slab id.
func (s *slabs) nth(id slabID, n uint32) ref {
	for n >= s.counts[id] {
		n -= s.counts[id]
		id++
	}
	return newRef(id, n)
}

// bytesAt returns n bytes of a record. It forms no pointer for an empty range,
// which could lie just past the end of a mapping.
func bytesAt(record unsafe.Pointer, offset, n int) []byte {
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(record, offset)), n)
}
