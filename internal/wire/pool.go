package wire

import (
	"math/bits"
	"slices"
	"sync"
	"testing"
	"time"
)

// The pool has blocks in size classes, four for each doubling. So a block is at most a quarter larger
// than what was asked for, and the limits on memory allow that much for garbage.
const (
	classesPerDoubling = 4
	doublings          = 10
	classes            = classesPerDoubling * doublings
	// maxPooled is the size of the largest class, in bytes.
	maxPooled = MinBuffer << doublings
	// unpooled is the class of a block that is never recycled.
	unpooled = -1

	// maxIdle bounds the blocks that wait in the pool, in bytes.
	maxIdle = 12 << 20
	// trimEvery is how long a block may go unused before it is left to the garbage collector.
	trimEvery = 2 * time.Second
)

// pool keeps blocks for their next use, so that forwarding a value makes no garbage. Unlike a
// sync.Pool it has a bound. The zero pool is empty.
type pool struct {
	mu       sync.Mutex // guards all the fields
	classes  [classes]sizeClass
	idle     int  // the size of all the blocks, in bytes
	trimming bool // a call of trim is due
}

// sizeClass is the idle blocks of one size.
type sizeClass struct {
	blocks []*block // the latest to be put is last, since the processor's cache may still have it
	unused int      // how many of the first have not been taken since the last trim
}

// blocks is the process's one pool, since its bound is for the process's memory.
var blocks pool

// classOf returns the smallest class whose blocks hold size bytes, and their size.
func classOf(size int) (class, blockSize int) {
	last := max(size-1, MinBuffer) // the offset of the last byte
	doubling := bits.Len(uint(last/MinBuffer)) - 1
	step := (MinBuffer << doubling) / classesPerDoubling
	steps := last / step
	return doubling*classesPerDoubling + steps - classesPerDoubling, (steps + 1) * step
}

func (p *pool) get(size int) *block {
	if size > maxPooled {
		return &block{bytes: make([]byte, size), class: unpooled}
	}
	class, blockSize := classOf(size)
	if idle := p.take(class); idle != nil {
		return idle
	}
	return &block{bytes: make([]byte, blockSize), class: class}
}

// take returns an idle block of a class, or nil.
func (p *pool) take(class int) *block {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &p.classes[class]
	last := len(c.blocks) - 1
	if last < 0 {
		return nil
	}
	taken := c.blocks[last]
	c.blocks[last] = nil
	c.blocks = c.blocks[:last]
	c.unused = min(c.unused, last)
	p.idle -= len(taken.bytes)
	return taken
}

// put keeps a block on which no claim is left, if there is room.
func (p *pool) put(b *block) {
	if b.class == unpooled {
		return
	}
	Poison(b.bytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle+len(b.bytes) > maxIdle {
		return
	}
	c := &p.classes[b.class]
	c.blocks = append(c.blocks, b)
	p.idle += len(b.bytes)
	p.scheduleTrim()
}

// trim drops the blocks that have gone unused since it last ran. So an idle process keeps none, and
// sizes that are no longer wanted make room for those that are.
func (p *pool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.classes {
		c := &p.classes[i]
		for _, b := range c.blocks[:c.unused] {
			p.idle -= len(b.bytes)
		}
		c.blocks = slices.Delete(c.blocks, 0, c.unused)
		c.unused = len(c.blocks)
	}
	p.trimming = false
	p.scheduleTrim()
}

// scheduleTrim is called with mu held.
func (p *pool) scheduleTrim() {
	if p.idle > 0 && !p.trimming {
		p.trimming = true
		time.AfterFunc(trimEvery, p.trim)
	}
}

var poisoning = testing.Testing()

// Poison overwrites memory that is about to be recycled, in tests and the simulator, so that any
// later use of it shows. Otherwise it does nothing.
func Poison(p []byte) {
	if poisoning {
		overwrite(p[:cap(p)])
	}
}

func overwrite(p []byte) {
	filled := copy(p, "\xdeRECYCLED")
	for filled < len(p) {
		filled += copy(p[filled:], p[:filled])
	}
}
