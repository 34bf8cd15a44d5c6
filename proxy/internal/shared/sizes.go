package shared

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// Sizes of replies, in bytes.
const (
	// smallestReply is expected of a status or a number.
	smallestReply = 16
	// modestReply is the largest that never waits for room on a shared connection.
	modestReply = 16 << 10
	// largeReply is the largest that goes on a shared connection without being cached. It is
	// also the guess for a kind of request that has not been seen.
	largeReply = 256 << 10
	// unknownSize is too large for any shared connection.
	unknownSize = 1 << 40
)

// Sizes estimates replies before they are asked for, since a large one holds up every client of
// a shared connection. It learns by key for the large ones, and otherwise by command. The zero
// Sizes is ready.
type Sizes struct {
	byCommand map[*command.Spec]*int // the largest recent reply, fading with each smaller one
	byKey     *[4096]largeKey        // nil until one is seen; a collision only forgets one
}

// largeKey is a command and a key whose reply is more than modest.
type largeKey struct {
	hash uint64
	size int
}

// valuesIn returns how many values a reply holds, where its size follows that.
func valuesIn(spec *command.Spec, args [][]byte) int {
	if spec.Cache == command.EachKey {
		return max(len(args)-1, 1)
	}
	return 1
}

// expect returns the estimate for a request's reply.
func (s *Sizes) expect(req *request.Request) (size int) {
	if req.SmallReply {
		return smallestReply
	}
	if req.Tx == nil {
		return s.expectOf(req.Spec, req.Args, largeReply)
	}
	for _, cmd := range req.Tx.Commands {
		size += s.expectOf(cmd.Spec, cmd.Args, modestReply)
	}
	return size
}

// expectOf returns the estimate for one command's reply, or the guess if it has none.
func (s *Sizes) expectOf(spec *command.Spec, args [][]byte, guess int) int {
	if spec.SmallReply(args) {
		return smallestReply
	}
	if s.byKey != nil && len(args) > 1 {
		if cell, hash := s.cell(spec, args[1]); cell.hash == hash {
			return cell.size * valuesIn(spec, args)
		}
	}
	if usual := s.byCommand[spec]; usual != nil {
		return *usual * valuesIn(spec, args)
	}
	return guess
}

// suitsShared reports whether a reply of that size may come on a shared connection.
func (s *Sizes) suitsShared(req *request.Request, size int, cache *config.Cache) bool {
	switch {
	case size <= largeReply:
		return true
	case req.Spec.Cache == command.Never || cache.Mode == config.ModeBypass:
		return false // a large one comes there only to be cached
	case int64(size/valuesIn(req.Spec, req.Args)) > cache.MaxReplySize:
		return false
	}
	return size <= upstream.SharedBudget || req.Spec.Cache != command.EachKey
}

// Learn takes in the size of the Reply that Redis has given a request.
func (s *Sizes) Learn(req *request.Request) {
	if req.SmallReply || !req.IsData() {
		return
	}
	if req.Tx == nil {
		s.learnOf(req.Spec, req.Args, len(req.Reply))
		return
	}
	for _, cmd := range req.Tx.Commands {
		if !cmd.Spec.SmallReply(cmd.Args) {
			s.learnOf(cmd.Spec, cmd.Args, len(req.Reply)/req.Tx.LargeReplies)
		}
	}
}

func (s *Sizes) learnOf(spec *command.Spec, args [][]byte, size int) {
	size /= valuesIn(spec, args)
	if len(args) > 1 {
		wasLarge := s.record(spec, args[1], size)
		if wasLarge {
			return // it was expected, and says nothing of other keys
		}
	}
	usual := s.byCommand[spec]
	if usual == nil {
		if s.byCommand == nil {
			s.byCommand = map[*command.Spec]*int{}
		}
		usual = new(int)
		s.byCommand[spec] = usual
	}
	*usual = max(size, *usual-*usual/4)
}

// NoteStored learns from a write that is being sent, if it stores a whole string.
func (s *Sizes) NoteStored(write *request.Request) {
	if write.Spec.Replaces && len(write.Args) > 1 {
		s.record(command.Get, write.Args[1], len(write.Raw))
	}
}

// suspect keeps a read that was in flight when its connection closed away from the next one,
// until its size is known.
func (s *Sizes) suspect(read *request.Request) {
	if len(read.Args) > 1 && !read.SmallReply {
		s.record(read.Spec, read.Args[1], unknownSize)
	}
}

// record notes a key's size, and reports whether it was known to be large and still is.
func (s *Sizes) record(spec *command.Spec, key []byte, size int) (wasLarge bool) {
	if s.byKey == nil {
		if size <= modestReply {
			return false
		}
		s.byKey = new([4096]largeKey)
	}
	cell, hash := s.cell(spec, key)
	known := cell.hash == hash
	switch {
	case size > modestReply:
		wasLarge = known && cell.size != unknownSize
		*cell = largeKey{hash: hash, size: size}
	case known:
		*cell = largeKey{}
	}
	return wasLarge
}

// cell returns the place for a command and a key, and the hash that it has if it is theirs.
func (s *Sizes) cell(spec *command.Spec, key []byte) (*largeKey, uint64) {
	hash := localcache.NewKey(key).Hash
	for _, c := range []byte(spec.Name) {
		hash = hash*131 + uint64(c)
	}
	return &s.byKey[hash%uint64(len(s.byKey))], hash
}
