package shared

import (
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/request"
)

// This file keeps what has been measured of replies. A reply's size is only known once it is on
// its way, so a client's share is charged with what the same request, or else the same client,
// has brought before.

const (
	// suspectSize stands for a reply that may have closed a connection. It fits no share.
	suspectSize = 1 << 40
	// longestNull is the size of the longest reply for an absent key.
	longestNull = len("$-1\r\n")
)

// sizeTable has sizes in bytes by hash. A collision only forgets one. The zero sizeTable is empty.
type sizeTable struct {
	cells *[4096]sizeCell // nil until one is set
}

type sizeCell struct {
	hash uint64
	size int
}

func (t *sizeTable) isEmpty() bool { return t.cells == nil }

func (t *sizeTable) cell(hash uint64) *sizeCell {
	if t.cells == nil {
		t.cells = new([4096]sizeCell)
	}
	return &t.cells[hash%uint64(len(t.cells))]
}

func (t *sizeTable) get(hash uint64) (size int, found bool) {
	cell := t.cell(hash)
	if cell.hash != hash {
		return 0, false
	}
	return cell.size, true
}

func (t *sizeTable) set(hash uint64, size int) { *t.cell(hash) = sizeCell{hash: hash, size: size} }

func (t *sizeTable) forget(hash uint64) {
	if cell := t.cell(hash); cell.hash == hash {
		*cell = sizeCell{}
	}
}

// Sizes is the replies that are worth remembering, whichever client they were for. The zero Sizes is ready.
type Sizes struct {
	// large has those over a small share, by command and first key, which covers similar requests too.
	large sizeTable
	// diverted has those that came on a dedicated connection, by their whole request. One that
	// went there for want of a measure can so be cached the next time.
	diverted sizeTable
}

func hashOfKey(spec *command.Spec, key []byte) uint64 {
	return localcache.NewKey(key).Hash*131 + uint64(spec.ID)
}

func hashOfRequest(req *request.Request) uint64 { return localcache.NewKey(req.Raw).Hash }

// of returns the size of a request's reply, if it has been measured.
func (s *Sizes) of(req *request.Request) (size int, measured bool) {
	if req.Tx == nil {
		size = s.largeOf(req.Spec, req.Args)
	} else {
		for _, cmd := range req.Tx.Commands {
			size += s.largeOf(cmd.Spec, cmd.Args)
		}
	}
	if size > 0 || s.diverted.isEmpty() {
		return size, size > 0
	}
	return s.diverted.get(hashOfRequest(req))
}

// largeOf returns the size of a command's reply if that is known to be large, and otherwise 0.
func (s *Sizes) largeOf(spec *command.Spec, args [][]byte) int {
	if s.large.isEmpty() || len(args) < 2 {
		return 0
	}
	size, _ := s.large.get(hashOfKey(spec, args[1]))
	return size
}

// measure takes in the Reply that Redis has given a request.
func (s *Sizes) measure(req *request.Request) {
	size := len(req.Reply)
	switch {
	case !req.Diverted && req.Sharing == request.Shareable && !s.wasDiverted(req):
	case size <= longestNull:
		s.diverted.forget(hashOfRequest(req)) // an absent key is often about to be filled
	default:
		s.diverted.set(hashOfRequest(req), size)
	}
	if req.Tx == nil {
		s.record(req.Spec, req.Args, size)
		return
	}
	for _, cmd := range req.Tx.Commands {
		if !cmd.Spec.SmallReply(cmd.Args) {
			s.record(cmd.Spec, cmd.Args, size/req.Tx.LargeReplies)
		}
	}
}

func (s *Sizes) wasDiverted(req *request.Request) bool {
	if s.diverted.isEmpty() {
		return false
	}
	_, found := s.diverted.get(hashOfRequest(req))
	return found
}

// NoteStored learns from a write that is being sent, if it stores a large string.
func (s *Sizes) NoteStored(write *request.Request) {
	if len(write.Raw) > smallShare && write.Spec.Replaces {
		s.record(command.Get, write.Args, len(write.Raw))
	}
}

// suspect keeps a read that was in flight when its connection closed away from the next one,
// until it has been measured.
func (s *Sizes) suspect(read *request.Request) {
	if !read.SmallReply {
		s.record(read.Spec, read.Args, suspectSize)
	}
}

func (s *Sizes) record(spec *command.Spec, args [][]byte, size int) {
	switch {
	case len(args) < 2:
	case size > smallShare:
		s.large.set(hashOfKey(spec, args[1]), size)
	case s.largeOf(spec, args) > 0:
		s.large.forget(hashOfKey(spec, args[1]))
	}
}

// gauge follows the sizes of one client's replies, other than those that were known to be large. It
// stands in for the size of a reply that has not been measured itself. The zero gauge expects none.
type gauge struct {
	// peak is the largest recent reply. It fades with each smaller one.
	peak int
	// usual is the mean reply of the client's latest pipeline, leaving out the largest. So one
	// large value among small ones does not make a pipeline bulk.
	usual int

	// These describe the round trip in progress.
	roundTrip uint64
	replies   int
	bytes     int
	largest   int
}

// expect returns the size of the client's next unmeasured reply, with so many others ahead of it.
func (g *gauge) expect(ahead int) int {
	if ahead == 0 {
		return g.peak
	}
	return g.usual
}

func (g *gauge) observe(req *request.Request) {
	size := len(req.Reply)
	g.peak = max(size, g.peak-g.peak/4)
	if req.RoundTrip != g.roundTrip {
		*g = gauge{peak: g.peak, usual: g.usual, roundTrip: req.RoundTrip}
	}
	g.replies++
	g.bytes += size
	g.largest = max(g.largest, size)
	if g.replies > 1 {
		g.usual = (g.bytes - g.largest) / (g.replies - 1)
	}
}
