package session

import (
	"container/list"
	"slices"

	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/backend"
)

// This file keeps all clients' buffers within limits.max-client-memory, by reading more slowly.
//
// A client with only a little in its requests is always read. One that has more needs an allowance
// before it is read further, which covers the whole of a value whose length is known. Allowances
// are given while they and the buffers fit in half of the limit. Past that, clients wait for theirs
// in one queue, unread, and the others are read in small pieces, so that none takes much unasked.
//
// Half-read requests could fill that half between them, and wait for each other for ever. So one
// client at a time is favoured, and may use the other half, until its request has been answered.
// An upload can be slow, so modest requests do not queue behind large ones while they hold little.
//
// Replies are held back sooner, since those that are on their way cannot be. Past a quarter of the
// limit, a client gets more only when it has read nearly all that it has.
//
// If the queue stands still, the clients that make no progress are closed. Reading cannot hold back
// the replies that have been asked for, or one request that is too large by itself. So the limit
// itself is kept by closing the client that holds most.

const (
	// littleMemory is how many bytes of requests a client may have without an allowance.
	littleMemory = 8 << 10
	// leastAllowance is in bytes.
	leastAllowance = 16 << 10
	// patience is after how many ticks the queue, or a client, counts as standing still. Unlike a
	// time, a count does not run out while the process itself is stopped.
	patience = 20
	// readerPatience is that for a client with unread replies. The system's buffers hide a slow
	// reader's progress until it has read a megabyte or so.
	readerPatience = 150
	// modestPart is how many times a client's memory has to fit in the limit, for it to be modest.
	modestPart = 64
)

// budget is the memory of a frontend's clients. All amounts are in bytes.
type budget struct {
	backend *backend.Backend
	clients *registry

	held     int // the sum of what each client held when it was last counted
	promised int // the sum of their allowances, as far as those have no memory yet
	passed   int // the part of both that belongs to clients which have passed the waiters

	waiters   list.List // of *Session, oldest first
	favoured  *Session  // or nil
	rationing bool      // the host has been told to read in small pieces

	ticks   int
	movedAt int // the tick at which the queue last moved or began, or the favoured client last sent
}

// account is what the budget keeps in each session.
type account struct {
	held      int
	promised  int
	passed    int           // its part of budget.passed
	hasPassed bool          // it has passed the waiters since it last needed no allowance
	allowance int           // how much more may be read from the client
	place     *list.Element // among the waiters, or nil

	activeAt int // the tick at which the client was last seen to do its part
	backlog  int // of its connection, at the last tick that looked
}

// taken returns the memory that the client holds or has been promised.
func (a *account) taken() int { return a.held + a.promised }

func (b *budget) limit() int { return int(b.backend.Config.ClientMemory()) }

// forReplies returns how many bytes of replies one client may have unread, given the usual number.
func (b *budget) forReplies(usual int) int {
	if b.held > b.limit()/4 {
		return wire.Large
	}
	return usual
}

// noteReceived is told of the bytes that are read from a client.
func (b *budget) noteReceived(s *Session, size int) {
	s.account.allowance = max(s.account.allowance-size, 0)
	s.account.activeAt = b.ticks
	if s == b.favoured {
		b.movedAt = b.ticks // the queue will move when it is done, so nobody need be closed
	}
}

// tryAllow reports whether a client that has just advanced may be read further. If not, it is a
// waiter, and is woken when its turn has come.
func (b *budget) tryAllow(s *Session) bool {
	a := &s.account
	if !s.needsAllowance() {
		a.allowance = 0
		a.hasPassed = false
		b.dismiss(s)
		return true
	}
	if a.allowance >= max(s.reader.missing(), 1) {
		return true
	}

	// A request joins the queue only once it is whole, so this also holds while a first one is arriving.
	nothingInFlight := s.queue.RequestBytes() <= littleMemory
	switch {
	case a.place != nil:
		if b.favoured == s && nothingInFlight {
			b.favoured = nil
		}
	case b.favoured == s && nothingInFlight: // it needs more of the one request that it is favoured for
		b.allow(s)
	case b.waiters.Len() == 0 && b.fitsInHalf(s):
		b.allow(s)
	case b.mayPass(s):
		a.hasPassed = true
		b.allow(s)
	default:
		b.enqueue(s)
	}
	return a.place == nil
}

func allowanceFor(s *Session) int { return max(s.reader.missing(), leastAllowance) }

func (b *budget) fits(s *Session, room int) bool { return b.held+b.promised+allowanceFor(s) <= room }

// fitsInHalf reports whether a client's allowance fits beside all but the favoured one, and leaves
// some of the limit for replies.
func (b *budget) fitsInHalf(s *Session) bool {
	limit := b.limit()
	room := limit / 2
	if b.favoured != nil {
		room += b.favoured.account.taken()
	}
	return b.fits(s, min(room, limit/8*7))
}

// mayPass reports whether a client may have its allowance ahead of the waiters.
func (b *budget) mayPass(s *Session) bool {
	limit := b.limit()
	wanted := allowanceFor(s)
	isModest := s.memory()+wanted <= limit/modestPart
	return isModest && b.passed+wanted <= limit/8 && b.fits(s, limit)
}

func (b *budget) allow(s *Session) {
	s.account.allowance = allowanceFor(s)
	s.account.activeAt = b.ticks
	b.count(s)
}

func (b *budget) enqueue(s *Session) {
	if b.waiters.Len() == 0 {
		b.movedAt = b.ticks
	}
	s.account.allowance = 0
	s.account.place = b.waiters.PushBack(s)
}

// dismiss ends a client's wait and its favour, if it has either.
func (b *budget) dismiss(s *Session) {
	if b.favoured == s {
		b.favoured = nil
	}
	if s.account.place != nil {
		b.waiters.Remove(s.account.place)
		s.account.place = nil
	}
}

// count brings a client's part of the sums up to date.
func (b *budget) count(s *Session) {
	a := &s.account
	held := s.memory()
	promised := max(a.allowance-s.reader.room(), 0)
	b.held += held - a.held
	b.promised += promised - a.promised
	a.held = held
	a.promised = promised

	b.passed -= a.passed
	a.passed = 0
	if a.hasPassed {
		a.passed = held + promised
	}
	b.passed += a.passed
}

// update takes note of a client that has advanced.
func (b *budget) update(s *Session) {
	before := b.held
	b.count(s)
	if b.held > before {
		b.enforceLimit()
	}
	b.serveWaiters()
}

// remove forgets a client that has ended.
func (b *budget) remove(s *Session) {
	b.held -= s.account.held
	b.promised -= s.account.promised
	b.passed -= s.account.passed
	b.dismiss(s)
	b.serveWaiters()
}

// serveWaiters gives their allowances to as many of the oldest waiters as there is room for.
func (b *budget) serveWaiters() {
	for b.waiters.Len() > 0 {
		first := b.waiters.Front().Value.(*Session)
		limit := b.limit()
		switch {
		case b.fitsInHalf(first):
			b.serve(first)
		case b.favoured == nil && (b.fits(first, limit) || b.held+b.promised <= limit/8):
			b.favoured = first
			b.serve(first)
		default:
			b.ration(true)
			return
		}
	}
	b.ration(b.favoured != nil)
}

// serveModest lets the modest waiters pass that could not when they came. The queue has not moved by that.
func (b *budget) serveModest() {
	for place := b.waiters.Front(); place != nil; {
		waiter := place.Value.(*Session)
		place = place.Next()
		if b.mayPass(waiter) {
			waiter.account.hasPassed = true
			b.release(waiter)
		}
	}
}

func (b *budget) serve(first *Session) {
	b.movedAt = b.ticks
	b.release(first)
}

func (b *budget) release(waiter *Session) {
	b.waiters.Remove(waiter.account.place)
	waiter.account.place = nil
	b.allow(waiter)
	waiter.wake()
}

func (b *budget) ration(on bool) {
	if on == b.rationing {
		return
	}
	b.rationing = on
	if host, ok := b.backend.Host.(wire.Rationer); ok {
		host.RationReads(on)
	}
}

// enforceLimit closes the clients that hold most, while all together are past the limit.
func (b *budget) enforceLimit() {
	limit := b.limit()
	for b.held > limit {
		b.recount()
		if b.held > limit {
			largest := slices.MaxFunc(b.clients.all, func(x, y *Session) int { return x.account.held - y.account.held })
			largest.abort("it held the most when all clients' buffers passed limits.max-client-memory")
		}
	}
}

// recount counts every client afresh, since backlogs shrink unseen.
func (b *budget) recount() {
	for _, s := range b.clients.all {
		b.count(s)
	}
}

// tick looks for clients that keep the waiters waiting. It does nothing while there are none.
func (b *budget) tick() {
	if b.waiters.Len() == 0 {
		return
	}
	b.ticks++
	for _, s := range b.clients.all {
		b.noteProgress(s)
	}
	b.recount()
	b.serveWaiters()
	b.serveModest()
	if b.waiters.Len() > 0 && b.ticks-b.movedAt >= patience {
		b.endStandstill()
	}
}

// endStandstill closes the clients that hold memory and make no progress, the largest first, until the queue moves.
func (b *budget) endStandstill() {
	stalled := slices.DeleteFunc(slices.Clone(b.clients.all), b.isHarmless)
	slices.SortStableFunc(stalled, func(x, y *Session) int { return y.account.taken() - x.account.taken() })
	for _, s := range stalled {
		s.abort("it made no progress while others waited for limits.max-client-memory")
		if b.movedAt == b.ticks {
			return
		}
	}
	if len(stalled) == 0 {
		b.forceFavour()
	}
}

// noteProgress counts a client as active if it has read some replies, or the proxy waits for nothing of it.
func (b *budget) noteProgress(s *Session) {
	a := &s.account
	backlog := s.conn.Backlog()
	switch {
	case s.reader.paused: // it may be unable to read until it has sent the rest
		a.activeAt = b.ticks
	case backlog < a.backlog, backlog == 0 && !s.reader.awaitsRest():
		a.activeAt = b.ticks
	}
	a.backlog = backlog
}

// isHarmless reports whether a client has made progress lately, or holds too little to matter.
func (b *budget) isHarmless(s *Session) bool {
	a := &s.account
	longest := patience
	if a.backlog > 0 {
		longest = readerPatience
	}
	return b.ticks-a.activeAt < longest || a.taken() <= leastAllowance
}

// forceFavour is for a queue that stands still through no client's fault. The first waiter is too
// large to fit beside what the others hold, and waiting longer would not change that.
func (b *budget) forceFavour() {
	awaitsRedis := func(s *Session) bool { return s.queue.RequestBytes() > littleMemory && !s.dedicated.Blocked() }
	if b.favoured == nil && !slices.ContainsFunc(b.clients.all, awaitsRedis) {
		b.favoured = b.waiters.Front().Value.(*Session)
		b.serve(b.favoured)
	}
}
