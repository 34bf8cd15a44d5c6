package cluster

// SCAN walks a Cluster's primaries one after another, so the client's cursor has to say
// both which primary is being scanned and that node's own cursor. Redis's cursors are
// small, and the two are packed into one number that any proxy can read:
//
//	node's cursor (43 bits) | primary's index (10 bits)
//
// Other servers use all 64 bits. The proxy then keeps the pair, and gives out its number:
//
//	saved position's id (43 bits) | savedMark (10 bits)
//
// Either way the cursor is below 2^53, so that even a client which parses it as a signed
// integer or a double sends it back unchanged.

import (
	"container/list"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/topology"
)

const (
	indexBits   = 10
	savedMark   = 1<<indexBits - 1
	packedLimit = 1 << (53 - indexBits) // of what stands above the index

	// maxSaved bounds each of savedPositions' two queues, at a few megabytes.
	maxSaved = 16384
)

const (
	unknownCursor = "ERR nearside: invalid cursor: it has expired, or is from another proxy or another set of " +
		"primaries; start the SCAN again from 0"
	textCursor = "ERR nearside: a node's SCAN cursor is not a number; on Kvrocks, set redis-cursor-compatible yes"
)

// scanPosition is how far a SCAN has come. The zero value is both its start and its end.
type scanPosition struct {
	index  int    // in Topology.Primaries
	cursor uint64 // that node's own
}

// scanner is the primaries, and the saved positions among them.
type scanner struct {
	*topology.Topology
	scans *savedPositions
}

// scan sends a SCAN to the primary that its cursor has reached.
func (s scanner) scan(args [][]byte) ([]part, merge) {
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		return nil, nil // for Redis's error
	}
	at, known := s.resume(cursor)
	if !known {
		// To go on from a guess could skip keys, and to start over might never end. Redis
		// is asked all the same, since it knows whether the client may ask.
		probe := part{Target: topology.AnyNode, Request: resp.Command("SCAN", "0", "COUNT", "1")}
		refuse := func([]resp.Reply) resp.Reply { return resp.AppendError(nil, unknownCursor) }
		return []part{probe}, unlessError(refuse)
	}
	own := slices.Clone(args)
	own[1] = strconv.AppendUint(nil, at.cursor, 10)
	page := part{Target: topology.AtNode(s.Primaries[at.index]), Request: resp.AppendCommand(nil, own...)}
	withClientCursor := func(replies []resp.Reply) resp.Reply { return s.clientPage(at.index, replies[0]) }
	return []part{page}, unlessError(withClientCursor)
}

// clientPage puts a cursor for the client in a primary's reply.
func (s scanner) clientPage(index int, page resp.Reply) resp.Reply {
	cursor, err := strconv.ParseUint(string(page.At(0).Text()), 10, 64)
	if err != nil {
		return resp.AppendError(nil, textCursor)
	}
	next := scanPosition{index: index, cursor: cursor}
	if cursor == 0 {
		next.index = (index + 1) % len(s.Primaries)
	}
	reply := resp.AppendHeader(nil, resp.Array, 2)
	reply = resp.AppendBulk(reply, strconv.FormatUint(s.issueCursor(next), 10))
	return append(reply, page.At(1)...)
}

// issueCursor returns the client's cursor for a position, which it saves if it must.
func (s scanner) issueCursor(at scanPosition) uint64 {
	if at.cursor < packedLimit && at.index < savedMark {
		return at.cursor<<indexBits | uint64(at.index)
	}
	id := s.scans.save(at, s.Primaries[at.index].Address.Addr)
	return id<<indexBits | savedMark
}

// resume returns the position that a client's cursor stands for.
func (s scanner) resume(cursor uint64) (at scanPosition, known bool) {
	index := int(cursor & savedMark)
	if index != savedMark {
		return scanPosition{index: index, cursor: cursor >> indexBits}, index < len(s.Primaries)
	}
	saved := s.scans.use(cursor >> indexBits)
	switch {
	case saved == nil:
		return scanPosition{}, false
	case saved.index >= len(s.Primaries):
		return scanPosition{}, false
	case saved.address != s.Primaries[saved.index].Address.Addr:
		return scanPosition{}, false // a node's cursor means nothing to another
	}
	return saved.scanPosition, true
}

// savedPositions holds the positions that do not fit in a cursor, for all clients. One that
// has been used is kept in case the client asks again, but in a queue of its own, so that
// the pages of a quick scan do not push out the place of a slow one. The zero value is
// ready for use.
type savedPositions struct {
	lastID uint64
	byID   map[uint64]*list.Element // of either queue
	unused list.List                // of *savedPosition, oldest first
	used   list.List                // the same
}

type savedPosition struct {
	scanPosition
	id      uint64
	address string // of the node that gave the cursor
	used    bool
}

func (s *savedPositions) save(at scanPosition, address string) (id uint64) {
	if s.byID == nil {
		s.byID = map[uint64]*list.Element{}
		// With a random start, another process's id is known here once in 2^28 times at most.
		s.lastID = rand.Uint64N(packedLimit)
	}
	s.lastID = (s.lastID + 1) % packedLimit
	s.enqueue(&s.unused, &savedPosition{scanPosition: at, id: s.lastID, address: address})
	return s.lastID
}

// use returns a position, or nil if it is unknown, and notes that it has been used.
func (s *savedPositions) use(id uint64) *savedPosition {
	element := s.byID[id]
	if element == nil {
		return nil
	}
	saved := element.Value.(*savedPosition)
	if !saved.used {
		saved.used = true
		s.unused.Remove(element)
		s.enqueue(&s.used, saved)
	}
	return saved
}

func (s *savedPositions) enqueue(queue *list.List, saved *savedPosition) {
	s.byID[saved.id] = queue.PushBack(saved)
	if queue.Len() > maxSaved {
		oldest := queue.Remove(queue.Front()).(*savedPosition)
		delete(s.byID, oldest.id)
	}
}
