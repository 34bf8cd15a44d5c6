package capability

import (
	"bytes"

	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Some servers, Redis 8.8.0 among them, copy the line breaks in a script's error into the reply, which
// then reads as several. Versions do not tell, since distributions patch theirs. The probe raises an
// error with a lone CR, which cannot end a frame, and looks whether the server has made a space of it.
const (
	probeScript  = `error('nearside\rprobe')`
	cleanedError = "nearside probe"
)

// Scripts is whether a script's error is sure to be one frame, so that a shared connection may carry scripts.
type Scripts struct {
	ability Ability

	// Each list waits for a probe that is in flight. The read-only probe has its own, since CLIENT PAUSE
	// WRITE holds up the other.
	eval, evalReadOnly waitlist.List[func()]
}

// Ability returns what has been found out.
func (s *Scripts) Ability() Ability { return s.ability }

// Probe asks the server, and then calls done. Any answer but a passing state, such as BUSY, settles the
// matter. The probe should be read-only if the script that needs it is.
func (s *Scripts) Probe(readOnly bool, ask Ask, done func()) {
	command := "EVAL"
	waiters := &s.eval
	if readOnly {
		command = "EVAL_RO"
		waiters = &s.evalReadOnly
	}
	waiters.Add(done)
	if waiters.Len() > 1 {
		return
	}
	ask(redisconn.Command(command, probeScript, "0"), func(answer redisconn.Answer) {
		if answer.Err == nil && redisconn.IsLasting(answer.Replies[0]) {
			s.ability = abilityIf(bytes.Contains(answer.Replies[0], []byte(cleanedError)))
		}
		for _, done := range waiters.Take() {
			done()
		}
	})
}
