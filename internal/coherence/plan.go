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

const (
	// maxVariant bounds the arguments of a read that is cached.
	maxVariant = 4000
	// MaxKeyName bounds the name of a key that is cached.
	MaxKeyName = 16000
	// maxJointKeys bounds a reply that is cached whole under several keys, each of
	// which holds all the arguments.
	maxJointKeys = 16
	// maxSharedKeys bounds an MGET that is cached key by key.
	maxSharedKeys = 4096
)

// Read is a read command, with the plan for caching it.
type Read struct {
	Spec *command.Spec
	Args [][]byte
	Keys []localcache.Key

	Mode   config.Mode   // ModeBypass if it is only forwarded
	Reason status.Reason // why, in that case
	Strict bool
	// Changing says that a write ahead of it on the line may drop what is cached now.
	Changing bool
	// Barrier is the mark of the barrier that it has waited for, if any.
	Barrier uint64

	kind    command.Cache
	timed   bool   // all its keys are
	relaxed bool   // all its keys are timed, or have order: none and are not strict; known only where that matters
	variant []byte // names the reply under its key

	maxAge, maxStaleness, staleIfError time.Duration
	trackingShare                      float64

	names [][]byte // scratch
}

// Cached reports whether the read has anything to do with the cache.
func (r *Read) Cached() bool { return r.Mode != config.ModeBypass }

// Exclude has the read forwarded.
func (r *Read) Exclude(reason status.Reason) { r.Mode, r.Reason = config.ModeBypass, reason }

// Plan decides how a read is cached on this line. It allocates nothing once the
// read's slices have grown.
func (m *Partition) Plan(r *Read, spec *command.Spec, args [][]byte, cfg *config.Cache) {
	r.Spec, r.Args, r.Keys, r.kind = spec, args, r.Keys[:0], spec.Cache
	r.Mode, r.Strict, r.Changing, r.timed, r.maxStaleness = config.ModeCache, false, false, true, cfg.MaxStaleness
	r.trackingShare = cfg.TrackingShare
	r.Barrier = 0
	switch {
	case r.kind == command.Never || !spec.Fits(len(args)) || (r.kind == command.Seconds && !m.Grants.TTL):
		r.Exclude(status.ReasonCommand)
	case cfg.Mode == config.ModeBypass || m.store.Paused:
		r.Exclude(status.ReasonBypass)
	case r.kind == command.ManyKeys || r.kind == command.EachKey:
		m.planKeys(r, cfg)
	default:
		r.addKey(args[1], cfg)
		r.setVariant(args[2:])
	}
	if m.Server.InCluster || !m.Server.Ordered {
		// safeguard: strict-not-relaxed
		r.relaxed = r.timed || (!r.Strict && isUnordered(r.Keys, cfg))
	}
	if r.Cached() && !m.canKeep(r) {
		r.Exclude(status.ReasonNoTracking)
	}
}

func isUnordered(keys []localcache.Key, cfg *config.Cache) bool {
	for _, key := range keys {
		if cfg.OrderFor(key.Name) != config.OrderNone {
			return false
		}
	}
	return true
}

// canKeep reports whether the server and the user's grants allow for the promises.
func (m *Partition) canKeep(r *Read) bool {
	switch {
	case m.Grants.NoFills:
		return false
	case r.isHash() && m.Grants.NoHashes:
		return false // a field might expire unseen
	case !m.Tracking && !r.timed:
		return false
	case r.kind == command.WholeHash && r.timed && m.Server.FieldTTLs:
		return false // its fields' TTLs come a trip after their values, and no invalidation shows a change in between
	case m.Server.Ordered:
		return true
	// safeguard: foreign-hash
	case r.isHash():
		return false // likewise
	}
	return r.relaxed
}

func (m *Partition) planKeys(r *Read, cfg *config.Cache) {
	r.names = r.Spec.AppendKeys(r.names[:0], r.Args)
	shared := r.kind == command.EachKey && m.Grants.Gets
	switch n := len(r.names); {
	case n == 0 || n > maxSharedKeys || (!shared && n > maxJointKeys):
		r.Exclude(status.ReasonCommand)
		return
	case shared:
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

// addKey applies a key's rule. The most careful of a read's rules counts.
func (r *Read) addKey(name []byte, cfg *config.Cache) {
	t := cfg.For(name)
	if t.Consistency == config.Timed {
		// safeguard: timed-life
		t.MaxAge = min(t.MaxAge, cfg.MaxStaleness)
	}
	if len(r.Keys) == 0 {
		r.maxAge, r.staleIfError = t.MaxAge, t.StaleIfError
	}
	r.maxAge, r.staleIfError = min(r.maxAge, t.MaxAge), min(r.staleIfError, t.StaleIfError)
	r.Keys = append(r.Keys, localcache.NewKey(name))
	r.Strict, r.timed = r.Strict || t.Consistency == config.Strict, r.timed && t.Consistency == config.Timed
	switch {
	case t.Mode == config.ModeBypass:
		r.Exclude(status.ReasonRule)
	case len(name) > MaxKeyName:
		r.Exclude(status.ReasonCommand)
	case t.Mode == config.ModeShadow && r.Cached():
		r.Mode = config.ModeShadow
	}
}

func (r *Read) setVariant(args [][]byte) {
	r.variant = append(r.variant[:0], r.Spec.ID)
	for _, arg := range args {
		if len(r.variant)+len(arg) > maxVariant {
			r.Exclude(status.ReasonCommand)
			return
		}
		r.variant = append(binary.AppendUvarint(r.variant, uint64(len(arg))), arg...)
	}
}

func (r *Read) isTTL() bool { return r.kind == command.Seconds || r.kind == command.Millis }

func (r *Read) isHash() bool { return r.kind == command.HashFields || r.kind == command.WholeHash }

// identity stands for a read's keys and variant.
func (r *Read) identity() (id uint64) {
	for _, key := range r.Keys {
		id = id*31 + key.Hash
	}
	for _, c := range r.variant {
		id = id*131 + uint64(c)
	}
	return id
}

// Ageing reports whether an entry that has just hit will soon pass max-age, and
// could be read again before that.
func (r *Read) Ageing(life localcache.Life, now time.Duration) bool {
	const shortest = 500 * time.Millisecond
	return life.Deadline-now < r.maxAge/8 && life.Deadline != life.Expiry && r.maxAge >= shortest && len(r.Args) == 2
}

// copyFrom makes r a copy of a read, over a copy of its request.
func (r *Read) copyFrom(other *Read, raw []byte) {
	args, names, keys, variant := r.Args, r.names, r.Keys, r.variant
	*r = *other
	variant = append(variant[:0], other.variant...)
	r.Args, r.variant = resp.Split(args, raw), variant
	r.names, r.Keys = r.Spec.AppendKeys(names[:0], r.Args), keys[:0]
	for i, key := range other.Keys {
		r.Keys = append(r.Keys, localcache.Key{Name: r.names[i], Hash: key.Hash})
	}
}
