package session

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

const (
	smallestReply = 16 // is expected of a status or a number
	// modestReply is the largest reply that never waits for room on a line.
	modestReply = 16 << 10
	// largeReply is the largest that goes on a line for nothing, and the guess for a
	// kind of request that has not been seen.
	largeReply = 256 << 10
	// unknownSize is too large for any line.
	unknownSize = 1 << 40
)

// sizes foretells replies' sizes: by key for the large ones, and otherwise by command.
type sizes struct {
	byCommand map[*command.Spec]*int // the largest recent reply, fading with each smaller one
	byKey     *[4096]largeKey        // a collision only forgets one
}

type largeKey struct {
	hash uint64
	size int
}

func (z *sizes) cell(spec *command.Spec, key []byte) (*largeKey, uint64) {
	hash := localcache.NewKey(key).Hash
	for _, c := range []byte(spec.Name) {
		hash = hash*131 + uint64(c)
	}
	return &z.byKey[hash%uint64(len(z.byKey))], hash
}

// values returns how many values a reply holds, where its size follows that.
func values(spec *command.Spec, args [][]byte) int {
	if spec.Cache == command.EachKey {
		return max(len(args)-1, 1)
	}
	return 1
}

func (z *sizes) expect(e *request) (size int) {
	if e.isSmall {
		return smallestReply
	}
	if e.tx == nil {
		return z.expectOf(e.spec, e.args, largeReply)
	}
	for _, c := range e.tx.commands {
		size += z.expectOf(c.spec, c.args, modestReply)
	}
	return size
}

func (z *sizes) expectOf(spec *command.Spec, args [][]byte, guess int) int {
	if spec.SmallReply(args) {
		return smallestReply
	}
	if z.byKey != nil && len(args) > 1 {
		if cell, hash := z.cell(spec, args[1]); cell.hash == hash {
			return cell.size * values(spec, args)
		}
	}
	if usual := z.byCommand[spec]; usual != nil {
		return *usual * values(spec, args)
	}
	return guess
}

// suitsLine reports whether a reply of that size may share a line. A large one does only
// to be cached.
func (z *sizes) suitsLine(e *request, size int, cache *config.Cache) bool {
	return size <= largeReply || (e.spec.Cache != command.Never && cache.Mode != config.ModeBypass &&
		int64(size/values(e.spec, e.args)) <= cache.MaxReplySize && (size <= upstream.SharedBudget || e.spec.Cache != command.EachKey))
}

func (z *sizes) learn(e *request, size int) {
	if e.tx == nil {
		z.learnOf(e.spec, e.args, size)
		return
	}
	for _, c := range e.tx.commands {
		if !c.spec.SmallReply(c.args) {
			z.learnOf(c.spec, c.args, size/e.tx.values)
		}
	}
}

func (z *sizes) learnOf(spec *command.Spec, args [][]byte, size int) {
	if size /= values(spec, args); len(args) > 1 && z.mark(spec, args[1], size) {
		return // it was expected, and says nothing of other keys
	}
	usual := z.byCommand[spec]
	if usual == nil {
		if z.byCommand == nil {
			z.byCommand = map[*command.Spec]*int{}
		}
		usual = new(int)
		z.byCommand[spec] = usual
	}
	*usual = max(size, *usual-*usual/4)
}

// mark records a key's size, and reports whether it was known to be large and still is.
func (z *sizes) mark(spec *command.Spec, key []byte, size int) (wasLarge bool) {
	if z.byKey == nil {
		if size <= modestReply {
			return false
		}
		z.byKey = new([4096]largeKey)
	}
	cell, hash := z.cell(spec, key)
	switch known := cell.hash == hash; {
	case size > modestReply:
		wasLarge = known && cell.size != unknownSize
		*cell = largeKey{hash, size}
	case known:
		*cell = largeKey{}
	}
	return wasLarge
}

// suspect keeps a read that was in flight when its line closed away from the next one,
// until its size is known.
func (z *sizes) suspect(e *request) {
	if len(e.args) > 1 && !e.isSmall {
		z.mark(e.spec, e.args[1], unknownSize)
	}
}

// stored learns from a write that stores a whole string.
func (z *sizes) stored(e *request) {
	if e.spec.Replaces && len(e.args) > 1 {
		z.mark(command.Get, e.args[1], len(e.raw))
	}
}
