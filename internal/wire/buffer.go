package wire

import (
	"sync/atomic"
	"unsafe"
)

// MinBuffer is the size, in bytes, up to which bytes are cheaper to copy than to keep in a Buffer.
const MinBuffer = 2 << 10

// Buffer is one owner's claim on a block of memory. A value is copied into a block once at most,
// and is sent from there. The inbox, the request and the connection that sends it may each have a
// Buffer of their own for that block, which returns to the pool when the last of them is released:
//
//	inbox       ├─────┤
//	request         ├──────────────────────────┤  its reply has gone out
//	connection          ├────────┤                the system has taken the bytes
//
// A block that was recycled too early would show one client another's data. These rules prevent that:
//
//   - A Buffer cannot be copied, and Release empties it. So no owner can give up another's claim.
//   - Whatever keeps bytes that it is handed takes its own claim, or copies them if they do not lie
//     in the Buffer that came with them.
//   - A Buffer need not be released. Its block is then left to the garbage collector, which is what
//     happens on every failure.
//
// The zero Buffer is empty. Different Buffers for one block may be used by different goroutines.
type Buffer struct {
	_     noCopy
	block *block
}

// block is the memory behind some Buffers.
type block struct {
	bytes  []byte
	claims atomic.Int32
	class  int // in the pool, or unpooled
}

// noCopy has go vet report a copy of the struct that it is in.
type noCopy struct{}

func (*noCopy) Lock()   {}
func (*noCopy) Unlock() {}

// Allocate releases b, and makes it the first claim on a block of at least size bytes. It returns
// the block as an empty slice.
func (b *Buffer) Allocate(size int) []byte {
	b.Release()
	b.block = blocks.get(size)
	b.block.claims.Store(1)
	return b.block.bytes[:0]
}

// Adopt releases b, and makes it a claim on p, which nobody may change afterwards. That memory
// must be the garbage collector's, and is never recycled.
func (b *Buffer) Adopt(p []byte) {
	b.Release()
	b.block = &block{bytes: p, class: unpooled}
	b.block.claims.Store(1)
}

// Share releases b, and makes it a further claim on the block of another Buffer, which must have one.
func (b *Buffer) Share(other *Buffer) {
	shared := other.block
	shared.claims.Add(1)
	b.Release()
	b.block = shared
}

// Release gives up the claim, if there is one. The owner must not use the block's bytes afterwards.
func (b *Buffer) Release() {
	if b.block != nil {
		b.release()
	}
}

func (b *Buffer) release() {
	released := b.block
	b.block = nil
	if released.claims.Add(-1) == 0 {
		blocks.put(released)
	}
}

// Abandon empties b and leaves its claim standing for good, so the bytes stay valid for as long as
// anything refers to them.
func (b *Buffer) Abandon() { b.block = nil }

// Holds reports whether p, which must not be empty, lies in b's block. A nil b holds nothing.
func (b *Buffer) Holds(p []byte) bool {
	if b == nil || b.block == nil {
		return false
	}
	offset := uintptr(unsafe.Pointer(&p[0])) - uintptr(unsafe.Pointer(unsafe.SliceData(b.block.bytes)))
	return offset < uintptr(len(b.block.bytes))
}

// Size returns the size of b's block, in bytes.
func (b *Buffer) Size() int {
	if b.block == nil {
		return 0
	}
	return len(b.block.bytes)
}

// Append is the built-in append, but puts a large p in a new block of b's if dst is empty.
func (b *Buffer) Append(dst, p []byte) []byte {
	if len(dst) == 0 && len(p) > max(MinBuffer, cap(dst)) {
		dst = b.Allocate(len(p))
	}
	return append(dst, p...)
}
