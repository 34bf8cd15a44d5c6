package upstream

import (
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/identity"
	"github.com/nearside/nearside/upstream/pipeline"
	"github.com/nearside/nearside/upstream/redisconn"
)

// Redis should track only what is cached (package tracking says why). A connection that tracks can change
// between tracking every read and OPTIN, and keeps its keys either way. Under OPTIN, with no CLIENT
// CACHING, it tracks nothing new. So a shared connection changes mode ahead of a request that needs the
// other one:
//
//	CLIENT TRACKING ON        PTTL a, GET a, SET x 1, PTTL b, GET b     two fills
//	CLIENT TRACKING ON OPTIN  GET uncached, EVALSHA ...
//
// Unlike a CLIENT CACHING ahead of each key, that needs no further grant, and a run of fills costs Redis
// no further command. A fill is stored only if Redis had accepted the change by the time that it answered.

// trackingMode is the mode that a shared connection will be in when all that it has sent has run.
//
//	modeFixed ── a capability probe turns tracking on, where modes can change ──▶ modeAll
//	modeAll, modeOptIn, modeUnknown ── a request needs a mode ──▶ modeAll or modeOptIn
//	                                ── Redis refuses a change for the moment ──▶ modeUnknown
//	                                ── Redis refuses one for good ──▶ modeRefused
//	                                ── a capability probe turns tracking off ──▶ modeFixed
type trackingMode uint8

const (
	modeFixed   trackingMode = iota // tracking is off, or the server is not known to allow changes
	modeAll                         // every read is tracked
	modeOptIn                       // no read is
	modeUnknown                     // as after BUSY
	modeRefused                     // the connection has to be replaced
)

var (
	trackAllRequest   = resp.Command("CLIENT", "TRACKING", "ON")
	trackOptInRequest = resp.Command("CLIENT", "TRACKING", "ON", "OPTIN")
)

// modeSwitch changes a shared connection's trackingMode, and tells its cache when reads are tracked.
type modeSwitch struct {
	mode   trackingMode
	writer *pipeline.Writer
	cache  *coherence.Partition
	server *identity.Server
}

func (s *modeSwitch) canChange() bool { return s.mode != modeFixed && s.mode != modeRefused }

// prepare changes the mode, if the next request needs that.
func (s *modeSwitch) prepare(need Tracking) {
	switch {
	case !s.canChange():
	case need == Tracked && s.mode != modeAll:
		s.mode = modeAll
		s.writer.Send(toModeAll{s}, Load{Replies: 1}, nil, trackAllRequest)
	case need == Untracked && s.mode != modeOptIn:
		s.mode = modeOptIn
		s.writer.Send(toModeOptIn{s}, Load{Replies: 1}, nil, trackOptInRequest)
	}
}

// takeReply takes in the reply to a request after which reads are meant to be Tracked or Untracked.
func (s *modeSwitch) takeReply(reply resp.Reply, reads Tracking) {
	accepted := string(reply) == resp.OK
	s.cache.TracksReads = accepted && reads == Tracked
	switch {
	case accepted || !s.canChange():
	case redisconn.IsLasting(reply):
		s.mode = modeRefused
		if reply.HasCode("ERR") { // the server refuses it, and not only this user's ACL
			s.server.NoOptIn = true
		}
	default:
		s.mode = modeUnknown
	}
}

// beforeProbe goes ahead of a capability probe, whose reads must not be tracked, and which sets the mode itself.
func (s *modeSwitch) beforeProbe(reads Tracking) {
	s.prepare(Untracked)
	switch {
	case !s.canChange():
	case reads == Tracked:
		s.mode = modeAll
	default:
		s.mode = modeFixed
	}
}

// afterProbe takes in the replies to a capability probe.
func (s *modeSwitch) afterProbe(replies capability.Replies, reads Tracking) {
	s.takeReply(replies.Tracking(), reads)
	if replies.Unsettled() {
		return
	}
	s.cache.Selective = s.server.SwitchesTracking()
	if s.mode == modeFixed && s.cache.TracksReads && s.cache.Selective {
		s.mode = modeAll
	}
}

// toModeAll and toModeOptIn are the calls of the two changes. Each is one pointer, so sending one
// allocates nothing.
type (
	toModeAll   struct{ modes *modeSwitch }
	toModeOptIn struct{ modes *modeSwitch }
)

func (c toModeAll) Reply(reply resp.Reply)   { c.modes.takeReply(reply, Tracked) }
func (c toModeOptIn) Reply(reply resp.Reply) { c.modes.takeReply(reply, Untracked) }
func (toModeAll) Done(*Hold, error)          {}
func (toModeOptIn) Done(*Hold, error)        {}
