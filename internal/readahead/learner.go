package readahead

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/fifo"
	"github.com/nearside/nearside/internal/keypattern"
	"github.com/nearside/nearside/localcache"
)

const (
	maxPatterns = 1024
	maxScores   = 8192
	maxForms    = 4 // of one pattern
	maxDue      = 1024

	// rereadHits is how many hits make up for the two commands of a fill.
	rereadHits = 2
	// rereadCredit is how many true guesses the score for such entries starts with. They have paid for
	// their refills already, and so need no other proof.
	rereadCredit = 12

	// A reply of over largeReply bytes stands for all those of its pattern for largeLife.
	largeReply = 4 << 10
	largeLife  = time.Minute
)

// Cache is what the learner asks of the cache.
type Cache interface {
	// Lacks reports whether the cache has no reply to a read, and might store one.
	Lacks(Read) bool
}

// Learner makes the guesses, and keeps their scores. The caller tells it of each event and each read,
// and then sends what Next returns.
type Learner struct {
	cache Cache

	patterns  recent[*pattern]
	scores    recent[*score]
	relations relations
	history   history
	guesses   guesses

	due     fifo.Queue[Due]
	budget  budget
	waste   wasteBudget
	clients uint64 // how many have been given a number
	name    []byte // scratch
}

// pattern is what is known of the keys of one pattern in one space.
type pattern struct {
	hash    uint64
	forms   [][]byte   // in which its keys are read; the latest to miss is first
	related []relation // the reads that may follow a miss

	largest   int // see largeReply
	largestAt time.Duration
}

// New returns a learner for a cache of so many bytes, where zero is no limit. It takes a few
// hundredths as much memory, and 20 MB at most for keys of an ordinary length.
func New(cache Cache, maxMemory int64) *Learner {
	capacity := capacityFor(maxMemory)
	return &Learner{
		cache:     cache,
		patterns:  recent[*pattern]{limit: maxPatterns},
		scores:    recent[*score]{limit: maxScores},
		relations: newRelations(),
		history:   newHistory(capacity),
		guesses:   guesses{limit: capacity},
	}
}

// capacityFor returns how many reads are remembered beside a cache of so many bytes.
func capacityFor(maxMemory int64) int {
	const (
		fewest        = 1 << 10
		most          = 1 << 15
		bytesForOneOf = 8 << 10
	)
	if maxMemory == 0 {
		return most
	}
	return int(min(max(maxMemory/bytesForOneOf, fewest), most))
}

// Events.

// Written takes a client's write of a key, as it is sent. The entry is from before the write.
func (l *Learner) Written(client *Client, key Key, write *command.Spec, entry Entry, now time.Duration) {
	l.budget.earn()
	l.waste.earn(1)
	if write.Flags&command.ChangesOnlyTTL != 0 {
		entry.Hits++ // whoever keeps a key alive means to read it again
	}
	wasUnused := l.spoilAll(key)
	event := keyEvent{kind: Write, write: write, at: l.momentOf(client, now)}
	l.guessOwnReads(event, key, entry, wasUnused)
}

// Invalidated takes an invalidation, with the entry that it has dropped.
func (l *Learner) Invalidated(key Key, entry Entry, now time.Duration) {
	wasExpected := false
	for g := l.guesses.first(key); g != nil; g = g.nextOfKey {
		wasExpected = wasExpected || g.awaitsChange
		g.awaitsChange = false
	}
	if wasExpected || !entry.Tracked {
		return
	}
	wasUnused := l.spoilAll(key)
	l.guessOwnReads(keyEvent{kind: Invalidation, at: moment{time: now}}, key, entry, wasUnused)
}

// Ageing takes a hit on an entry that will soon pass max-age.
func (l *Learner) Ageing(key Key, entry Entry, now time.Duration) {
	const wasUnused = false // it has just hit
	l.guessOwnReads(keyEvent{kind: MaxAge, at: moment{time: now}}, key, entry, wasUnused)
}

// Missed takes a client's read that the cache lacks, as it is sent.
func (l *Learner) Missed(client *Client, read Read, now time.Duration) {
	if !read.fits() {
		return
	}
	l.budget.earn()
	l.waste.earn(commandsOfFill)
	missed := l.momentOf(client, now)
	l.settleMiss(read, missed)

	parsed := keypattern.Parse(read.Name)
	p := l.learnPattern(read.Space, parsed.Pattern)
	p.noteForm(read.Form)
	l.learnRelations(read, &parsed, p, missed)
	l.guessRelated(read.Key, &parsed, p, missed)
	earlier := l.history.add(client, read, now)
	l.guessRepeated(earlier, p, missed)
}

// GuessHot returns a guess for a read that was hot before the cache was lost, or nil if the budget has
// no room. It needs no proof, since that read's hits have paid for it. It is the caller's to send, as from Next.
func (l *Learner) GuessHot(read Read, now time.Duration) *Guess {
	if !l.budget.take(now) {
		return nil
	}
	if stale := l.guesses.find(read); stale != nil {
		l.guesses.close(stale)
	}
	g := &Guess{Read: read, Event: CacheLoss, state: watched, score: new(score), made: moment{time: now}}
	l.guesses.open(g)
	return g
}

// keyEvent is an event that may be followed by reads of its own key.
type keyEvent struct {
	kind  Event
	write *command.Spec // nil unless it is a Write
	at    moment
}

// standing is how much a key has been read since it last changed. Each has scores of its own, so a
// pattern's few hot keys are told from its many cold ones.
type standing uint64

const (
	unread standing = iota
	seldomRead
	reread
)

// standingOf returns an entry's standing. wasUnused says that it was read ahead, and no client has wanted it.
func standingOf(entry Entry, wasUnused bool) standing {
	switch {
	case entry.Hits >= rereadHits:
		return reread
	case !entry.Tracked, wasUnused && entry.Hits == 0:
		return unread
	}
	return seldomRead
}

// guessOwnReads guesses that a key will be read as others of its pattern are.
func (l *Learner) guessOwnReads(event keyEvent, key Key, entry Entry, wasUnused bool) {
	now := event.at.time
	if len(key.Name) > maxName {
		return
	}
	hash := keypattern.Parse(key.Name).Pattern
	p := l.findPattern(key.Space, hash)
	if entry.Form != nil {
		p = l.learnPattern(key.Space, hash)
		p.noteForm(entry.Form)
	}
	if p == nil {
		return // no key like it is read
	}

	standing := standingOf(entry, wasUnused)
	kind := combine(p.hash, uint64(event.kind))
	if event.write != nil {
		kind = combine(kind, hashOf([]byte(event.write.Name)))
	}
	// Otherwise the key may be one that is only ever added to, and has grown to any size.
	isSizeKnown := entry.Tracked || event.write.Replaces
	for _, form := range p.forms {
		if !isSizeKnown && !l.history.has(Read{Key: key, Form: form}) {
			continue
		}
		s := l.scoreAt(standing, combine(kind, hashOf(form)), form, entry, now)
		worthGuess := s.noteEvent(now)
		if !worthGuess {
			continue
		}
		l.guess(Guess{
			Read:         Read{Key: key, Form: form},
			Event:        event.kind,
			state:        l.stateOfGuess(s),
			score:        s,
			made:         event.at,
			awaitsChange: event.kind == Write && entry.Tracked,
		}, entry.Info)
	}
}

// scoreAt returns the score for one pattern, event and form, which together have the hash. Each standing has
// its own.
func (l *Learner) scoreAt(standing standing, hash uint64, form []byte, entry Entry, now time.Duration) *score {
	if standing != reread {
		return l.scoreOf(combine(hash, uint64(standing)), 0, now)
	}
	credit := 0
	colder := l.scores.get(combine(hash, uint64(seldomRead)))
	if bytes.Equal(form, entry.Form) || (colder != nil && colder.isProven()) {
		credit = rereadCredit
	}
	// There is one for each form that is cached, so that the credit of a string does not serve a hash.
	return l.scoreOf(combine(hash, hashOf(entry.Form)), credit, now)
}

// guess makes a guess like the draft, unless one for the same read is open that is as good.
func (l *Learner) guess(draft Guess, replaces localcache.Info) {
	if l.due.Len() >= maxDue {
		draft.state = watched
	}
	if rival := l.guesses.find(draft.Read); rival != nil {
		yields := l.settleRival(rival, &draft)
		if !yields {
			return
		}
	}

	g := new(draft)
	g.Read = draft.clone()
	isOpen := l.guesses.open(g)
	if isOpen {
		g.score.guesses++
	}
	if g.state == due {
		l.due.Push(Due{Guess: g, Replaces: replaces})
	}
}

// settleRival decides between an open guess and a draft for the same read. It returns whether it has closed the rival.
func (l *Learner) settleRival(rival, draft *Guess) (yields bool) {
	// Only guesses that follow a miss come true on the same conditions, so that one can stand for another.
	areAlike := rival.Event.isMiss() && draft.Event.isMiss()
	switch {
	case rival.state == due || rival.state == fetching:
		return false // the read is on its way
	case rival.state == fetched: // and its entry has gone unread
	case rival.Event.isMiss() && !draft.made.isSoonAfter(rival.made): // it can no longer come true
	case draft.state == watched:
		if areAlike {
			rival.countFor(draft.score)
		}
		return false
	case areAlike: // if the draft comes true, the rival was right too
		isDrafts := func(s *score) bool { return s == draft.score }
		draft.otherScores = slices.DeleteFunc(append(rival.otherScores, rival.score), isDrafts)
	default:
		rival.score.forgetGuess() // nothing will show whether it was right
	}
	l.spoil(rival)
	return true
}

// stateOfGuess returns the state in which a score's next guess starts.
func (l *Learner) stateOfGuess(s *score) guessState {
	if s.isProven() && (s.isPrecise() || l.waste.hasRoom()) {
		return due
	}
	return watched
}

// spoil closes a guess whose reply, if it was fetched, can no longer be used.
func (l *Learner) spoil(g *Guess) {
	if g.wasSent() {
		g.score.spoiled++
		l.waste.spend()
	}
	l.guesses.close(g)
}

// spoilAll closes the guesses for a key that changes, and reports whether any had been sent.
func (l *Learner) spoilAll(key Key) (anySent bool) {
	for g := l.guesses.first(key); g != nil; g = l.guesses.first(key) {
		anySent = anySent || g.wasSent()
		l.spoil(g)
	}
	return anySent
}

// Outcomes.

// Awaits reports whether Hit has to be told of a hit on the read. It changes nothing.
func (l *Learner) Awaits(read Read) bool {
	g := l.guesses.find(read)
	return g != nil && g.state == fetched
}

// MayAwait is a quick test that is true for the hash of any key for which Awaits is.
func (l *Learner) MayAwait(hash uint64) bool { return l.guesses.mayBeFetched(hash) }

// Hit takes a client's read that the cache has, and reports whether it would have missed but for a guess.
func (l *Learner) Hit(client *Client, read Read, now time.Duration) (used bool) {
	g := l.guesses.find(read)
	if g == nil || g.state != fetched {
		return false
	}
	if g.awaitsChange {
		l.spoil(g) // the write changed nothing, so the old entry would have done
		return false
	}
	l.guesses.close(g)
	g.noteFollowed()
	g.score.used++
	l.waste.earn(commandsOfFill) // for the miss that it has taken the place of
	if !g.Event.IsRefill() {
		l.history.add(client, read, now) // or the next time, nothing would say that it follows
	}
	return true
}

// settleMiss closes the guess for a read that has missed, if there is one.
func (l *Learner) settleMiss(read Read, missed moment) {
	g := l.guesses.find(read)
	if g == nil {
		return
	}
	if wouldHaveSaved(g, missed) {
		g.noteFollowed()
	}
	l.spoil(g)
}

// wouldHaveSaved reports whether fetching a guess would have spared its read a trip.
func wouldHaveSaved(g *Guess, missed moment) bool {
	switch {
	case g.wasSent():
		return false // it was, and did not
	case g.awaitsChange || g.made.trip == missed.trip:
		return false // the read has not waited for the event's reply
	case g.Event.isMiss() && !missed.isSoonAfter(g.made):
		return false
	case g.Event == RepeatedMiss:
		return g.made.client == missed.client // as it was the last time
	}
	return true
}

// Fetching.

// HasDue reports whether Next has a guess to return.
func (l *Learner) HasDue() bool { return l.due.Len() > 0 }

// Next takes the next guess that was due, and reports whether it is still to be fetched, and the budget has
// room. If the caller does send it, it must call Sent and then Answered.
func (l *Learner) Next(now time.Duration) (next Due, fetch bool) {
	next = l.due.Pop()
	if next.state != due {
		return Due{}, false // a later command of the same pipeline has read or written its key
	}
	next.state = watched
	next.Size = max(next.Replaces.Size, l.largestLike(next.Key, now))
	return next, l.budget.take(now)
}

// Withdraw closes the guess for a read, if one is due. It then counts as wrong.
func (l *Learner) Withdraw(read Read) {
	if g := l.guesses.find(read); g != nil && g.state == due {
		l.guesses.close(g)
	}
}

// Sent notes that a guess is being fetched.
func (l *Learner) Sent(g *Guess) {
	g.state = fetching
	g.score.sentSinceFollowed++
}

// Answer is how the fill of a guess has ended.
type Answer uint8

// The answers.
const (
	Value   Answer = iota // Redis gave a reply
	Refusal               // the user may not read the key
	Lost                  // Redis gave another error, or the connection closed
)

// Answered notes how the fill of a guess has ended.
func (l *Learner) Answered(g *Guess, answer Answer) {
	if answer == Refusal {
		// Each refusal by the ACL is an entry in its log, so one has to outweigh many uses.
		g.score.spoiled += 2 * (g.score.used + spoiledAllowance)
	}
	switch {
	case g.queue == nil: // it has been closed meanwhile, or was never open
	case answer == Value:
		l.guesses.markFetched(g)
	default:
		l.spoil(g)
	}
}

// NoteReply takes the size of the reply to any read of a key, in bytes.
func (l *Learner) NoteReply(key Key, size int, now time.Duration) {
	if size <= largeReply || len(key.Name) > maxName {
		return
	}
	p := l.findPattern(key.Space, keypattern.Parse(key.Name).Pattern)
	if p != nil && size >= p.recentLargest(now) {
		p.largest = size
		p.largestAt = now
	}
}

// Tick forgets old guesses, so that hits need not look for them.
func (l *Learner) Tick(now time.Duration) { l.guesses.expire(now) }

// What is kept by pattern.

func (l *Learner) findPattern(space Space, hash uint64) *pattern {
	return l.patterns.renew(combine(uint64(space), hash))
}

func (l *Learner) learnPattern(space Space, hash uint64) *pattern {
	p := l.findPattern(space, hash)
	if p == nil {
		p = &pattern{hash: combine(uint64(space), hash)}
		l.patterns.put(p.hash, p)
	}
	return p
}

func (l *Learner) largestLike(key Key, now time.Duration) int {
	p := l.findPattern(key.Space, keypattern.Parse(key.Name).Pattern)
	if p == nil {
		return 0
	}
	return p.recentLargest(now)
}

func (p *pattern) recentLargest(now time.Duration) int {
	if now-p.largestAt > largeLife {
		return 0
	}
	return p.largest
}

// noteForm moves a form to the front of the pattern's, in place of the last if it is new and they are too many.
func (p *pattern) noteForm(form []byte) {
	i := slices.IndexFunc(p.forms, func(known []byte) bool { return bytes.Equal(known, form) })
	if i < 0 {
		if len(p.forms) < maxForms {
			p.forms = append(p.forms, nil)
		}
		i = len(p.forms) - 1
		p.forms[i] = append(p.forms[i][:0], form...)
	}
	latest := p.forms[i]
	copy(p.forms[1:], p.forms[:i])
	p.forms[0] = latest
}

// scoreOf returns the score with a hash. A new one starts with so many true guesses.
func (l *Learner) scoreOf(hash uint64, credit int, now time.Duration) *score {
	s := l.scores.renew(hash)
	if s == nil {
		s = &score{guesses: credit, followed: credit, faded: now}
		l.scores.put(hash, s)
	}
	return s
}

// momentOf returns the moment of a client's command, and gives the client a number if it has none.
func (l *Learner) momentOf(client *Client, now time.Duration) moment {
	if client.number == 0 {
		l.clients++
		client.number = l.clients
	}
	return moment{trip: trip{client: client.number, number: client.RoundTrip}, misses: l.history.newest, time: now}
}
