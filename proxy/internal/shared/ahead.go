package shared

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/readahead"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/tracking"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/backend"
	"github.com/nearside/nearside/upstream"
)

const (
	// maxKeysOfEvent is how many keys of one command are events for the learner.
	maxKeysOfEvent = 64
	// maxAheadBytes bounds the replies that are asked for at once, since a client's own may be behind them.
	maxAheadBytes = 512 << 10
)

// ReadAhead tells package readahead what happens on the shared connections, and sends the fills that it
// proposes. Those that follow a client's command wait until all of its pipeline has been sent, which
// may ask for the same keys itself. They still leave in the same batch.
type ReadAhead struct {
	backend *backend.Backend
	own     *ownReads
	learner *readahead.Learner

	// source is the connection of the latest event. All the guesses that are due are for its space.
	source *upstream.SharedConn

	// These are scratch.
	args [][]byte
	raw  []byte
	form [1]byte
}

func newReadAhead(b *backend.Backend, own *ownReads) *ReadAhead {
	r := &ReadAhead{backend: b, own: own}
	r.learner = readahead.New(r, b.Config.Cache.MaxMemory)
	return r
}

func (r *ReadAhead) isOn() bool { return r.backend.Config.Cache.ReadAhead }

func keyIn(conn *upstream.SharedConn, key localcache.Key) readahead.Key {
	return readahead.Key{Space: readahead.Space(conn.Space()), Key: key}
}

// beginEvent goes ahead of each event that the learner is told.
func (r *ReadAhead) beginEvent(conn *upstream.SharedConn) {
	if r.source != nil && r.source.Space() != conn.Space() {
		r.flush()
	}
	r.source = conn
}

// describe returns what the learner needs to know of an entry. It is good until the next call.
func (r *ReadAhead) describe(info localcache.Info, tracked bool) readahead.Entry {
	entry := readahead.Entry{Info: info, Tracked: tracked}
	if info.Bare != 0 {
		r.form[0] = info.Bare
		entry.Form = r.form[:]
	}
	return entry
}

// The events.

// noteWrite follows the sending of a client's write of a key.
func (r *ReadAhead) noteWrite(
	client *readahead.Client, conn *upstream.SharedConn, write *command.Spec, key localcache.Key,
) {
	if !r.isOn() || conn.Node().InvalidatesLocally() {
		return // there the write's reply would drop what was read after it
	}
	now := r.backend.Now
	info, cached := conn.Cache.Inspect(key, now) // before the invalidation can arrive
	tracked := cached || conn.Cache.FillingKey(key)
	r.beginEvent(conn)
	r.learner.Written(client, keyIn(conn, key), write, r.describe(info, tracked), now)
}

// NoteInvalidation takes an invalidation from Redis, with the entry that it has dropped, if any.
func (r *ReadAhead) NoteInvalidation(conn *upstream.SharedConn, key localcache.Key, info localcache.Info, cached bool) {
	if !r.isOn() || conn.Node().Resting() {
		return
	}
	r.beginEvent(conn)
	r.learner.Invalidated(keyIn(conn, key), r.describe(info, cached), r.backend.Host.Now())
	r.flush()
}

// isAgeing reports whether an entry that has just hit is an event, because it will soon pass max-age.
func (r *ReadAhead) isAgeing(read *coherence.Read, life localcache.Life, now time.Duration) bool {
	return read.Ageing(life, now) && r.isOn()
}

// noteAgeing takes such a hit.
func (r *ReadAhead) noteAgeing(conn *upstream.SharedConn, key localcache.Key) {
	now := r.backend.Now
	info, cached := conn.Cache.Inspect(key, now)
	if cached {
		r.beginEvent(conn)
		r.learner.Ageing(keyIn(conn, key), r.describe(info, cached), now)
	}
}

// noteMiss takes a client's read that is being sent to Redis, before its fill has begun. An MGET may have
// keys that are cached all the same.
func (r *ReadAhead) noteMiss(client *readahead.Client, conn *upstream.SharedConn, read *coherence.Read) {
	form := read.Form()
	if !r.isOn() || form == nil || read.Strict {
		return
	}
	now := r.backend.Now
	r.beginEvent(conn)
	for _, key := range read.Keys[:min(len(read.Keys), maxKeysOfEvent)] {
		one := readahead.Read{Key: keyIn(conn, key), Form: form}
		if read.Changing || !conn.Cache.Has(key, form, now) {
			r.learner.Missed(client, one, now)
		} else {
			r.noteHitOn(client, one)
		}
	}
}

// noteReply takes the size of Redis's reply to a read that has missed.
func (r *ReadAhead) noteReply(conn *upstream.SharedConn, read *coherence.Read, size int) {
	r.learner.NoteReply(keyIn(conn, read.Keys[0]), size/len(read.Keys), r.backend.Now)
}

// awaits reports whether a hit is the first on something that was read ahead. Unlike noteHit, it is
// safe beside other hits.
func (r *ReadAhead) awaits(conn *upstream.SharedConn, read *coherence.Read) bool {
	for _, key := range read.Keys {
		if r.learner.MayAwait(key.Hash) && r.learner.Awaits(readahead.Read{Key: keyIn(conn, key), Form: read.Form()}) {
			return true
		}
	}
	return false
}

// noteHit takes a client's read that has hit, or in shadow mode would have.
func (r *ReadAhead) noteHit(client *readahead.Client, conn *upstream.SharedConn, read *coherence.Read) {
	for _, key := range read.Keys {
		if r.learner.MayAwait(key.Hash) {
			r.noteHitOn(client, readahead.Read{Key: keyIn(conn, key), Form: read.Form()})
		}
	}
}

func (r *ReadAhead) noteHitOn(client *readahead.Client, read readahead.Read) {
	used := r.learner.Hit(client, read, r.backend.Now)
	if used {
		r.backend.Counts.ReadAheadUsed++
	}
}

// withdraw keeps a read of one key from being sent ahead, since it is being sent for another reason.
func (r *ReadAhead) withdraw(conn *upstream.SharedConn, read *coherence.Read) {
	r.learner.Withdraw(readahead.Read{Key: keyIn(conn, read.Keys[0]), Form: read.Form()})
}

// Sending.

// Lacks implements readahead.Cache.
func (r *ReadAhead) Lacks(read readahead.Read) bool {
	conn := r.connFor(read.Name)
	switch {
	case conn == nil || conn.Cache.Has(read.Key.Key, read.Form, r.backend.Now):
		return false
	case r.backend.Store.Reuse.WasAbsent(read.Hash):
		return false // a Cluster's absent keys are not cached
	}
	return true
}

// connFor returns the open connection that a key of the source's space is read on, or nil.
func (r *ReadAhead) connFor(key []byte) *upstream.SharedConn {
	node := ownerOf(r.backend, key)
	if node == nil {
		return nil
	}
	return r.source.Sibling(node)
}

// ownerOf returns the primary that has a key, or nil if none is known.
func ownerOf(b *backend.Backend, key []byte) *upstream.Node {
	nodes := b.Router.Topology()
	switch {
	case nodes == nil:
		return nil
	case !nodes.IsCluster():
		return nodes.Owner(hashslot.None)
	}
	slot := hashslot.Of(key)
	if node := nodes.Owner(slot); nodes.Serves(node, slot) {
		return node
	}
	return nil
}

// flush sends the guesses that are due.
func (r *ReadAhead) flush() {
	bytes := 0
	for r.learner.HasDue() {
		due, wanted := r.learner.Next(r.backend.Host.Now())
		if !wanted || bytes >= maxAheadBytes {
			continue
		}
		conn := r.connFor(due.Name)
		if conn == nil || r.plan(conn, due.Read, due.Size) != sendable {
			continue
		}
		if conn != r.source {
			due.Replaces = localcache.Info{} // its slot has moved, so it has no place in that node's tracking table
		}
		r.fetch(conn, due, r)
		bytes += r.own.usage.replies
	}
}

// fetchHot sends a read for a warm start, unless it is on its way already. Its reply is expected to have that
// size. The owner must pass the outcome to readDone.
func (r *ReadAhead) fetchHot(conn *upstream.SharedConn, read readahead.Read, size int, owner readOwner) prospect {
	if outlook := r.plan(conn, read, size); outlook != sendable {
		return outlook
	}
	guess := r.learner.GuessHot(read, r.backend.Host.Now())
	if guess == nil {
		return noRoom
	}
	return r.fetch(conn, readahead.Due{Guess: guess}, owner)
}

// plan makes a read the one in hand.
func (r *ReadAhead) plan(conn *upstream.SharedConn, read readahead.Read, size int) prospect {
	spec, args := coherence.ReadOf(r.args[:0], read.Name, read.Form)
	r.args = args
	outlook := r.own.plan(conn, spec, args, size)
	if r.own.read.Strict {
		return unsendable // its read waits for a trip anyway
	}
	return outlook
}

// fetch sends the read in hand for a guess, unless Redis's tracking table has no room.
// The owner must pass the outcome to readDone.
func (r *ReadAhead) fetch(conn *upstream.SharedConn, due readahead.Due, owner readOwner) prospect {
	b := r.backend
	read := &r.own.read
	// A fill that is ahead of a write brings the old value.
	if due.Event != readahead.Write && conn.Cache.Filling(read) {
		return unsendable
	}
	r.raw = resp.AppendCommand(r.raw[:0], read.Args...)
	call := r.own.calls.get(conn, fillRead, owner)
	var replies int
	admission := tracking.Track
	if due.Replaces.Deadline != 0 {
		replies = call.fill.BeginReplacing(conn.Cache, read, r.raw, due.Replaces, b.Host.Now())
	} else {
		replies, admission = call.fill.BeginAhead(conn.Cache, read, r.raw, b.Host.Now())
	}
	if admission != tracking.Track {
		r.own.calls.put(call)
		if admission == tracking.ForwardAndCount || conn.Node().TrackingIsTight() {
			return unsendable
		}
		conn.Node().RefreshTrackingBudget(b.Host.Now())
		return noRoom // until the table has been measured again
	}

	b.Counts.ReadAhead++
	if due.Event.IsRefill() {
		b.Counts.Refills++
	}
	call.guess = due.Guess
	r.learner.Sent(due.Guess)
	r.own.send(call, replies, r.raw)
	return sendable
}

// readDone implements readOwner.
func (r *ReadAhead) readDone(call *readCall, hold *upstream.Hold, err error) {
	r.learner.Answered(call.guess, answerOf(call.reply, err))
	size := len(call.reply)
	if err != nil && mayHaveOutputLimit(call.conn.Node()) {
		size = suspectSize // so that no more keys of its pattern are tried for a while
	}
	r.learner.NoteReply(call.guess.Key, size, r.backend.Now)
	r.own.readDone(call, hold, err)
}

func mayHaveOutputLimit(node *upstream.Node) bool {
	limit, isKnown := node.OutputLimit()
	return limit > 0 || !isKnown
}

func answerOf(reply resp.Reply, err error) readahead.Answer {
	switch {
	case err != nil:
		return readahead.Lost
	case reply.HasCode("NOPERM"):
		return readahead.Refusal
	case reply.IsError():
		return readahead.Lost
	}
	return readahead.Value
}
