package proxy

import (
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// lookaheadDepth is how many requests of a pipeline have their entries prefetched
// together.
const lookaheadDepth = 16

// lookAhead prefetches the entries of the requests at the start of unread, taking
// each one's first argument for its key. It is only a hint, so a wrong guess costs
// a few nanoseconds. It returns how many requests it has covered.
func (s *session) lookAhead(unread []byte) (covered int) {
	lookups := make([]localcache.Lookup, 0, lookaheadDepth)
	for ; covered < lookaheadDepth; covered++ {
		name, size := resp.PeekFirstArg(unread)
		if size == 0 {
			break
		}
		if l := s.likelyLane(name); l != nil {
			lookups = append(lookups, localcache.Lookup{Part: l.mirror.part, Key: localcache.NewKey(name)})
		}
		unread = unread[size:]
	}
	if len(lookups) > 1 {
		localcache.Prefetch(lookups)
	}
	return covered
}

// likelyLane returns the lane that a key would take, if the client has joined it.
func (s *session) likelyLane(name []byte) *lane {
	if len(s.lanes) == 1 {
		return s.lanes[0]
	}
	node := s.topology.Owner(hashslot.Of(name))
	for _, l := range s.lanes {
		if l.node == node {
			return l
		}
	}
	return nil
}
