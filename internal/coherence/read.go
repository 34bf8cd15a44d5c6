package coherence

import (
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
)

// A read that exceeds any of these is only forwarded.
const (
	// MaxKeyName bounds the name of a key, in bytes.
	MaxKeyName = 16000
	// maxVariant bounds the arguments that tell one reply of a key from another, in bytes.
	maxVariant = 4000
	// maxManyKeys bounds the keys of a ManyKeys read. It is small because the entry of each has
	// all the arguments.
	maxManyKeys = 16
	// maxEachKeys bounds the keys of an MGET that is cached key by key.
	maxEachKeys = 4096
)

// Read is a read command with the plan for caching it, which Partition.Plan writes. A Read is
// meant to be planned again and again, since it keeps its slices.
type Read struct {
	Spec *command.Spec
	Args [][]byte         // the caller's, with the command's name
	Keys []localcache.Key // their names point into Args; incomplete unless it is Cached

	Mode   config.Mode   // ModeBypass if it is only forwarded
	Reason status.Reason // why it is only forwarded
	Strict bool          // one of its keys has consistency: strict

	// Reader, if the caller sets it, lets Partition.Hit run beside other hits without a lock. Plan leaves it alone.
	Reader *localcache.Reader

	// The caller may set these three after Plan.

	// Changing says that a write ahead of it on the connection may drop what is cached at present.
	// So the fill of an MGET also stores the keys that are cached.
	Changing bool
	// Barrier is the sequence number of the barrier that it has waited for, or zero.
	Barrier uint64
	// Verified says that its fill is stored only if the reply converts to what Redis has given in RESP2.
	// No other fill of a module read is stored for RESP2 clients.
	Verified bool

	// kind is how its reply is laid out in the cache (entries.go). It differs from Spec.Cache for an
	// MGET that may not share GET's replies, and for a read of many keys that names only one.
	kind command.Cache
	// variant tells its reply from the others under its key: a command's ID, and then the arguments.
	variant []byte
	// timed says that all its keys have consistency: timed.
	timed bool
	// relaxed says that the settings let its hit be older than a reply which some client has already
	// had, and so give up promise 4. That is so if it is timed, or if it is not strict and all its
	// keys have order: none. It is worked out only where it matters, which is on a Cluster and on a
	// server that is not Ordered.
	relaxed bool

	// The settings in force. Where its keys' rules differ, these are the shortest.
	maxAge        time.Duration
	staleIfError  time.Duration
	maxStaleness  time.Duration
	trackingShare float64

	names [][]byte // scratch for the names of its keys
}

// Cacheable reports whether the read has anything to do with the cache, if only in shadow mode.
func (r *Read) Cacheable() bool { return r.Mode != config.ModeBypass }

// Exclude has the read only forwarded.
func (r *Read) Exclude(reason status.Reason) {
	r.Mode = config.ModeBypass
	r.Reason = reason
}

// Ageing reports whether an entry that has just hit will soon pass max-age, and could be refilled
// before that.
func (r *Read) Ageing(life localcache.Life, now time.Duration) bool {
	const (
		lastPart       = 8 // "soon" is within the last eighth of max-age
		shortestMaxAge = 500 * time.Millisecond
	)
	switch {
	case life.Deadline-now >= r.maxAge/lastPart:
		return false
	case life.Deadline == life.Expiry:
		return false // its key's TTL ends it, which no refill can put off
	case r.Spec.IsModuleRead():
		return false // no refill sends one
	case r.maxAge < shortestMaxAge:
		return false // it would be refilled all the time
	}
	return len(r.Args) == 2 // a refill sends only the command's name and the key
}

func (r *Read) isTTL() bool { return r.kind == command.Seconds || r.kind == command.Millis }

func (r *Read) isHash() bool { return r.kind == command.HashFields || r.kind == command.WholeHash }

// plan is Partition.Plan. It starts from a read that is cached, and each step may exclude it.
func (r *Read) plan(p *Partition, spec *command.Spec, args [][]byte, cfg *config.Cache) {
	r.Spec = spec
	r.Args = args
	r.Keys = r.Keys[:0]
	r.Mode = config.ModeCache
	r.Strict = false
	r.Changing = false
	r.Barrier = 0
	r.Verified = false
	r.kind = spec.Cache
	r.timed = true // until addKey meets a key that is not
	r.relaxed = false
	r.maxStaleness = cfg.MaxStaleness
	r.trackingShare = cfg.TrackingShare

	switch {
	case r.kind == command.Never || !spec.Fits(len(args)):
		r.Exclude(status.ReasonCommand)
	case r.kind == command.Seconds && !p.Grants.TTL:
		r.Exclude(status.ReasonCommand) // promise 7: a fill's PTTL does not show that the user may run TTL
	case cfg.Mode == config.ModeBypass || p.store.Paused:
		r.Exclude(status.ReasonBypass)
	case r.kind == command.ManyKeys || r.kind == command.EachKey:
		r.planSeveralKeys(p.Grants, cfg)
	default:
		r.addKey(args[1], cfg)
		r.setVariant(args[2:])
	}
	if p.Server.InCluster || !p.Server.Ordered {
		// safeguard: strict-not-relaxed
		r.relaxed = r.timed || (!r.Strict && r.allKeysUnordered(cfg))
	}
	if r.Cacheable() && !p.canCache(r) {
		r.Exclude(status.ReasonNoTracking)
	}
}

func (r *Read) allKeysUnordered(cfg *config.Cache) bool {
	for _, key := range r.Keys {
		if cfg.OrderFor(key.Name) != config.OrderNone {
			return false
		}
	}
	return true
}

// planSeveralKeys plans a command that may name more than one key.
func (r *Read) planSeveralKeys(grants *Grants, cfg *config.Cache) {
	r.names = r.Spec.AppendKeys(r.names[:0], r.Args)
	sharesGetReplies := r.kind == command.EachKey && grants.Gets
	maxKeys := maxManyKeys
	if sharesGetReplies {
		maxKeys = maxEachKeys
	}
	if len(r.names) == 0 || len(r.names) > maxKeys {
		r.Exclude(status.ReasonCommand)
		return
	}
	switch {
	case sharesGetReplies:
		r.variant = append(r.variant[:0], command.Get.ID)
	case len(r.Args) == 2:
		r.kind = command.OneKey
		r.setVariant(nil)
	default:
		r.kind = command.ManyKeys
		r.setVariant(r.Args[1:])
	}
	for _, name := range r.names {
		r.addKey(name, cfg)
	}
}

// addKey adds a key, and applies its rule. Where the rules of a read's keys differ, the most
// careful counts.
func (r *Read) addKey(name []byte, cfg *config.Cache) {
	rule := cfg.For(name)
	if rule.Consistency == config.Timed {
		// safeguard: timed-life
		rule.MaxAge = min(rule.MaxAge, cfg.MaxStaleness)
	} else {
		r.timed = false
	}
	if rule.Consistency == config.Strict {
		r.Strict = true
	}
	if len(r.Keys) == 0 {
		r.maxAge = rule.MaxAge
		r.staleIfError = rule.StaleIfError
	} else {
		r.maxAge = min(r.maxAge, rule.MaxAge)
		r.staleIfError = min(r.staleIfError, rule.StaleIfError)
	}
	r.Keys = append(r.Keys, localcache.NewKey(name))

	switch {
	case rule.Mode == config.ModeBypass:
		r.Exclude(status.ReasonRule)
	case len(name) > MaxKeyName:
		r.Exclude(status.ReasonCommand)
	case rule.Mode == config.ModeShadow && r.Cacheable():
		r.Mode = config.ModeShadow
	}
}

// setVariant encodes the command and the arguments. Each argument has its length ahead of it, so
// that no two lists of arguments give the same bytes.
func (r *Read) setVariant(args [][]byte) {
	r.variant = append(r.variant[:0], r.Spec.ID)
	if r.Spec.IsModuleRead() {
		// Its ID may go to another command at a reload. And a variant of one byte would be taken for
		// that of a read which command.ByID knows.
		r.variant = append(r.variant, r.Spec.Name...)
		r.variant = append(r.variant, ' ')
	}
	for _, arg := range args {
		if len(r.variant)+len(arg) > maxVariant {
			r.Exclude(status.ReasonCommand)
			return
		}
		r.variant = binary.AppendUvarint(r.variant, uint64(len(arg)))
		r.variant = append(r.variant, arg...)
	}
}

// cachedAs returns the ID of the command under which the reply is cached. For MGET that may be GET.
func (r *Read) cachedAs() uint8 { return r.variant[0] }

// hash returns a hash of the keys and the variant, which two reads share if they have the same reply.
func (r *Read) hash() uint64 {
	var hash uint64
	for _, key := range r.Keys {
		hash = hash*31 + key.Hash
	}
	for _, c := range r.variant {
		hash = hash*131 + uint64(c)
	}
	return hash
}

// copyFrom makes r a copy of another read that shares no memory with it. raw is a copy of that read's
// request, into which the arguments and key names then point. r's own slices are used again.
func (r *Read) copyFrom(other *Read, raw []byte) {
	args := resp.Split(r.Args, raw)
	names := other.Spec.AppendKeys(r.names[:0], args)
	variant := r.variant[:0]
	variant = append(variant, other.variant...)
	keys := r.Keys[:0]
	for i, key := range other.Keys {
		keys = append(keys, localcache.Key{Name: names[i], Hash: key.Hash})
	}
	*r = *other
	r.Args = args
	r.Keys = keys
	r.variant = variant
	r.names = names
	if r.Spec.IsModuleReadInRESP2() && !r.Verified {
		r.maxAge = 0 // so its fill stores nothing (promise 1)
	}
}
