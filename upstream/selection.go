package upstream

import (
	"fmt"

	"github.com/nearside/nearside/internal/resp"
)

// Redis should track only what is cached (package tracking says why). A connection that
// tracks can change between tracking every read and OPTIN, and keeps its keys either way.
// Under OPTIN, with no CLIENT CACHING, it tracks nothing new. So a line changes mode ahead
// of a request that needs the other one:
//
//	CLIENT TRACKING ON        PTTL a, GET a, SET x 1, PTTL b, GET b     two fills
//	CLIENT TRACKING ON OPTIN  GET uncached, EVALSHA ...
//
// Unlike a CLIENT CACHING ahead of each key, that needs no further grant, and a run of
// fills costs Redis no further command. A fill is stored only if Redis had accepted the
// change by the time that it answered.

// Tracking says whether Redis is to track a request's keys.
type Tracking uint8

// The choices.
const (
	Untracked Tracking = iota
	Tracked
	// Indifferent is for a request that reads no key, or only keys that are cached.
	Indifferent
)

// trackingMode is the mode that a line will be in when all that it has sent has run.
type trackingMode uint8

const (
	modeFixed   trackingMode = iota // tracking is off, or the server is not known to allow changes
	modeAll                         // every read is tracked
	modeOptIn                       // no read is
	modeUnknown                     // Redis has refused a change, as it does while it is BUSY
	modeRefused                     // it will go on refusing, so the line has to be replaced
)

var (
	errModeRefused = fmt.Errorf("%w: Redis has begun to refuse CLIENT TRACKING", errClosed)

	trackAllRequest   = resp.Command("CLIENT", "TRACKING", "ON")
	trackOptInRequest = resp.Command("CLIENT", "TRACKING", "ON", "OPTIN")
)

// selectTracking changes the line's mode, if the next request needs that.
func (l *SharedConn) selectTracking(need Tracking) {
	switch {
	case need == Indifferent || l.mode == modeFixed || l.mode == modeRefused:
	case need == Tracked && l.mode != modeAll:
		l.mode = modeAll
		l.writer.queue(toModeAll{l}, Load{Replies: 1}, nil, trackAllRequest)
	case need == Untracked && l.mode != modeOptIn:
		l.mode = modeOptIn
		l.writer.queue(toModeOptIn{l}, Load{Replies: 1}, nil, trackOptInRequest)
	}
}

// toModeAll and toModeOptIn are the calls of the two changes.
type (
	toModeAll   struct{ line *SharedConn }
	toModeOptIn struct{ line *SharedConn }
)

func (c toModeAll) Reply(reply resp.Reply)   { c.line.changedMode(reply, true) }
func (c toModeOptIn) Reply(reply resp.Reply) { c.line.changedMode(reply, false) }
func (toModeAll) Done(*Hold, error)          {}
func (toModeOptIn) Done(*Hold, error)        {}

func (l *SharedConn) changedMode(reply resp.Reply, toAll bool) {
	accepted := string(reply) == resp.OK
	l.Cache.TracksReads = toAll && accepted
	switch {
	case accepted || l.mode == modeFixed || l.mode == modeRefused:
	case lasting(reply):
		l.mode = modeRefused
		l.node.server.noOptIn = l.node.server.noOptIn || reply.HasCode("ERR")
	default:
		l.mode = modeUnknown
	}
}

// beforeSurvey goes ahead of a survey on an open line, which sets the mode itself.
func (l *SharedConn) beforeSurvey(track bool) {
	l.selectTracking(Untracked)
	switch {
	case l.mode == modeFixed || l.mode == modeRefused:
	case track:
		l.mode = modeAll
	default:
		l.mode = modeFixed
	}
}

// afterSurvey takes in the reply with which a survey has turned tracking on or off.
func (l *SharedConn) afterSurvey(reply resp.Reply, track bool) {
	l.changedMode(reply, track)
	l.Cache.Selective = l.node.selectsTracking()
	if l.mode == modeFixed && l.Cache.TracksReads && l.Cache.Selective {
		l.mode = modeAll
	}
}

// selectsTracking reports whether the server's lines may change their mode.
func (n *Node) selectsTracking() bool { return n.Ordered() && !n.server.noOptIn }
