package upstream

import (
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

const (
	// restAfter is how long a line goes on taking samples after its last read.
	restAfter = 10 * time.Second
	// maxRoundBytes bounds the replies of one round. Those left over go first in the next.
	maxRoundBytes = 512 << 10
)

// sampler repeats a line's samples once a second, and compares them with the cache.
// coherence/samples.go says why.
type sampler struct {
	read     time.Duration // when a client last wanted something from the cache
	sent     time.Duration // when the latest round was
	inFlight int           // of that round's reads
	busy     bool          // one of them has been answered BUSY, which shows nothing
	next     int           // the sample with which the next round starts
}

// WakeSampler notes that the line is being read. If its samples have been resting, they go
// ahead of whatever is sent next.
func (l *SharedConn) WakeSampler(now time.Duration) { l.sampler.wake(l, now) }

func (s *sampler) wake(l *SharedConn, now time.Duration) {
	resting := now-s.read > restAfter
	s.read = now
	if resting || now-s.sent > coherence.PollLife {
		s.tick(l, now)
	}
}

func (s *sampler) tick(l *SharedConn, now time.Duration) {
	switch {
	case !l.Open() || !l.Cache.NeedsSamples() || s.inFlight > 0:
	case now-s.read > restAfter:
		l.Cache.Sampled(0)
		s.sent = 0
	case now-s.sent > auditEvery-l.node.env.tick()/2: // a little early, since the next tick would be late
		s.sendRound(l, now)
	}
}

func (s *sampler) sendRound(l *SharedConn, now time.Duration) {
	s.sent = now
	s.busy = false
	samples, bytes := l.Cache.NextSamples(now), 0
	for range samples {
		s.next %= len(samples)
		s.send(l, samples[s.next], now)
		bytes += samples[s.next].Size
		s.next++
		if bytes > maxRoundBytes {
			break
		}
	}
	if s.inFlight == 0 {
		l.Cache.Sampled(now)
	}
}

func (s *sampler) send(l *SharedConn, sample coherence.Sample, now time.Duration) {
	var read coherence.Read
	args := resp.Split(nil, sample.Request)
	l.Cache.Plan(&read, command.Lookup(args), args, &l.node.env.Config.Cache)
	if !read.Cached() {
		return
	}
	// One that is no longer cached still shows whether the user may read its like.
	load := Load{Expected: sample.Size, Tracking: Untracked}
	if _, cached := l.Cache.TurnFor(&read, now); cached {
		load.Tracking = Indifferent
	}
	call := &sampleCall{line: l}
	load.Replies = call.fill.Begin(l.Cache, &read, sample.Request, false, now)
	s.inFlight++
	l.Send(call, load, nil, sample.Request)
}

// sampleCall is one sample on its line.
type sampleCall struct {
	line *SharedConn
	fill coherence.Fill
}

func (c *sampleCall) Reply(reply resp.Reply) { c.fill.Take(reply) }

func (c *sampleCall) Done(_ *Hold, err error) {
	defer c.fill.End()
	l, s := c.line, &c.line.sampler
	s.inFlight--
	if err != nil {
		return
	}
	l.Compare(&c.fill, l.node.env.Host.Now())
	l.NoteOwnReply(c.fill.Reply)
	s.busy = s.busy || c.fill.Reply.HasCode("BUSY")
	if s.inFlight == 0 && !s.busy {
		l.Cache.Sampled(s.sent)
	}
}

// Compare holds a fill's reply against the cache, and reports whether that had the read. If it
// was wrong, Redis has changed without saying so, and no entry of the node can be trusted.
func (l *SharedConn) Compare(fill *coherence.Fill, now time.Duration) (cached bool) {
	const longestLogged = 256
	cached, wrong := fill.Compare(now)
	if !wrong {
		return cached
	}
	env, key := l.node.env, fill.Read.Keys[0].Name
	env.Store.Counts.Mismatches++
	env.Log.Warn("the cache differed from Redis, and its entries were dropped",
		zap.String("command", fill.Read.Spec.Name), zap.ByteString("key", key[:min(len(key), longestLogged)]))
	// safeguard: mismatch
	l.node.Clear(status.CauseMismatch)
	return cached
}

// NoteOwnReply takes the reply to a request of the proxy's own about keys that have been cached.
// If Redis refuses that, it would refuse their clients too.
func (l *SharedConn) NoteOwnReply(reply resp.Reply) {
	switch {
	case !reply.IsError():
	case reply.HasCode("BUSY"): // the lease sees to that
	case reply.HasCode("WRONGTYPE") || reply.HasCode("ERR"): // it is about the one request
	case !reply.HasCode("NOPERM"): // such as CLUSTERDOWN
		// safeguard: refusal-clears
		l.Cache.Clear(status.CauseTopology)
	// safeguard: own-read-refused
	case !l.account.grants.Polled(): // or else ACL GETUSER tells what has changed
		l.account.clear()
		l.account.forgetAnswers()
	}
}
