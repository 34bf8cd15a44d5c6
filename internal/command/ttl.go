package command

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

// expiring is for a write that only gives its key the TTL in its next argument.
func (s Spec) expiring(form TTLForm) Spec {
	s.TTLArgument = form
	return s.flag(ChangesOnlyTTL | Blind)
}
