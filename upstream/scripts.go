package upstream

import (
	"bytes"

	"github.com/nearside/nearside/internal/resp"
)

// Some servers, Redis 8.8.0 among them, copy the line breaks in a script's error
// into the reply. One reply then reads as several, and on a line each client behind
// it would get another's. Versions do not tell, since distributions patch theirs.

// scriptProbe raises an error with a lone CR, which cannot end a frame.
const scriptProbe = `error('nearside\rprobe')`

// CarriesScripts reports whether a script's error is sure to be one frame, and
// whether ProbeScripts has found that out yet.
func (l *Line) CarriesScripts() (carries, known bool) {
	verdict := l.scripts.Load()
	return verdict != nil && *verdict, verdict != nil
}

// ProbeScripts asks the server, and waits. Any answer but a passing state, such as
// BUSY, settles the matter for the life of the line. The probe is read-only if the
// script that needs it is, since CLIENT PAUSE WRITE would hold up any other.
func (l *Line) ProbeScripts(readOnly bool) {
	eval := "EVAL"
	if readOnly {
		eval = "EVAL_RO"
	}
	l.probing.Lock()
	defer l.probing.Unlock()
	answered := make(chan struct{})
	if l.scripts.Load() == nil && l.Go(resp.Command(eval, scriptProbe, "0"), 1, func(replies []resp.Reply, err error) {
		defer close(answered)
		if err == nil && (replies[0].HasCode("ERR") || replies[0].HasCode("NOPERM")) {
			l.scripts.Store(new(bytes.Contains(replies[0], []byte("nearside probe"))))
		}
	}) {
		<-answered
	}
}
