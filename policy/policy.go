// Package policy holds Redis's ten eviction policies and allkeys-adaptive: the
// [Stamp] that records an entry's use, and the [Pool] that picks a victim from
// samples. Only allkeys-adaptive needs a [Forecast] and a [History] too.
//
// It stores no entries, reads no clock and takes no lock. The caller keeps a
// Stamp with each entry, passes the time as a duration since any fixed origin,
// and shows its entries to a Pool as a [Table]. So a cache and a simulation of
// one run the same code.
package policy

import (
	"fmt"
	"strings"
)

// Name is a value of maxmemory-policy.
type Name uint8

// The policies. All but AllKeysAdaptive are Redis's, under its names.
const (
	NoEviction Name = iota
	AllKeysLRU
	VolatileLRU
	AllKeysLFU
	VolatileLFU
	AllKeysRandom
	VolatileRandom
	VolatileTTL
	AllKeysLRM
	VolatileLRM
	AllKeysAdaptive
)

var spellings = [...]string{
	NoEviction:      "noeviction",
	AllKeysLRU:      "allkeys-lru",
	VolatileLRU:     "volatile-lru",
	AllKeysLFU:      "allkeys-lfu",
	VolatileLFU:     "volatile-lfu",
	AllKeysRandom:   "allkeys-random",
	VolatileRandom:  "volatile-random",
	VolatileTTL:     "volatile-ttl",
	AllKeysLRM:      "allkeys-lrm",
	VolatileLRM:     "volatile-lrm",
	AllKeysAdaptive: "allkeys-adaptive",
}

// Names returns all the policies.
func Names() []Name {
	names := make([]Name, len(spellings))
	for i := range names {
		names[i] = Name(i)
	}
	return names
}

// Parse returns the policy with the given name, in any letter case. It also
// accepts "no-eviction".
func Parse(s string) (Name, error) {
	if strings.EqualFold(s, "no-eviction") {
		return NoEviction, nil
	}
	for i, spelling := range spellings {
		if strings.EqualFold(s, spelling) {
			return Name(i), nil
		}
	}
	return 0, fmt.Errorf("unknown policy %q; allowed values: %s", s, strings.Join(spellings[:], ", "))
}

// String returns the spelling of maxmemory-policy.
func (n Name) String() string {
	if int(n) >= len(spellings) {
		return fmt.Sprintf("policy(%d)", uint8(n))
	}
	return spellings[n]
}

// volatile reports whether the policy evicts only keys that have a TTL.
func (n Name) volatile() bool {
	switch n {
	case VolatileLRU, VolatileLFU, VolatileRandom, VolatileTTL, VolatileLRM:
		return true
	default:
		return false
	}
}

// ByModification reports whether the policy goes by when an entry was last
// written. A write then calls for a new stamp, and an access changes nothing.
func (n Name) ByModification() bool { return n == AllKeysLRM || n == VolatileLRM }

func (n Name) lfu() bool { return n == AllKeysLFU || n == VolatileLFU }

func (n Name) random() bool { return n == AllKeysRandom || n == VolatileRandom }

// Config is a policy with its settings. Redis's defaults are 5 samples, a log
// factor of 10 and a decay time of 1.
type Config struct {
	Name         Name
	Samples      int // maxmemory-samples; anything below 1 means 1
	LFULogFactor int // lfu-log-factor; 0 counts every access
	LFUDecayTime int // lfu-decay-time, in minutes; 0 never decays
}
