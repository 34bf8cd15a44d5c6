package proxy

import (
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/policy"
)

// Config is the settings. Begin with what ParseConfig returns, since the zero Config is not
// valid. After changing a field, its method Validate() error tells whether New and Reload
// will accept it, by the rules that a config file gets.
type Config = config.Config

// ParseConfig reads the text of a config file, and gives the defaults for an empty one. Paths
// in it are relative to the working directory.
func ParseConfig(yaml []byte) (Config, error) { return config.Parse("config", yaml) }

// The parts of a Config. docs/configuration.md describes each setting.
type (
	// Address is a place to listen on or to dial.
	Address = config.Address
	// UpstreamConfig is the section upstream: where Redis is, and how to reach it.
	UpstreamConfig = config.Upstream
	// SentinelConfig is the section upstream.sentinel.
	SentinelConfig = config.Sentinel
	// CacheConfig is the section cache.
	CacheConfig = config.Cache
	// PolicyConfig is the eviction policy with its settings.
	PolicyConfig = policy.Config
	// Rule overrides settings for the keys that match a pattern. A zero field inherits.
	Rule = config.Rule
	// LimitsConfig is the section limits.
	LimitsConfig = config.Limits
	// AdminConfig is the section admin.
	AdminConfig = config.Admin
	// LogConfig is the section log.
	LogConfig = config.Log
)

// StaleOff is a Rule's StaleIfError that switches stale replies off, since zero inherits.
const StaleOff = config.Off

// Mode is a value of cache.mode.
type Mode = config.Mode

// The modes. ModeInherit stands only in a Rule.
const (
	ModeInherit = config.ModeInherit
	ModeCache   = config.ModeCache
	ModeShadow  = config.ModeShadow
	ModeBypass  = config.ModeBypass
)

// Consistency is a value of cache.consistency.
type Consistency = config.Consistency

// The kinds of consistency. ConsistencyInherit stands only in a Rule.
const (
	ConsistencyInherit = config.ConsistencyInherit
	ConsistencyTracked = config.Tracked
	ConsistencyStrict  = config.Strict
	ConsistencyTimed   = config.Timed
)

// Order is a value of cache.order.
type Order = config.Order

// The orders. OrderInherit stands only in a Rule.
const (
	OrderInherit = config.OrderInherit
	OrderAll     = config.OrderAll
	OrderNode    = config.OrderNode
	OrderNone    = config.OrderNone
)

// Local is a set of the values of cache.answer-locally. Join them with |.
type Local = config.Local

// The kinds of request that may be answered without Redis, beside hits.
const (
	LocalHandshakes   = config.LocalHandshakes
	LocalTransactions = config.LocalTransactions
	LocalPing         = config.LocalPing
	LocalInfo         = config.LocalInfo
)

// Policy is a value of cache.maxmemory-policy.
type Policy = policy.Name

// The eviction policies. All but PolicyAllKeysAdaptive are Redis's.
const (
	PolicyNoEviction      = policy.NoEviction
	PolicyAllKeysLRU      = policy.AllKeysLRU
	PolicyVolatileLRU     = policy.VolatileLRU
	PolicyAllKeysLFU      = policy.AllKeysLFU
	PolicyVolatileLFU     = policy.VolatileLFU
	PolicyAllKeysRandom   = policy.AllKeysRandom
	PolicyVolatileRandom  = policy.VolatileRandom
	PolicyVolatileTTL     = policy.VolatileTTL
	PolicyAllKeysLRM      = policy.AllKeysLRM
	PolicyVolatileLRM     = policy.VolatileLRM
	PolicyAllKeysAdaptive = policy.AllKeysAdaptive
)
