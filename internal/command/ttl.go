package command

import "github.com/nearside/nearside/internal/resp"

// TTLForm is a way in which a number gives a key's TTL.
type TTLForm uint8

// The forms.
const (
	NoTTL     TTLForm = iota
	InSeconds         // from now, as EXPIRE takes it
	InMillis          // from now, as PEXPIRE takes it
	AtSecond          // of Unix time, as EXPIREAT takes it
	AtMilli           // of Unix time, as PEXPIREAT takes it
)

// maxTTLMillis is in the year 2200, as Unix time. Up to there no sum of times overflows, here or in Redis.
const maxTTLMillis = 230 * 365 * 24 * 3600 * 1000

// GetEx is the row of GETEX, which gives a TTL with an option.
var GetEx = Lookup([][]byte{[]byte("GETEX")})

// ttlOptions has GETEX's option for each form.
var ttlOptions = [...]string{InSeconds: "EX", InMillis: "PX", AtSecond: "EXAT", AtMilli: "PXAT"}

// expiring is for a write that only gives its key the TTL in its next argument.
func (s Spec) expiring(form TTLForm) Spec {
	s.TTLArgument = form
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
	form := s.ttlFormOf(args)
	if form == NoTTL {
		return NewTTL{}, false
	}
	unit := int64(1)
	if form == InSeconds || form == AtSecond {
		unit = 1000
	}
	number, isInt := resp.ParseInt(args[len(args)-1])
	if !isInt || number <= 0 || number > maxTTLMillis/unit {
		return NewTTL{}, false
	}
	return NewTTL{Millis: number * unit, Absolute: form == AtSecond || form == AtMilli}, true
}

// ttlFormOf returns the form of a call's last argument, if that and the key are all that it has.
func (s *Spec) ttlFormOf(args [][]byte) TTLForm {
	if len(args) == 3 {
		return s.TTLArgument
	}
	if s != GetEx || len(args) != 4 {
		return NoTTL
	}
	for form := InSeconds; form <= AtMilli; form++ {
		if sameWord(args[2], ttlOptions[form]) {
			return form
		}
	}
	return NoTTL
}
