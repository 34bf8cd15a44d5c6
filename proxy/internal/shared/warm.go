package shared

import (
	"iter"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/readahead"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/upstream"
)

// A warm start fetches the hottest keys again after the cache has been lost with a connection, in a
// failover or in an upgrade. Redis may have just come back, with a hundred proxies doing the same. So
// the keys go in small rounds, one at a time, and a Redis that answers slowly is asked less often.

const (
	// roundReads and roundBytes bound a round.
	roundReads = 100
	roundBytes = 256 << 10
	// The pause after a round is pauseFactor times as long as the round took, and at least minPause.
	minPause    = 90 * time.Millisecond
	pauseFactor = 4
	// maxStagger is the longest of the random waits that keep proxies from starting together.
	maxStagger = 300 * time.Millisecond
	// retryPause is the wait while the keys that are left have no open connection.
	retryPause = 250 * time.Millisecond
	// giveUpAfter is for how long after a loss its keys are waited for.
	giveUpAfter = 15 * time.Minute
)

// WarmStart keeps the names of the hottest keys, and fetches them again when their entries have been lost.
type WarmStart struct {
	backend *backend.Backend
	ahead   *ReadAhead
	hottest *readahead.Hottest

	spaces  []*space // in the order of their first hits
	bySpace map[readahead.Space]*space
	// pending is the keys that have yet to be fetched, hottest first.
	pending []readahead.HotKey
	// refused is those of the round that Redis could not serve for the moment.
	refused []readahead.HotKey

	inFlight   int // of the round's reads
	roundBegan time.Duration
	nextRound  time.Duration
}

// space is one user and database that has had hits.
type space struct {
	id    readahead.Space
	login upstream.Login
	conns []watchedConn
	state spaceState
	// lostAt is when it last lost entries.
	lostAt time.Duration
	// opening is the nodes to which its connection is being opened.
	opening []*upstream.Node
}

type spaceState uint8

const (
	spaceWarm    spaceState = iota
	spaceLost               // its keys have yet to join the pending ones
	spaceWarming            // some of them are pending
)

// watchedConn is a connection whose loss, or that of its entries, calls for a warm start.
type watchedConn struct {
	conn   *upstream.SharedConn
	losses int // its partition's, when it was last looked at
}

func newWarmStart(b *backend.Backend, ahead *ReadAhead) *WarmStart {
	return &WarmStart{
		backend: b,
		ahead:   ahead,
		hottest: readahead.NewHottest(b.Config.Cache.MaxMemory),
		bySpace: map[readahead.Space]*space{},
	}
}

// NoteHitKeys takes a sample of the keys that have hit on a connection.
func (w *WarmStart) NoteHitKeys(conn *upstream.SharedConn, names iter.Seq[[]byte]) {
	if !w.ahead.isOn() {
		return
	}
	now := w.backend.Host.Now()
	w.spaceOf(readahead.Space(conn.Space()), conn.Login()).watch(conn)
	describe := func(key readahead.Key) ([][]byte, int) {
		entry, _ := conn.Cache.Inspect(key.Key, now)
		return conn.Cache.FormsOf(key.Key, readahead.MaxHotForms, now), entry.Size
	}
	for name := range names {
		w.hottest.Note(keyIn(conn, localcache.NewKey(name)), describe, now)
	}
}

// spaceOf returns a space, which it adds if it is new, and gives it its latest login.
func (w *WarmStart) spaceOf(id readahead.Space, login upstream.Login) *space {
	s := w.bySpace[id]
	if s == nil {
		s = &space{id: id}
		w.bySpace[id] = s
		w.spaces = append(w.spaces, s)
	}
	s.login = login
	return s
}

func (s *space) watch(conn *upstream.SharedConn) {
	if !slices.ContainsFunc(s.conns, func(watched watchedConn) bool { return watched.conn == conn }) {
		s.conns = append(s.conns, watchedConn{conn: conn, losses: conn.Cache.Losses()})
	}
}

// review looks at the space's connections, and lets go of those that have closed. It returns whether
// any has lost its entries.
func (s *space) review() (lost bool) {
	for i := range s.conns {
		watched := &s.conns[i]
		switch {
		case watched.conn.Abandoned():
		case !watched.conn.Open(), watched.conn.Cache.Losses() != watched.losses:
			lost = true
			watched.losses = watched.conn.Cache.Losses()
			s.login = watched.conn.Login()
		}
	}
	s.conns = slices.DeleteFunc(s.conns, func(watched watchedConn) bool { return !watched.conn.Open() })
	return lost
}

// tick looks for losses, and sends the next round if that is due.
func (w *WarmStart) tick(now time.Duration) {
	for _, s := range w.spaces {
		lost := s.review()
		if lost {
			w.noteLoss(s, now)
		}
	}
	w.forgetSpaces(func(s *space) bool {
		return len(s.conns) == 0 && (s.state == spaceWarm || now-s.lostAt > giveUpAfter)
	})

	b := w.backend
	switch {
	case !w.ahead.isOn() || b.Config.Cache.Mode == config.ModeBypass:
		w.forgetSpaces(func(*space) bool { return true })
		w.pending = nil
	case w.inFlight > 0 || now < w.nextRound || b.Store.Paused || b.EndingPops:
	default:
		w.gatherLost(now)
		w.sendRound(now)
	}
}

func (w *WarmStart) noteLoss(s *space, now time.Duration) {
	s.state = spaceLost
	s.lostAt = now
	w.stagger(now)
}

// stagger puts the next round off by a random time.
func (w *WarmStart) stagger(now time.Duration) {
	if w.nextRound <= now {
		w.nextRound = now + time.Duration(w.backend.Host.Random()%uint64(maxStagger))
	}
}

func (w *WarmStart) forgetSpaces(isOver func(*space) bool) {
	w.spaces = slices.DeleteFunc(w.spaces, func(s *space) bool {
		if isOver(s) {
			delete(w.bySpace, s.id)
		}
		return w.bySpace[s.id] == nil
	})
}

// gatherLost makes the keys of the spaces that have been lost pending, among those that still are.
func (w *WarmStart) gatherLost(now time.Duration) {
	anyLost := false
	for _, s := range w.spaces {
		if s.state == spaceLost {
			s.state = spaceWarming
			anyLost = true
		}
	}
	if anyLost {
		isWarming := func(id readahead.Space) bool { return w.bySpace[id] != nil && w.bySpace[id].state == spaceWarming }
		w.pending = w.hottest.In(isWarming, now)
	}
}

// round is the reads that have been sent together.
type round struct{ reads, bytes int }

func (r round) isFull() bool { return r.reads >= roundReads || r.bytes >= roundBytes }

// sendRound fetches the hottest of the pending keys whose connections are open.
func (w *WarmStart) sendRound(now time.Duration) {
	var sent round
	left := w.pending[:0]
	rest := w.pending
	for len(rest) > 0 && !sent.isFull() {
		outcome := w.tryFetch(rest[0], &sent, now)
		if outcome == keyBlocked {
			break
		}
		if outcome == keyUnreachable {
			left = append(left, rest[0])
		}
		rest = rest[1:]
	}
	left = append(left, rest...)
	w.pending = left
	w.roundBegan = now
	if len(w.pending) > 0 {
		w.nextRound = now + retryPause
		return
	}
	w.pending = nil
	for _, s := range w.spaces {
		if s.state == spaceWarming {
			s.state = spaceWarm
		}
	}
}

// keyOutcome is what a round has done with a pending key.
type keyOutcome uint8

const (
	keyDone        keyOutcome = iota // it has been fetched, or need not be
	keyUnreachable                   // its connection is not open, although those of other keys may be
	keyBlocked                       // the budget or its connection has no room, so the round ends
)

// tryFetch sends the reads of a key that the cache lacks.
func (w *WarmStart) tryFetch(key readahead.HotKey, sent *round, now time.Duration) keyOutcome {
	s := w.bySpace[key.Space]
	if s == nil || now-s.lostAt > giveUpAfter {
		return keyDone
	}
	conn := w.connFor(s, key.Name)
	if conn == nil || conn.Refusing() || conn.Stuck() {
		return keyUnreachable
	}
	s.watch(conn)
	size := key.Size / len(key.Forms)
	for _, form := range key.Forms {
		if conn.Cache.Has(key.Key.Key, form, now) {
			continue
		}
		switch w.ahead.fetchHot(conn, readahead.Read{Key: key.Key, Form: form}, size, w) {
		case noRoom:
			return keyBlocked
		case sendable:
			w.inFlight++
			sent.reads++
			sent.bytes += size
		case unsendable:
		}
	}
	return keyDone
}

// connFor returns the connection on which a key is read. If that is not open, it returns nil, and opens it if it can.
func (w *WarmStart) connFor(s *space, key []byte) *upstream.SharedConn {
	node := ownerOf(w.backend, key)
	if node == nil || !node.Up() || slices.Contains(s.opening, node) {
		return nil
	}
	if conn := node.FindShared(s.login.Credentials, s.login.DB); conn != nil {
		return conn
	}
	s.opening = append(s.opening, node)
	node.OpenSpace(s.login, func(err error) {
		s.opening = slices.DeleteFunc(s.opening, func(other *upstream.Node) bool { return other == node })
		if upstream.IsLastingRefusal(err) { // as of a password that has been withdrawn, which must not be tried again
			w.forgetSpaces(func(other *space) bool { return other == s })
		}
	})
	return nil
}

// readDone implements readOwner.
func (w *WarmStart) readDone(call *readCall, hold *upstream.Hold, err error) {
	switch guess := call.guess; {
	case err != nil:
		w.hottest.Forget(guess.Key) // its reply may be what closed the connection
	case isPassingError(call.reply):
		w.refused = append(w.refused, readahead.HotKey{Key: guess.Key, Forms: [][]byte{guess.Form}})
	}
	w.ahead.readDone(call, hold, err)
	w.inFlight--
	if w.inFlight == 0 {
		w.endRound(w.backend.Host.Now())
	}
}

// isPassingError reports whether a reply is an error about the server's state, as CLUSTERDOWN and LOADING are.
func isPassingError(reply resp.Reply) bool {
	return reply.IsError() && !reply.HasCode("ERR") && !reply.HasCode("NOPERM") && !reply.HasCode("WRONGTYPE")
}

func (w *WarmStart) endRound(now time.Duration) {
	w.nextRound = now + max(minPause, pauseFactor*(now-w.roundBegan))
	if len(w.refused) > 0 {
		w.pending = slices.Concat(w.refused, w.pending)
		w.refused = nil
		w.nextRound += retryPause
	}
}

// Export describes the hottest keys to another process, hottest first within each space.
func (w *WarmStart) Export() []clientstate.HotKeys {
	for _, node := range w.backend.Router.Nodes() {
		node.ReportHitKeys()
	}
	var all []clientstate.HotKeys
	places := map[readahead.Space]int{}
	isKnown := func(id readahead.Space) bool { return w.bySpace[id] != nil }
	for _, key := range w.hottest.In(isKnown, w.backend.Host.Now()) {
		place, found := places[key.Space]
		if !found {
			place = len(all)
			places[key.Space] = place
			all = append(all, clientstate.HotKeys{Login: w.bySpace[key.Space].login})
		}
		described := clientstate.HotKey{Size: key.Size}
		for _, form := range key.Forms {
			described.Reads = append(described.Reads, coherence.RequestOf(key.Name, form))
		}
		all[place].Keys = append(all[place].Keys, described)
	}
	return all
}

// Import starts to fetch the keys that another process has exported.
func (w *WarmStart) Import(all []clientstate.HotKeys) {
	now := w.backend.Host.Now()
	nodes := w.backend.Router.Topology()
	if nodes == nil {
		return // the kind of server says which logins share a space
	}
	for _, exported := range all {
		id := readahead.Space(nodes.Primaries[0].SpaceOf(exported.Login.Credentials, exported.Login.DB))
		w.noteLoss(w.spaceOf(id, exported.Login), now)
		for rank, described := range exported.Keys {
			key := readahead.HotKey{Size: described.Size}
			for _, request := range described.Reads {
				name, form := coherence.ParseRequest(request)
				if form != nil {
					key.Key = readahead.Key{Space: id, Key: localcache.NewKey(name)}
					key.Forms = append(key.Forms, form)
				}
			}
			if key.Forms != nil {
				w.hottest.Inherit(key, rank, now)
			}
		}
	}
}
