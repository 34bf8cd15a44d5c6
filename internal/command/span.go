package command

import "github.com/nearside/nearside/internal/resp"

// plainFlags are the flags that are known not to keep a write from being plain.
const plainFlags = ChangesOnlyTTL | Blind | Overwrites

// IsPlainWrite reports whether this call needs nothing of the proxy but to be passed on: it may go on a
// shared connection, is quick, has a small reply, and changes only keys that it names and Redis announces.
func (s *Spec) IsPlainWrite(args [][]byte) bool {
	switch {
	case s.Route != Write || s.Role != Plain || s.changes != itsKeys:
		return false
	case s.Flags&^plainFlags != 0 || s.shape != resp.ByType:
		return false
	}
	return s.SmallReply(args) // which has looked at its options too
}
