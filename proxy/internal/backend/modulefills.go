package backend

import (
	"bytes"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/room"
)

// The cache and the shared connections speak RESP3, and nothing says what a module's reply becomes in
// RESP2: it has two nulls there, and may look at the protocol. So a RESP2 client's module read that misses
// takes a dedicated connection, and gets the module's own bytes. The proxy then repeats it as a fill,
// which is stored only if its reply converts to those bytes:
//
//	dedicated, RESP2:   JSON.GET k ─▶ $-1 ─▶ the client
//	shared, RESP3:                           PTTL k, JSON.GET k ─▶ _     converts to $-1, so it is stored

const (
	maxModuleFills = 256 // in flight
	// After so many fills of a command in a row have differed, only one in fillOneIn is tried.
	maxDiffering = 8
	fillOneIn    = 64
)

// ModuleFills caches module reads for RESP2 clients.
type ModuleFills struct {
	backend   *Backend
	read      coherence.Read // the plan of the read in hand
	inFlight  int
	differing [256]int // by the command's ID, the misses since its last fill that converted
}

// IsCached reports whether a module read of a RESP2 client's would hit, at once or after a barrier.
func (m *ModuleFills) IsCached(conn *upstream.SharedConn, spec *command.Spec, args [][]byte) bool {
	defer m.forgetRead()
	return m.plan(conn, spec, args) && m.hasEntry(conn)
}

// plan makes a module read the one in hand, and reports whether it may be cached.
func (m *ModuleFills) plan(conn *upstream.SharedConn, spec *command.Spec, args [][]byte) bool {
	const resp3 = false
	conn.Cache.Plan(&m.read, spec.InProtocol(resp3), args, &m.backend.Config.Cache)
	return m.read.Cacheable()
}

func (m *ModuleFills) hasEntry(conn *upstream.SharedConn) bool {
	_, cached := conn.Cache.TurnFor(&m.read, m.backend.Now)
	return cached
}

// forgetRead drops the view of a request, which would pin its buffer.
func (m *ModuleFills) forgetRead() {
	m.read.Args = nil
	clear(m.read.Keys)
}

// Fill repeats a module read to which Redis has just given that reply in RESP2.
func (m *ModuleFills) Fill(conn *upstream.SharedConn, spec *command.Spec, request resp.Request, reply resp.Reply) {
	defer m.forgetRead()
	if reply.IsError() || !m.hasRoom(conn, len(reply)) {
		return
	}
	if !m.plan(conn, spec, request.Args) || m.hasEntry(conn) || conn.Cache.Filling(&m.read) {
		return
	}
	differing := &m.differing[m.read.Spec.ID]
	if *differing >= maxDiffering && *differing%fillOneIn != 0 {
		*differing++
		return
	}

	now := m.backend.Now
	m.read.Verified = true
	call := &moduleFill{fills: m, conn: conn, wanted: bytes.Clone(reply)}
	load := upstream.Load{Expected: len(reply), Traits: upstream.Traits{Orders: true}} // what is stored will be shown
	load.Replies = call.fill.Begin(conn.Cache, &m.read, request.Raw, coherence.StoreReply, now)
	if !call.fill.Track && len(call.fill.Prefix) == 0 {
		call.fill.End() // it would neither be stored, nor show whether the next is worth storing
		return
	}
	if call.fill.Track {
		load.Tracking = upstream.Tracked
	}
	m.inFlight++
	conn.Room.Take(call.claim())
	conn.Send(call, load, call.fill.Prefix, request.Raw)
	conn.Node().RefreshTrackingBudget(now)
}

// hasRoom reports whether a reply of that size may be asked for, although no client waits for it.
func (m *ModuleFills) hasRoom(conn *upstream.SharedConn, size int) bool {
	outputLimit, _ := conn.Node().OutputLimit()
	switch {
	case int64(size) > m.backend.Config.Cache.MaxReplySize:
		return false
	case outputLimit > 0 && conn.Room.Output()+size > outputLimit/2:
		return false // Redis might close the connection
	}
	return m.inFlight < maxModuleFills && conn.Room.IsFree()
}

// moduleFill is one such fill in flight. It implements upstream.Call.
type moduleFill struct {
	fills  *ModuleFills
	conn   *upstream.SharedConn
	fill   coherence.Fill
	wanted []byte // the reply in RESP2
}

func (f *moduleFill) claim() room.Claim {
	return room.Claim{Bulk: len(f.wanted), Output: len(f.wanted)}
}

// Reply implements upstream.Call.
func (f *moduleFill) Reply(reply resp.Reply) { f.fill.Take(reply) }

// Done implements upstream.Call.
func (f *moduleFill) Done(hold *upstream.Hold, err error) {
	defer f.fill.End()
	f.fills.inFlight--
	f.conn.Room.GiveBack(f.claim())
	if err != nil {
		return
	}
	f.conn.NoteOwnReply(f.fill.Reply)
	differing := &f.fills.differing[f.fill.Read.Spec.ID]
	if !bytes.Equal(resp.AppendRESP2(nil, f.fill.Reply, resp.ByType), f.wanted) {
		*differing++ // the module answers differently in RESP2, or the key has changed between the two reads
		return
	}
	*differing = 0

	b := f.fills.backend
	f.fill.Store(b.Config.Cache.MaxReplySize, b.ReadClock())
	if hold != nil {
		hold.Add(f.conn.Cache.Withhold(f.fill.Read.Keys)) // no hit may show the value any sooner (promise 4)
	}
}
