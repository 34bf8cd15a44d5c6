package request

import (
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

// A script can write, and then return an error that reads as a redirect to any address.
// Nothing that is asked afterwards tells the two apart, since the script may have deleted
// its keys, or they may have moved meanwhile. So on a Cluster a redirect probe with the same
// keys goes right ahead of each script, in the same write. Redis redirects the two alike. If
// the probe got through, the script ran, and its error is its own.

// probeState is what has become of a script's redirect probe.
type probeState uint8

const (
	probePassed probeState = iota // or none was sent
	probeAwaited
	probeRedirected
)

// noScript is a comment to EVAL, and can be neither a digest nor a function's name.
const noScript = "-- nearside"

// Asking is the command that goes ahead of one which has been redirected by ASK.
var Asking = resp.Command("ASKING")

// BeginRedirectProbe returns the probe that has to go ahead of the request, or nil. The user
// is nil on a connection that is not logged in.
func (r *Request) BeginRedirectProbe(user *upstream.UserPool) []byte {
	if r.Spec.Flags&command.Script == 0 || r.Target.Slot == hashslot.None {
		return nil
	}
	r.redirectProbe = probeAwaited
	probe := [][]byte{[]byte("EXISTS")}
	if user == nil || !user.MayRunExists() {
		probe = [][]byte{r.Args[0], []byte(noScript), r.Args[2]} // the user's own command, with nothing to run
	}
	return resp.AppendCommand(nil, slices.Concat(probe, r.Spec.AppendKeys(nil, r.Args))...)
}

// TakeProbeReply takes a reply if it is the redirect probe's, and reports whether it was.
func (r *Request) TakeProbeReply(reply resp.Reply) bool {
	if r.redirectProbe != probeAwaited {
		return false
	}
	r.redirectProbe = probePassed
	if _, redirected := topology.ParseRedirect(reply, r.Target.Slot); redirected {
		r.redirectProbe = probeRedirected
	}
	return true
}

// ScriptRan reports whether it is a script that Redis has not redirected, whatever its reply says.
func (r *Request) ScriptRan() bool {
	return r.Spec.Flags&command.Script != 0 && r.redirectProbe != probeRedirected
}
