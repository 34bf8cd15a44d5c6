package session

import (
	"slices"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// follow sets the request on its way after a redirect, unless that has gone on for
// upstream.timeout. Only the pauses count, since a command may block between two redirects.
// It reports whether the request is to be sent again.
func (e *request) follow(from *upstream.Node, to topology.Redirect) bool {
	const quickHops, maxPause = 2, 50 * time.Millisecond
	s, r := e.s, &e.retry
	place := s.hub.router.Redirected(from, to, e.place)
	if e.tx != nil && e.tx.watched {
		e.reply = append(e.reply[:0], s.nullArray()...) // the watched keys have moved, which is as good as changed
		return false
	}
	if r.paused > s.hub.env.Config.Upstream.Timeout {
		return false
	}
	r.attempts++
	tryAgain := to.Kind == topology.TryAgain
	if r.attempts > quickHops || tryAgain {
		r.pause = min(time.Duration(r.attempts)*time.Millisecond, maxPause)
		r.paused += r.pause
	}
	e.reroute()
	e.place, r.asking = place, to.Kind == topology.Ask
	return true
}

// retryOnCluster follows a MOVED from a server that was not known to be in a Cluster. It reports
// whether the request is to be sent again.
func (e *request) retryOnCluster() bool {
	const settling = 10 * time.Millisecond
	if e.isScript() || e.private != nil { // a script can return any error, and a transaction may be open
		return false
	}
	retry := e.s.hub.router.TakeForCluster()
	if retry {
		e.retry.pause = settling
		e.again()
	}
	return retry
}

// reroute has it sent again, and the later reads of its slot behind it.
func (e *request) reroute() {
	e.s.queue.slots.redirect(e.place.Slot)
	e.again()
}

// A script can write, and then return an error that reads as a redirect to any address.
// Nothing that is asked afterwards tells the two apart, since the script may have deleted
// its keys, or they may have moved meanwhile. So on a Cluster a probe with the same keys
// goes right ahead of each script, in the same write. Redis redirects the two alike. If the
// probe got through, the script ran, and its error is its own.

// redirectProbe is what has become of a script's probe.
type redirectProbe uint8

const (
	probePassed redirectProbe = iota // or none was sent
	probeAwaited
	probeRedirected
)

// noScript is a comment to EVAL, and can be neither a digest nor a function's name.
const noScript = "-- nearside"

// beginProbe returns the probe that has to go ahead of the request, or nil.
func (e *request) beginProbe(a *upstream.UserPool) []byte {
	if e.spec.Flags&command.Script == 0 || e.place.Slot == hashslot.None {
		return nil
	}
	e.redirectProbe = probeAwaited
	probe := [][]byte{[]byte("EXISTS")}
	if a == nil || !a.MayRunExists() {
		probe = [][]byte{e.args[0], []byte(noScript), e.args[2]} // the user's own command, with nothing to run
	}
	return resp.AppendCommand(nil, slices.Concat(probe, e.spec.AppendKeys(nil, e.args))...)
}

// takeProbe reports whether a reply is the probe's, and then takes it in.
func (e *request) takeProbe(reply resp.Reply) bool {
	if e.redirectProbe != probeAwaited {
		return false
	}
	e.redirectProbe = probePassed
	if _, redirected := topology.ParseRedirect(reply, e.place.Slot); redirected {
		e.redirectProbe = probeRedirected
	}
	return true
}
