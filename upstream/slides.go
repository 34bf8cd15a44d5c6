package upstream

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream/capability"
)

// This file says whether Redis would accept a slide, which is a command that ttl-slack may spare
// (coherence/slack.go). Two things have to be known:
//
//   - The user may run the command, and the server takes writes. Redis has accepted one within
//     acceptanceLife. While slides are being spared, one is put to it each second inside a MULTI that
//     is discarded. There Redis checks all of that, and changes nothing.
//   - The user may write the key. Its rules say so of every key that it may read, or else Redis has
//     accepted the command for that very key within max-age.

const (
	// acceptanceLife is the time within which a change of the ACL has to apply (promise 7).
	acceptanceLife = 2 * time.Second
	// maxSlidKeys bounds the keys of one user whose latest slide is remembered.
	maxSlidKeys = 16 << 10
)

// slideHistory is what has become of one user's slides, since the user's rules last changed.
type slideHistory struct {
	since    time.Duration // the reply to a slide that was sent earlier says nothing of the present rules
	commands map[*command.Spec]*acceptance
	keys     map[slidKey]slideTimes
	clock    coherence.ServerClock
}

// acceptance is Redis's latest acceptance of one command.
type acceptance struct {
	renewal
	sent      time.Duration // when the command that it accepted was; 0 after a refusal
	request   []byte        // with which Redis is asked again
	usesClock bool          // one has had an absolute TTL, so the clock is read again too
}

// slidKey is a command on one key.
type slidKey struct {
	spec *command.Spec
	db   int
	hash uint64
}

// slideTimes is when the latest such command was sent, and the latest that Redis has accepted.
type slideTimes struct {
	sent     time.Duration // 0 if Redis has found the key absent
	accepted time.Duration
	// waitedInVain is when one last waited to be spared, and was then sent after all.
	waitedInVain time.Duration
}

func (h *slideHistory) setTimes(key slidKey, times slideTimes) {
	_, known := h.keys[key]
	if h.keys == nil || (!known && len(h.keys) == maxSlidKeys) {
		h.keys = map[slidKey]slideTimes{} // which costs each key one slide that is sent
	}
	h.keys[key] = times
}

// NoteSlide notes that a client has sent such a command, which keeps Redis's acceptance of it fresh.
func (c *SharedConn) NoteSlide(spec *command.Spec, now time.Duration) {
	accepted := c.user.slides.commands[spec]
	if accepted == nil {
		return
	}
	accepted.usage.note(now)
	if !accepted.hasLapsed(now) {
		c.user.renewAcceptance(accepted, now)
	}
}

func (a *acceptance) hasLapsed(now time.Duration) bool {
	return a.sent == 0 || now-a.sent >= acceptanceLife
}

// AcceptsSlide reports whether Redis is known to accept a command on a key that the user may read.
func (c *SharedConn) AcceptsSlide(spec *command.Spec, key localcache.Key, now time.Duration) bool {
	user := c.user
	accepted := user.slides.commands[spec]
	if accepted == nil {
		return false
	}
	// safeguard: slack-accepted
	if accepted.hasLapsed(now) {
		return false
	}
	// safeguard: slack-writable
	if user.writesWhatItReads {
		return true
	}
	forKey := user.slides.keys[slidKey{spec, c.db, key.Hash}].accepted
	return forKey != 0 && now-forKey < c.node.env.Config.Cache.For(key.Name).MaxAge
}

// SlidWithin reports whether the command was last sent for a key less than a time ago.
func (c *SharedConn) SlidWithin(spec *command.Spec, key localcache.Key, within, now time.Duration) bool {
	sent := c.user.slides.keys[slidKey{spec, c.db, key.Hash}].sent
	return sent != 0 && now-sent < within
}

// NoteSlideSent records that a slide has been sent on the connection, perhaps after it has waited to be spared.
func (c *SharedConn) NoteSlideSent(spec *command.Spec, key localcache.Key, hasWaited bool, now time.Duration) {
	history := &c.user.slides
	id := slidKey{spec, c.db, key.Hash}
	times := history.keys[id]
	times.sent = now
	if hasWaited {
		times.waitedInVain = now
	}
	history.setTimes(id, times)
}

// WaitedInVainWithin reports whether such a slide of a key has waited and been sent, less than a time ago.
func (c *SharedConn) WaitedInVainWithin(spec *command.Spec, key localcache.Key, within, now time.Duration) bool {
	waited := c.user.slides.keys[slidKey{spec, c.db, key.Hash}].waitedInVain
	return waited != 0 && now-waited < within
}

// NoteSlideReply takes Redis's reply to a slide, while that is being applied.
func (c *SharedConn) NoteSlideReply(spec *command.Spec, slide resp.Request, reply resp.Reply) {
	history := &c.user.slides
	id := slidKey{spec, c.db, localcache.NewKey(slide.Args[1]).Hash}
	sent := c.Cache.Renewed() // of the slide's batch, or of an earlier one
	if reply.IsError() || sent <= history.since {
		delete(history.keys, id)
		history.withdraw(spec)
		return
	}
	times := history.keys[id]
	times.accepted = sent
	if reply.IsNull() || string(reply) == ":0\r\n" {
		times.sent = 0
	}
	history.setTimes(id, times)

	accepted := history.acceptanceOf(spec)
	ttl, _ := spec.NewTTL(slide.Args)
	accepted.sent = max(accepted.sent, sent)
	accepted.request = bytes.Clone(slide.Raw)
	accepted.usesClock = accepted.usesClock || ttl.Absolute
	accepted.usage.noteFirst(sent)
	c.user.renewAcceptance(accepted, c.node.env.Host.Now())
}

func (h *slideHistory) acceptanceOf(spec *command.Spec) *acceptance {
	if h.commands == nil {
		h.commands = map[*command.Spec]*acceptance{}
	}
	if h.commands[spec] == nil {
		h.commands[spec] = new(acceptance)
	}
	return h.commands[spec]
}

func (h *slideHistory) withdraw(spec *command.Spec) {
	if accepted := h.commands[spec]; accepted != nil {
		accepted.sent = 0
	}
}

// NoteReadOnly has every user's next slide sent, after a client's write has been refused with READONLY.
func (n *Node) NoteReadOnly() {
	for _, user := range n.users.all {
		for spec := range user.slides.commands {
			user.slides.withdraw(spec)
		}
	}
}

// renewAcceptance keeps an acceptance from running out. Without MULTI only a client's own slide renews it.
func (u *UserPool) renewAcceptance(accepted *acceptance, now time.Duration) {
	const period = acceptanceLife / 2
	if accepted.running || u.can.Transactions != capability.Able || !accepted.isWanted(now) {
		return
	}
	u.renew(&accepted.renewal, max(accepted.sent+period-now, 0), period, func(done func(bool)) {
		sent := u.node.env.Host.Now()
		u.TryQueued(Login{Credentials: u.credentials}, accepted.request, func(reply resp.Reply, _ error) {
			queued := string(reply) == "+QUEUED\r\n"
			if !queued {
				accepted.sent = 0
			} else if accepted.sent != 0 { // or else a client's has been refused meanwhile
				accepted.sent = max(accepted.sent, sent)
			}
			if queued && accepted.usesClock {
				u.readClock()
			}
			done(queued)
		})
	})
}

// readsImplyWrites reports whether a reply to ACL GETUSER lets the user write every key that it may read.
func readsImplyWrites(acl resp.Reply) bool {
	if acl.Field("selectors").Len() > 0 {
		return false // it may have a command for some keys only
	}
	for rule := range bytes.FieldsSeq(acl.Field("commands").Text()) {
		name, _, hasArgument := bytes.Cut(rule[1:], []byte("|"))
		if hasArgument && command.Lookup([][]byte{name}).Flags&command.ChangesOnlyTTL != 0 {
			return false // as +expire|sess:2, which allows the command for one key
		}
	}
	for pattern := range bytes.FieldsSeq(acl.Field("keys").Text()) { // Redis 6.2 gives a list, and has no %R~
		if pattern[0] == '%' && !bytes.HasPrefix(pattern, []byte("%W~")) {
			return false
		}
	}
	return true
}
