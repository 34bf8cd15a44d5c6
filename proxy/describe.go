package proxy

import (
	"fmt"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/localcache"
)

// describeKey answers NEARSIDE KEY, for the client's own user and database.
func (s *session) describeKey(args [][]byte) []byte {
	t, err := s.currentTopology()
	if err != nil {
		return errorReply(err)
	}
	l, err := s.laneTo(t.Owner(hashslot.Of(args[0])))
	if err != nil {
		return errorReply(err)
	}
	f, key := new(fields), localcache.NewKey(args[0])
	info, cached := l.mirror.part.Inspect(key, s.now)
	if !cached {
		f.text("cached", "no")
		f.text("reason", s.whyNotCached(l, key))
		return verbatim(*f)
	}
	f.text("cached", "yes")
	addNumber(f, "size", info.Size)
	addNumber(f, "replies", info.Replies)
	addNumber(f, "ttl_ms", timeToLive(info.Life, command.Millis, s.now))
	addNumber(f, "idle_ms", info.Idle.Milliseconds())
	addNumber(f, "frequency", info.Frequency)
	return verbatim(*f)
}

func (s *session) whyNotCached(l *lane, key localcache.Key) string {
	switch t := s.cfg.Cache.For(key.Name); {
	case s.cfg.Cache.Mode == config.ModeBypass:
		return "the mode is bypass"
	case t.Mode == config.ModeBypass:
		return fmt.Sprintf("the rule for %q excludes it", s.cfg.Cache.Rules[t.Rule].Match)
	case len(key.Name) > maxKeyName:
		return fmt.Sprintf("its name has over %d bytes", maxKeyName)
	case !l.line.Tracking():
		return "Redis refuses tracking; see degraded in NEARSIDE INFO"
	case s.srv.churn.futile(key.Hash):
		return "it keeps changing before it is read again"
	}
	return "not read since it last changed, expired or was evicted, or its reply is too large to keep"
}
