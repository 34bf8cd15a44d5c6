package local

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
func (c *Commands) describeKey(args [][]byte) []byte {
	key := localcache.NewKey(args[0])
	now := c.Backend.Now
	var conn *upstream.SharedConn
	if nodes := c.Backend.Router.Topology(); nodes != nil {
		conn = nodes.Owner(hashslot.Of(key.Name)).SharedConnFor(&c.Login.Login)
	}
	var entry localcache.Info
	cached := false
	if conn != nil {
		entry, cached = conn.Cache.Inspect(key, now)
	}

	f := new(fields)
	if !cached {
		f.text("cached", "no")
		f.text("reason", c.whyNotCached(conn, key))
		return resp.VerbatimText(*f)
	}
	f.text("cached", "yes")
	addNumber(f, "size", entry.Size)
	addNumber(f, "replies", entry.Replies)
	addNumber(f, "ttl_ms", coherence.TimeToLive(entry.Life, command.Millis, now))
	addNumber(f, "idle_ms", entry.Idle.Milliseconds())
	addNumber(f, "frequency", entry.Frequency)
	return resp.VerbatimText(*f)
}

// whyNotCached gives the likeliest reason. The connection is nil if the user has none for the key.
func (c *Commands) whyNotCached(conn *upstream.SharedConn, key localcache.Key) string {
	cache := &c.Backend.Config.Cache
	rule := cache.For(key.Name)
	timed := rule.Consistency == config.Timed
	reuse := c.Backend.Store.Reuse
	connected := conn != nil
	switch {
	case cache.Mode == config.ModeBypass:
		return "the mode is bypass"
	case rule.Mode == config.ModeBypass:
		return fmt.Sprintf("the rule for %q excludes it", cache.RuleFor(key.Name).Match)
	case len(key.Name) > coherence.MaxKeyName:
		return fmt.Sprintf("its name has over %d bytes", coherence.MaxKeyName)
	case connected && !conn.Node().Ordered() && !timed && cache.OrderFor(key.Name) != config.OrderNone:
		return "the server is not known to be Redis or Valkey; see degraded in NEARSIDE INFO"
	case connected && (conn.Cache.Grants.NoFills || (!conn.Cache.Tracking && !timed)):
		return "Redis refuses tracking; see degraded in NEARSIDE INFO"
	case connected && conn.Node().InCluster() && reuse.WasAbsent(key.Hash):
		return "it was absent when it was last read, and on a Cluster absence is cached only under order: none"
	case reuse.KeepsChanging(key.Hash):
		return "it keeps changing before it is read again"
	case connected && conn.Node().TrackingIsTight():
		return "the budget for Redis's tracking table admits only keys that exist and are read often, " +
			"or it has not been read since it last changed"
	}
	return "not read since it last changed, expired or was evicted, or its reply is too large to keep"
}
