package coherence

import (
	"bytes"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
)

// Effects is what commands change without an invalidation that can be relied on.
type Effects struct {
	Flags   command.Flags // those of command.Unannounced
	keys    [][]byte
	unnamed bool // any key at all
}

// maxEffectKeys is how many keys are remembered before it becomes all of them.
const maxEffectKeys = 1024

// EffectsOf returns a command's effects. With byName, every write counts.
func EffectsOf(spec *command.Spec, args [][]byte, byName bool) (e Effects) {
	byName = byName && spec.ChangesData()
	if (spec.Flags&command.Unannounced == 0 && !byName) || !spec.Fits(len(args)) {
		return e
	}
	switch e.Flags = spec.Effects(args); {
	case byName && spec.WritesUnnamedKeys(args):
		e.unnamed = true
	case byName:
		e.keys = spec.AppendKeys(nil, args)
	// safeguard: silent-key
	case e.Flags&command.SilentKey != 0:
		e.keys = [][]byte{args[1]}
	}
	for i, key := range e.keys {
		e.keys[i] = bytes.Clone(key)
	}
	return e
}

// Any reports whether there are effects.
func (e *Effects) Any() bool { return e.Flags != 0 || e.unnamed || len(e.keys) > 0 }

// Add joins another command's effects to these.
func (e *Effects) Add(other Effects) {
	e.Flags, e.keys, e.unnamed = e.Flags|other.Flags, append(e.keys, other.keys...), e.unnamed || other.unnamed
	if len(e.keys) > maxEffectKeys {
		e.keys, e.unnamed = nil, true
	}
}

// NeverBegan reports whether a reply shows that Redis did nothing. After any other
// error a part of the command may have been carried out. It does not hold for a
// script, which can return any error.
func NeverBegan(reply resp.Reply) bool {
	return reply.HasCode("NOAUTH") || reply.HasCode("NOPERM") || reply.HasCode("EXECABORT")
}

// Apply drops what the effects touch from a node's mirrors, and voids the fills in
// flight that may have seen it unchanged.
func (l *NodeState) Apply(e *Effects, mirrors []*Partition, now time.Duration) {
	for _, m := range mirrors {
		switch {
		case e.Flags&command.ChangesACL != 0:
			// safeguard: own-acl
			m.Clear(status.CauseACL)
		case e.Flags&command.SwapsDB != 0:
			// safeguard: own-swap
			m.Clear(status.CauseSwapDB)
		case e.unnamed:
			// safeguard: timed-script
			m.Clear(status.CauseUpstream)
		}
	}
	for _, name := range e.keys {
		key := localcache.NewKey(name)
		// safeguard: timed-overlap
		l.changed.set(key.Hash, now)
		for _, m := range mirrors {
			// safeguard: timed-write
			m.drop(key, now)
		}
	}
}

// NoteAttempt records writes that may never be answered, for stale-if-error.
func (l *NodeState) NoteAttempt(e *Effects, now time.Duration) {
	if e.unnamed || e.Flags&(command.ChangesACL|command.SwapsDB) != 0 {
		// safeguard: stale-attempted-all
		l.attempted.all = now
	}
	for _, name := range e.keys {
		l.attempted.set(localcache.NewKey(name).Hash, now)
	}
}
