package command

import "github.com/nearside/nearside/internal/resp"

// TTLUnit is a way in which a number gives a key's TTL.
type TTLUnit uint8

// The units.
const (
	NoTTL     TTLUnit = iota
	InSeconds         // from now, as EXPIRE takes it
	InMillis          // from now, as PEXPIRE takes it
	AtSecond          // of Unix time, as EXPIREAT takes it
	AtMilli           // of Unix time, as PEXPIREAT takes it
)

// maxTTLMillis is in the year 2200, as Unix time. Up to there no sum of times overflows, here or in Redis.
const maxTTLMillis = 230 * 365 * 24 * 3600 * 1000

// GetEx is the row of GETEX, which gives a TTL with an option.
var GetEx = Lookup([][]byte{[]byte("GETEX")})

// ttlOptions has GETEX's option for each unit.
var ttlOptions = [...]string{InSeconds: "EX", InMillis: "PX", AtSecond: "EXAT", AtMilli: "PXAT"}

// expiring is for a write that only gives its key the TTL in its next argument.
func (s Spec) expiring(unit TTLUnit) Spec {
	s.TTLArgument = unit
	return s.flag(ChangesOnlyTTL | Blind)
}

// NewTTL is the TTL that a call gives its key.
type NewTTL struct {
	Millis   int64 // above zero
	Absolute bool  // Millis is Unix time, and does not count from now
}

// NewTTL returns the TTL that this call gives its key, if that is all that it changes. It finds none in a
// call with a condition such as NX, or with a number that Redis might refuse or take for a deletion.
func (s *Spec) NewTTL(args [][]byte) (ttl NewTTL, found bool) {
	unit := s.ttlUnitOf(args)
	if unit == NoTTL {
		return NewTTL{}, false
	}
	millisEach := int64(1)
	if unit == InSeconds || unit == AtSecond {
		millisEach = 1000
	}
	number, isInt := resp.ParseInt(args[len(args)-1])
	if !isInt || number <= 0 || number > maxTTLMillis/millisEach {
		return NewTTL{}, false
	}
	return NewTTL{Millis: number * millisEach, Absolute: unit == AtSecond || unit == AtMilli}, true
}

// ttlUnitOf returns the unit of a call's last argument, if that and the key are all that it has.
func (s *Spec) ttlUnitOf(args [][]byte) TTLUnit {
	if len(args) == 3 {
		return s.TTLArgument
	}
	if s != GetEx || len(args) != 4 {
		return NoTTL
	}
	for unit := InSeconds; unit <= AtMilli; unit++ {
		if sameWord(args[2], ttlOptions[unit]) {
			return unit
		}
	}
	return NoTTL
}
