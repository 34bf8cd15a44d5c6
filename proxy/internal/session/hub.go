// Package session is each client's state machine: bytes and events in, bytes and
// requests out. It never blocks, and touches no socket.
//
// A Session parses requests into its queue, routes each in turn (route.go), and sends
// the replies out in order. Whatever stops it is one of the waits in wait.go. It
// guarantees that a hit is decided at its place in its line's wire order, that no write
// is sent twice, and that a client whose write or state was lost is disconnected.
package session

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/proxy/internal/cluster"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

const (
	tickEvery = 100 * time.Millisecond
	// observeEvery is how often the advisor is told the counters.
	observeEvery = 5 * time.Second
)

// Frontend is one proxy: its sessions, and what they share. Unless they say otherwise, its
// methods are called as the Host's callbacks are.
type Frontend struct {
	// OnConfig, if set, is told of each configuration that comes into force.
	OnConfig func(*config.Config)

	env               upstream.Env
	router            *topology.Router
	advisor           *advice.Advisor
	counts            status.Snapshot // its counters, less what the sessions hold
	started, observed time.Duration
	timer             wire.Timer

	outage   outage
	order    ordering
	roster   roster
	sizes    sizes
	refills  refills
	keySpecs keySpecs
	scans    cluster.SavedPositions
	spare    spares
	tap      advice.Tap
	out      []byte // scratch for a session's replies

	stale    bool // some key has stale-if-error
	guarded  bool // Redis wanted a password when last asked
	draining bool
	moving   bool // to another Redis, once the clients are quiet
}

// NewFrontend returns a proxy that has started looking for Redis.
func NewFrontend(host wire.Host, cfg config.Config, log *zap.Logger) *Frontend {
	h := &Frontend{advisor: advice.New(cfg.Cache), started: host.Now(), stale: cfg.Cache.AnyStale(), guarded: cfg.Upstream.Password != ""}
	store := &coherence.Store{
		Cache: localcache.New(cacheConfig(&cfg.Cache)), Counts: &h.counts, Observer: h.advisor, Reuse: coherence.NewReuse(cfg.Cache.MaxMemory),
	}
	h.env = upstream.Env{Host: host, Config: &cfg, Log: log, Store: store, OnRefused: h.closeProvisional, OnRefillable: h.refills.refresh}
	h.env.OnReach = func() { host.After(0, h.followOutage) }
	h.env.OnLoading = h.reconnectClients
	h.order.configure(&cfg.Cache)
	h.roster.hub, h.refills.hub, h.tap = h, h, h.advisor.NewTap()
	h.router, h.timer = topology.NewRouter(&h.env), host.After(tickEvery, h.tick)
	return h
}

func cacheConfig(c *config.Cache) localcache.Config {
	return localcache.Config{MaxMemory: c.MaxMemory, Policy: c.Policy}
}

// Router returns the way to the servers, for whatever finds them.
func (h *Frontend) Router() *topology.Router { return h.router }

// Cache returns the cache, whose Maintain is left to the driver. Both are safe from any goroutine.
func (h *Frontend) Cache() *localcache.Cache { return h.env.Store.Cache }

// Advisor returns the advisor. Both are safe from any goroutine.
func (h *Frontend) Advisor() *advice.Advisor { return h.advisor }

// Config returns the configuration in force.
func (h *Frontend) Config() *config.Config { return h.env.Config }

// Configure puts a configuration in force, and keeps every client.
func (h *Frontend) Configure(next config.Config) {
	old := h.env.Config
	was, is := &old.Cache, &next.Cache
	h.env.Config, h.stale = &next, is.AnyStale()
	h.order.configure(is)
	h.Cache().Configure(cacheConfig(is))
	h.advisor.Observe(h.Status())
	h.advisor.Configure(*is)
	if voidsEntries(was, is) {
		h.clear(status.CauseConfig)
	}
	for _, n := range h.router.Nodes() {
		n.Configure(old)
	}
	for _, s := range h.roster.all {
		s.reader.reconfigure(is)
		s.who.relend()
	}
	if h.OnConfig != nil {
		h.OnConfig(h.env.Config)
	}
}

// voidsEntries reports whether the new settings may not have allowed what the old have cached.
func voidsEntries(was, is *config.Cache) bool {
	switch {
	case is.Mode == config.ModeBypass && was.Mode != config.ModeBypass:
		return true
	case is.MaxAge < was.MaxAge || !slices.Equal(is.Rules, was.Rules):
		return true
	case was.Order == config.OrderNone && is.Order != config.OrderNone:
		return true
	case is.AnyTimed() != was.AnyTimed():
		return true
	case is.AnyTimed() && (is.MaxStaleness < was.MaxStaleness || is.Consistency != was.Consistency):
		return true
	}
	return is.AnyStale() && !was.AnyStale()
}

func (h *Frontend) clear(cause status.Cause) {
	for _, n := range h.router.Nodes() {
		n.Clear(cause)
	}
}

// Pause has every read go to Redis, or ends that.
func (h *Frontend) Pause(paused bool) {
	if h.env.Store.Paused = paused; !paused {
		for _, n := range h.router.Nodes() {
			n.Coherence.OrderNode(nil)
		}
	}
}

// answersLocally reports whether a kind of request may be answered without Redis, as
// far as the settings go. In shadow mode it is only counted.
func (h *Frontend) answersLocally(kind config.Local) bool {
	cache := &h.env.Config.Cache
	return cache.AnswerLocally&kind != 0 && cache.Mode != config.ModeBypass && !h.env.Store.Paused
}

func (h *Frontend) inShadow() bool { return h.env.Config.Cache.Mode == config.ModeShadow }

func (h *Frontend) tick() {
	now := h.env.Host.Now()
	h.timer = h.env.Host.After(tickEvery, h.tick)
	h.followOutage()
	h.roster.tend(now)
	if now-h.observed > observeEvery {
		h.observed = now
		h.advisor.Observe(h.Status())
	}
	if slices.ContainsFunc(h.router.Nodes(), func(n *upstream.Node) bool { return n.StuckInScript(now) }) {
		for _, s := range h.roster.all {
			for _, v := range s.who.visits {
				v.seat.relieve(now)
			}
		}
	}
}

// Status returns the proxy's counters and health.
func (h *Frontend) Status() status.Snapshot {
	s, cache := h.counts, h.Cache().Stats()
	s.Uptime, s.MaxMemory = h.env.Host.Now()-h.started, h.env.Config.Cache.MaxMemory
	s.CachedKeys, s.UsedMemory = cache.Keys, cache.UsedMemory
	s.EvictedKeys, s.ExpiredKeys, s.RefusedKeys = cache.Evicted, cache.Expired, cache.Refused
	for _, session := range h.roster.all {
		session.addCounts(&s)
		s.ClientMemory += int64(session.memory())
	}
	s.Clients = len(h.roster.all) - h.roster.leaving
	h.router.Report(&s)
	s.Ready = s.Ready && !h.draining
	return s
}

// Drain fails readiness, and closes each client as soon as it has no command in flight
// and no transaction open. It calls done when none is left.
func (h *Frontend) Drain(done func()) {
	h.draining, h.roster.onEmpty = true, done
	for _, s := range h.roster.all {
		s.wake()
	}
	h.roster.noteIfEmpty()
}

// Close closes every client and every connection to Redis, and frees the cache.
func (h *Frontend) Close() {
	for len(h.roster.all) > 0 {
		h.roster.all[0].end()
	}
	h.timer.Stop()
	h.router.Close()
	h.Cache().Close()
}
