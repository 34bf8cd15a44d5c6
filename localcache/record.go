package localcache

import (
	"bytes"
	"math"
	"time"
	"unsafe"

	"github.com/nearside/nearside/policy"
)

// An entry is one record, which holds its first reply if that is small. Any
// other reply is a run of pieces on the entry's list. The first piece of a run
// holds the variant and is in the index, so no lookup walks the list.
//
// Most entries have a short name and one small reply under a one-byte variant.
// Those are narrow, and the rest wide:
//
//	entry | name | reply
//	entry | expiry | [list] | name | variant | reply
//	                   └─ piece | variant | data ⇄ piece | data ⇄ piece | variant | data
//
// Records lie in mapped memory, and so must hold no Go pointer. An entry is
// aligned to four bytes only, so no field of it can be a 64-bit atomic one.

const (
	narrowHeader = int(unsafe.Sizeof(entry{}))
	wideHeader   = narrowHeader + int(unsafe.Sizeof(time.Duration(0)))
	listHeader   = int(unsafe.Sizeof(list{}))
	pieceHeader  = int(unsafe.Sizeof(piece{}))

	// splitSize is the record size beyond which a reply is cut into pieces.
	splitSize = 1 << replyLenBits

	// maxNameSize bounds key names and variants, which are never cut and so
	// must fit a page.
	maxNameSize = 16000
)

// link opens every record, and is its place in the index.
type link struct {
	next ref
	hash uint32
}

type entry struct {
	link
	deadline   time.Duration
	generation uint32
	use        usage

	// In a narrow entry, the expiry as packExpiry gives it. In a wide one, the
	// length of the name, and in the upper half that of the variant.
	packed uint32

	flags     flags
	narrowLen uint8   // of a narrow entry's name
	bare      [1]byte // the latest one-byte variant put; a narrow entry's only one
}

// flags has the length of the record's reply in its low bits.
type flags uint16

const replyLenBits = 11

const (
	flagAbsent flags = 1 << (replyLenBits + iota)
	flagExact
	flagWide
	flagList
	flagUnframed // the record's reply is a bulk string's content

	replyLenMask = flagAbsent - 1
)

func flagIf(set bool, f flags) flags {
	if set {
		return f
	}
	return 0
}

// usage is the policy's stamp, and above it the count of hits. It is all of an entry that a
// Reader changes.
type usage uint32

const (
	oneHit   = 1 << policy.StampBits
	hitsMask = 3 * oneHit
)

func (u usage) stamp() policy.Stamp { return policy.Stamp(u % oneHit) }

func (u usage) withStamp(s policy.Stamp) usage { return u&hitsMask | usage(s)%oneHit }

func (u usage) hits() int { return int(u / oneHit) }

func (u usage) withHit() usage {
	if u >= hitsMask {
		return u
	}
	return u + oneHit
}

type list struct {
	id      uint64 // never reused within a shard; unlike a ref, it survives a move
	cost    int64  // of all the pieces
	replies uint32
	first   ref
}

type piece struct {
	link
	listID     uint64
	before     ref // a piece, the entry, or a place in shard.orphans
	after      ref
	variantLen uint16 // 0 if it continues the piece before it
	dataLen    uint16
}

func (e *entry) stamp() policy.Stamp { return e.use.stamp() }

func (e *entry) setStamp(s policy.Stamp) { e.use = e.use.withStamp(s) }

func (e *entry) hits() int { return e.use.hits() }

func (e *entry) forgetHits() { e.use &^= hitsMask }

func (e *entry) isWide() bool { return e.flags&flagWide != 0 }

func (e *entry) hasList() bool { return e.flags&flagList != 0 }

func (e *entry) list() *list { return (*list)(unsafe.Add(unsafe.Pointer(e), wideHeader)) }

func (e *entry) wideExpiry() *time.Duration {
	return (*time.Duration)(unsafe.Add(unsafe.Pointer(e), narrowHeader))
}

// wideNameOffset is where a wide entry's name begins.
func wideNameOffset(hasList bool) int {
	if hasList {
		return wideHeader + listHeader
	}
	return wideHeader
}

// nameEnd is the offset of what follows the name.
func (e *entry) nameEnd() int {
	if e.isWide() {
		return wideNameOffset(e.hasList()) + int(uint16(e.packed))
	}
	return narrowHeader + int(e.narrowLen)
}

func (e *entry) name() []byte {
	offset := narrowHeader
	n := int(e.narrowLen)
	if e.isWide() {
		offset = wideNameOffset(e.hasList())
		n = int(uint16(e.packed))
	}
	return bytesAt(unsafe.Pointer(e), offset, n)
}

// variant is that of the record's own reply, and is empty if there is none.
func (e *entry) variant() []byte {
	if e.isWide() {
		return bytesAt(unsafe.Pointer(e), e.nameEnd(), int(e.packed>>16))
	}
	return e.bare[:]
}

// holdsItself reports whether the record's own reply is for a variant.
func (e *entry) holdsItself(variant []byte) bool {
	if e.isWide() {
		return bytes.Equal(e.variant(), variant)
	}
	return len(variant) == 1 && variant[0] == e.bare[0]
}

func (e *entry) reply() storedReply {
	offset := e.nameEnd()
	if e.isWide() {
		offset += int(e.packed >> 16)
	}
	return storedReply{bytesAt(unsafe.Pointer(e), offset, int(e.flags&replyLenMask)), e.flags&flagUnframed != 0}
}

// packExpiry returns 0 for no expiry, and otherwise one more than the whole
// milliseconds from the deadline to the expiry. Redis gives TTLs in milliseconds,
// so that is nearly always exact. If not, it reports false.
func packExpiry(life Life) (packed uint32, ok bool) {
	if life.Expiry == 0 {
		return 0, true
	}
	packed = uint32((life.Expiry-life.Deadline)/time.Millisecond) + 1
	return packed, unpackExpiry(packed, life.Deadline) == life.Expiry
}

func unpackExpiry(packed uint32, deadline time.Duration) time.Duration {
	if packed == 0 {
		return 0
	}
	return deadline + time.Duration(packed-1)*time.Millisecond
}

// fitsNarrow reports whether an entry without a list can be narrow.
func fitsNarrow(name, variant []byte, life Life) bool {
	_, ok := packExpiry(life)
	return ok && len(name) <= math.MaxUint8 && len(variant) == 1
}

func (e *entry) expiry() time.Duration {
	if e.isWide() {
		return *e.wideExpiry()
	}
	return unpackExpiry(e.packed, e.deadline)
}

func (e *entry) life() Life {
	return Life{
		Deadline: e.deadline,
		Expiry:   e.expiry(),
		Absent:   e.flags&flagAbsent != 0,
		Exact:    e.flags&flagExact != 0,
	}
}

// setLife needs a wide entry, unless the life fits a narrow one.
func (e *entry) setLife(life Life) {
	e.deadline = life.Deadline
	if e.isWide() {
		*e.wideExpiry() = life.Expiry
	} else {
		e.packed, _ = packExpiry(life)
	}
	e.flags = e.flags&^(flagAbsent|flagExact) | flagIf(life.Absent, flagAbsent) | flagIf(life.Exact, flagExact)
}

// setContent lays out all but the life and the list itself.
func (e *entry) setContent(name []byte, l *layout) {
	e.flags = flags(len(l.reply.data)) | flagIf(l.reply.unframed, flagUnframed) |
		flagIf(l.wide, flagWide) | flagIf(l.hasList, flagList)
	if l.wide {
		e.packed = uint32(len(name)) | uint32(len(l.variant))<<16
	} else {
		e.narrowLen = uint8(len(name))
	}
	copy(e.name(), name)
	copy(e.variant(), l.variant)
	copy(e.reply().data, l.reply.data)
}

func (e *entry) standing() policy.Standing {
	return policy.Standing{Stamp: e.stamp(), Expiry: e.expiry()}
}

func (p *piece) variant() []byte { return bytesAt(unsafe.Pointer(p), pieceHeader, int(p.variantLen)) }

func (p *piece) data() []byte {
	return bytesAt(unsafe.Pointer(p), pieceHeader+int(p.variantLen), int(p.dataLen))
}
