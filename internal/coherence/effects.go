package coherence

import (
	"bytes"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// Usually a write needs no care, since its invalidation comes from Redis ahead of the end of its
// batch. In two cases the proxy has to work out from a command's arguments what it may change, and
// drop that itself. What it works out is called the command's *effects*:
//
//   - The command is *unannounced*, which means that Redis sends no invalidation for it: SWAPDB, a
//     change of the ACL, or one of the few writes that can change their key although they fail.
//   - No invalidation can be relied on: under consistency: timed, on an unknown server, or for a write
//     that may be lost while stale-if-error is in use. Then every write has effects.

// Effects is what one or more commands may change. The zero value is no effects.
type Effects struct {
	Flags  command.Flags // only those of command.Unannounced
	keys   [][]byte      // copies of the names
	anyKey bool          // keys that are not listed may change too
}

// maxEffectKeys is how many keys Add keeps, before it takes the effects to cover every key.
const maxEffectKeys = 1024

// The values of EffectsOf's allWrites.
const (
	AllWrites       = true  // every write has effects on the keys that it changes
	UnannouncedOnly = false // only a command that sends no invalidation has effects
)

// EffectsOf returns the effects of one command.
func EffectsOf(spec *command.Spec, args [][]byte, allWrites bool) Effects {
	countsAsWrite := allWrites && spec.ChangesData()
	if spec.Flags&command.Unannounced == 0 && !countsAsWrite {
		return Effects{}
	}
	if !spec.Fits(len(args)) {
		return Effects{} // Redis will refuse it
	}
	effects := Effects{Flags: spec.Effects(args)}
	switch {
	case countsAsWrite && spec.WritesUnnamedKeys(args):
		effects.anyKey = true
	case countsAsWrite:
		effects.keys = spec.AppendKeys(nil, args)
	// safeguard: silent-key
	case effects.Flags&command.UnannouncedKey != 0:
		effects.keys = [][]byte{args[1]}
	}
	for i, key := range effects.keys {
		effects.keys[i] = bytes.Clone(key)
	}
	return effects
}

// Any reports whether there are any effects.
func (e *Effects) Any() bool { return e.Flags != 0 || e.anyKey || len(e.keys) > 0 }

// IsUnannouncedWrite reports whether the effects are those of an unannounced write: one that may change data
// with no invalidation from Redis.
func (e *Effects) IsUnannouncedWrite() bool {
	return e.Flags&(command.SwapsDB|command.UnannouncedKey) != 0
}

// Add joins another command's effects to these.
func (e *Effects) Add(other Effects) {
	e.Flags |= other.Flags
	e.keys = append(e.keys, other.keys...)
	e.anyKey = e.anyKey || other.anyKey
	if len(e.keys) > maxEffectKeys {
		e.keys = nil
		e.anyKey = true
	}
}

// NeverBegan reports whether a reply shows that Redis did nothing, so that the command's effects
// need not be applied. After any other error, a part of the command may have been carried out.
// It must not be asked of a script, which can return any error.
func NeverBegan(reply resp.Reply) bool {
	return reply.HasCode("NOAUTH") || reply.HasCode("NOPERM") || reply.HasCode("EXECABORT")
}
