// Package config reads and checks Nearside's YAML file. A Config that it
// returns is complete and valid; applying it is left to the proxy.
package config

import (
	"crypto/tls"
	"io/fs"
	"time"

	"github.com/nearside/nearside/policy"
)

// Config is the whole configuration. Treat one in use as read-only.
type Config struct {
	Listen          []Address     // listen; empty for a program that embeds the proxy
	SocketMode      fs.FileMode   // unix-socket-mode; 0 follows the umask
	Announce        string        // announce: the proxy's host:port for clients; empty is the one that each has reached
	ReloadOnChange  bool          // reload-on-change
	TLS             *tls.Config   // tls: for every TCP listener; nil is plain text
	ProtectedMode   bool          // protected-mode
	ShutdownTimeout time.Duration // shutdown-timeout
	Upstream        Upstream
	Cache           Cache
	Limits          Limits
	Admin           Admin
	Log             Log

	// MemoryLimit is the container's, in bytes, or 0. It is not a key of the file.
	MemoryLimit int64
	// Warnings name what the file asks for and is ignored or unsafe, for the log.
	Warnings []string

	tlsFromURL     bool // Upstream.TLS comes from the URL, not from a tls section
	passwordIsWord bool // Upstream.Password is the word in redis://word@host
}

// Address is a place to listen on or to dial.
type Address struct {
	Network string // "tcp" or "unix"
	Addr    string
}

// Upstream says where Redis is.
type Upstream struct {
	Address      Address           // from upstream.url
	Username     string            // for the proxy's own housekeeping, never for clients
	Password     string            // likewise
	PasswordFile string            // password-file, from which Password was read
	LoginClients bool              // login-clients: a client that gives no login gets these credentials
	AddressMap   map[string]string // address-map: from an announced host:port, or host, to a reachable one
	TLS          *tls.Config       // nil is plain text; an empty ServerName means the host dialled
	Seeds        []string          // upstream.seeds: more Cluster nodes, as host:port
	Timeout      time.Duration     // upstream.timeout: for a dial, and the silence after which a line is probed
	Hold         time.Duration     // upstream.hold: how long clients are kept from the start of an outage
	Sentinel     Sentinel
}

// Sentinel names a primary that sentinels watch. An empty Name means none.
type Sentinel struct {
	Name         string
	Addresses    []string
	Username     string
	Password     string
	PasswordFile string
	TLS          *tls.Config
}

// Mode says what the cache does with a read.
type Mode uint8

// The values of cache.mode. ModeInherit stands only in a Rule.
const (
	ModeInherit Mode = iota
	ModeCache
	ModeShadow
	ModeBypass
)

// Consistency says what a hit waits for.
type Consistency uint8

// The values of cache.consistency. ConsistencyInherit stands only in a Rule.
const (
	ConsistencyInherit Consistency = iota
	Tracked
	Strict
	Timed
)

// Order says which later reads a reply about a key keeps from being older than itself.
type Order uint8

// The values of cache.order, from the safest on. OrderInherit stands only in a Rule.
const (
	OrderInherit Order = iota
	OrderAll           // those of every node
	OrderNode          // those of the node that replied
	OrderNone          // none, but a write is still seen
)

// Local is a set of the values of cache.answer-locally.
type Local uint8

// The kinds of request that may be answered without Redis, beside hits.
const (
	LocalHandshakes Local = 1 << iota
	LocalTransactions
	LocalPing
)

// Cache holds the settings under cache, which can all change at run time.
type Cache struct {
	Mode          Mode
	MaxMemory     int64         // maxmemory; 0 is no limit
	Policy        policy.Config // maxmemory-policy, maxmemory-samples, lfu-log-factor, lfu-decay-time
	Consistency   Consistency
	Order         Order
	MaxStaleness  time.Duration
	MaxAge        time.Duration
	MaxReplySize  int64         // max-reply-size: larger replies are not cached
	SelfCheck     float64       // self-check: the share of hits compared with Redis, 0 to 1
	TrackingShare float64       // tracking-share: of Redis's maxmemory, for its tracking table
	Advice        bool          // advice
	StaleIfError  time.Duration // stale-if-error; 0 is off
	AnswerLocally Local         // answer-locally
	Rules         []Rule
}

// Rule overrides settings for the keys that match a Redis glob. A zero field
// inherits. The file's "cache: false" is ModeBypass.
type Rule struct {
	Match        string
	Mode         Mode
	Consistency  Consistency
	Order        Order
	MaxAge       time.Duration
	StaleIfError time.Duration // Off for the file's 0s
}

// Off is a Rule's StaleIfError when the rule switches it off, since zero inherits.
const Off time.Duration = -1

// Limits bound what clients can make the proxy hold.
type Limits struct {
	MaxClients      int   // max-clients
	MaxRequestSize  int64 // max-request-size
	MaxInFlight     int   // max-in-flight: one client's unanswered commands on the line
	MaxReplyDepth   int   // max-reply-depth
	MaxOutputBuffer int64 // max-output-buffer: bytes waiting for one slow reader
	MaxClientMemory int64 // max-client-memory: all clients' buffers together; see Config.ClientMemory
}

// Admin says who may administer the proxy, and how.
type Admin struct {
	Listen string // HTTP host:port; empty is off
	Pprof  bool   // pprof
	Token  string // token, or the content of token-file; empty asks for none
	// Users are the Redis users who may change settings and see key names. If it is nil,
	// they are those whom Redis lets read and write every key.
	Users []string
}

// Log configures logging.
type Log struct {
	Level  string // debug, info, warn or error
	Format string // text or json
}
