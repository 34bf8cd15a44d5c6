package session

import (
	"fmt"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// describeKey answers NEARSIDE KEY, for the client's own user and database.
func (s *Session) describeKey(args [][]byte) []byte {
	f, key := new(fields), localcache.NewKey(args[0])
	var line *upstream.SharedConn
	var info localcache.Info
	cached := false
	if t := s.hub.router.Topology(); t != nil {
		if line = t.Owner(hashslot.Of(key.Name)).SharedConnFor(&s.who.login); line != nil {
			info, cached = line.Cache.Inspect(key, s.now)
		}
	}
	if !cached {
		f.text("cached", "no")
		f.text("reason", s.whyNotCached(line, key))
		return resp.VerbatimText(*f)
	}
	f.text("cached", "yes")
	addNumber(f, "size", info.Size)
	addNumber(f, "replies", info.Replies)
	addNumber(f, "ttl_ms", coherence.TimeToLive(info.Life, command.Millis, s.now))
	addNumber(f, "idle_ms", info.Idle.Milliseconds())
	addNumber(f, "frequency", info.Frequency)
	return resp.VerbatimText(*f)
}

func (s *Session) whyNotCached(line *upstream.SharedConn, key localcache.Key) string {
	cache := &s.hub.Config().Cache
	switch t := cache.For(key.Name); {
	case cache.Mode == config.ModeBypass:
		return "the mode is bypass"
	case t.Mode == config.ModeBypass:
		return fmt.Sprintf("the rule for %q excludes it", cache.RuleFor(key.Name).Match)
	case len(key.Name) > coherence.MaxKeyName:
		return fmt.Sprintf("its name has over %d bytes", coherence.MaxKeyName)
	case line != nil && !line.Node().Ordered() && t.Consistency != config.Timed && cache.OrderFor(key.Name) != config.OrderNone:
		return "the server is not known to be Redis or Valkey; see degraded in NEARSIDE INFO"
	case line != nil && (line.Cache.Grants.NoFills || (!line.Cache.Tracking && t.Consistency != config.Timed)):
		return "Redis refuses tracking; see degraded in NEARSIDE INFO"
	case line != nil && line.Node().InCluster() && s.hub.env.Store.Reuse.WasAbsent(key.Hash):
		return "it was absent when it was last read, and on a Cluster absence is cached only under order: none"
	case s.hub.env.Store.Reuse.KeepsChanging(key.Hash):
		return "it keeps changing before it is read again"
	case line != nil && line.Node().TrackingIsTight():
		return "the budget for Redis's tracking table admits only keys that exist and are read often, or it has not been read since it last changed"
	}
	return "not read since it last changed, expired or was evicted, or its reply is too large to keep"
}
