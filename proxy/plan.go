package proxy

import (
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/policy"
)

const (
	// maxVariant bounds the arguments of a read that is cached.
	maxVariant = 4000
	// maxKeyName bounds the name of a key that is cached.
	maxKeyName = 16000
	// maxJointKeys bounds a reply that is cached whole under several keys, each of
	// which holds all the arguments.
	maxJointKeys = 16
	// maxSharedKeys bounds an MGET that is cached key by key.
	maxSharedKeys = 4096
)

var getVariant = []byte{command.Get.ID}

// read is a read command, with the plan for caching it.
type read struct {
	resp.Request
	spec *command.Spec

	mode    config.Mode   // ModeBypass if it is only forwarded
	reason  status.Reason // why, in that case
	kind    command.Cache
	strict  bool
	maxAge  time.Duration
	keys    []localcache.Key
	variant []byte // names the reply under its key

	restamp bool // it refills an entry, whose standing with the policy was
	stamp   policy.Stamp

	ownArgs, names [][]byte // scratch
}

func (r *read) isCached() bool { return r.mode != config.ModeBypass }

func (r *read) exclude(reason status.Reason) { r.mode, r.reason = config.ModeBypass, reason }

// plan decides how a read is cached on this line. It allocates nothing once the
// read's slices have grown.
func (m *mirror) plan(r *read, cfg *config.Cache, now time.Duration) {
	r.kind, r.mode, r.strict, r.restamp = r.spec.Cache, config.ModeCache, false, false
	r.keys = r.keys[:0]
	switch {
	case r.kind == command.Never || !r.spec.Fits(len(r.Args)) || (r.kind == command.Seconds && !m.line.SharesTTL(now)):
		r.exclude(status.ReasonCommand)
	case cfg.Mode == config.ModeBypass:
		r.exclude(status.ReasonBypass)
	case !m.line.Tracking():
		r.exclude(status.ReasonNoTracking)
	case r.kind == command.ManyKeys || r.kind == command.EachKey:
		m.planKeys(r, cfg, now)
	default:
		r.addKey(r.Args[1], cfg)
		r.setVariant(r.Args[2:])
	}
}

func (m *mirror) planKeys(r *read, cfg *config.Cache, now time.Duration) {
	r.names = r.spec.AppendKeys(r.names[:0], r.Args)
	shared := r.kind == command.EachKey && m.line.SharesGets(now)
	switch n := len(r.names); {
	case n == 0 || n > maxSharedKeys || (!shared && n > maxJointKeys):
		r.exclude(status.ReasonCommand)
		return
	case shared:
		r.variant = append(r.variant[:0], getVariant...)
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
func (r *read) addKey(name []byte, cfg *config.Cache) {
	t := cfg.For(name)
	if len(r.keys) == 0 || t.MaxAge < r.maxAge {
		r.maxAge = t.MaxAge
	}
	r.keys = append(r.keys, localcache.NewKey(name))
	r.strict = r.strict || t.Consistency == config.Strict
	switch {
	case t.Mode == config.ModeBypass:
		r.exclude(status.ReasonRule)
	case len(name) > maxKeyName:
		r.exclude(status.ReasonCommand)
	case t.Mode == config.ModeShadow && r.isCached():
		r.mode = config.ModeShadow
	}
}

func (r *read) setVariant(args [][]byte) {
	r.variant = append(r.variant[:0], r.spec.ID)
	for _, arg := range args {
		if len(r.variant)+len(arg) > maxVariant {
			r.exclude(status.ReasonCommand)
			return
		}
		r.variant = append(binary.AppendUvarint(r.variant, uint64(len(arg))), arg...)
	}
}

func (r *read) isTTL() bool { return r.kind == command.Seconds || r.kind == command.Millis }

// copyFrom makes r a copy that owns its bytes, in the slices that it has.
func (r *read) copyFrom(other *read) {
	raw, args, names, keys, variant := r.Raw, r.ownArgs, r.names, r.keys, r.variant
	*r = *other
	r.Raw, r.Args, r.ownArgs, r.names, r.keys, r.variant = raw[:0], nil, args, names, keys[:0], variant[:0]
	if !r.isCached() {
		return // it needs only its reply
	}
	r.Raw, r.variant = append(r.Raw, other.Raw...), append(r.variant, other.variant...)
	r.ownArgs = resp.Split(args, r.Raw)
	r.Args = r.ownArgs
	r.names = r.spec.AppendKeys(names[:0], r.Args)
	for i, key := range other.keys {
		r.keys = append(r.keys, localcache.Key{Name: r.names[i], Hash: key.Hash})
	}
}
