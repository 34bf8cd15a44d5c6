package monitor

import (
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/ordering"
	"github.com/nearside/nearside/upstream/pipeline"
)

const (
	// samplesRestAfter is how long a connection goes on taking samples after its last read.
	samplesRestAfter = 10 * time.Second
	// maxRoundBytes bounds the replies of one round. The samples that are left over go first in the next.
	maxRoundBytes = 512 << 10
)

// Sampled is what a Sampler needs of its shared connection.
type Sampled interface {
	// Open reports whether the connection carries commands.
	Open() bool
	// Send queues requests.
	Send(call pipeline.Call, load pipeline.Load, prefix, requests []byte)
	// Compare checks a fill's reply against the cache, and drops what cannot be trusted if they differ.
	Compare(fill *coherence.Fill, now time.Duration) (cached bool)
	// NoteOwnReply drops what is cached if Redis has refused a read that it would refuse clients too.
	NoteOwnReply(reply resp.Reply)
}

// Sampler reads some of a shared connection's cached keys again, once in each PollInterval, and compares
// the replies with the cache. That shows a SWAPDB or a change of the ACL where no user may poll for
// them. Package coherence chooses the samples, and says when they are needed.
type Sampler struct {
	env   *Env
	conn  Sampled
	cache *coherence.Partition

	lastRead time.Duration // when a client last wanted something from the cache
	next     int           // the sample with which the next round starts

	// Of the latest round.
	sent     time.Duration // 0 while the samples rest
	inFlight int
	busy     bool // one of its reads has been answered BUSY, which shows nothing
}

// NewSampler returns the sampler of a connection and its part of the cache.
func NewSampler(env *Env, conn Sampled, cache *coherence.Partition) *Sampler {
	return &Sampler{env: env, conn: conn, cache: cache}
}

// Wake notes that the cache is being read. If the samples have been resting, they go ahead of whatever
// is sent next.
func (s *Sampler) Wake(now time.Duration) {
	wasResting := s.isResting(now)
	s.lastRead = now
	if wasResting || now-s.sent > coherence.PollLife {
		s.Tick(now)
	}
}

func (s *Sampler) isResting(now time.Duration) bool { return now-s.lastRead > samplesRestAfter }

// Tick sends a round if one is due.
func (s *Sampler) Tick(now time.Duration) {
	switch {
	case !s.conn.Open() || !s.cache.NeedsSamples() || s.inFlight > 0:
	case s.isResting(now):
		s.cache.Sampled(0)
		s.sent = 0
	case s.env.pollIsDue(s.sent, now):
		s.sendRound(now)
	}
}

func (s *Sampler) sendRound(now time.Duration) {
	s.sent = now
	s.busy = false
	samples := s.cache.NextSamples(now)
	size := 0
	for range samples {
		s.next %= len(samples)
		s.send(samples[s.next], now)
		size += samples[s.next].Size
		s.next++
		if size > maxRoundBytes {
			break
		}
	}
	if s.inFlight == 0 {
		s.cache.Sampled(now)
	}
}

func (s *Sampler) send(sample coherence.Sample, now time.Duration) {
	var read coherence.Read
	args := resp.Split(nil, sample.Request)
	s.cache.Plan(&read, sample.Spec, args, &s.env.Config().Cache)
	if !read.Cacheable() {
		return
	}
	// A sample whose entry has gone still shows whether the user may read keys like it.
	load := pipeline.Load{Expected: sample.Size, Tracking: pipeline.Untracked}
	if _, cached := s.cache.TurnFor(&read, now); cached {
		load.Tracking = pipeline.Indifferent
	}
	call := &sampleCall{sampler: s}
	load.Replies = call.fill.Begin(s.cache, &read, sample.Request, coherence.CompareOnly, now)
	s.inFlight++
	s.conn.Send(call, load, nil, sample.Request)
}

// review takes in a sample that has ended.
func (s *Sampler) review(fill *coherence.Fill, err error) {
	s.inFlight--
	if err != nil {
		return
	}
	s.conn.Compare(fill, s.env.Host.Now())
	s.conn.NoteOwnReply(fill.Reply)
	s.busy = s.busy || fill.Reply.HasCode("BUSY")
	if s.inFlight == 0 && !s.busy {
		s.cache.Sampled(s.sent)
	}
}

// sampleCall is one sample in flight.
type sampleCall struct {
	sampler *Sampler
	fill    coherence.Fill
}

func (c *sampleCall) Reply(reply resp.Reply) { c.fill.Take(reply) }

func (c *sampleCall) Done(_ *ordering.Hold, err error) {
	defer c.fill.End()
	c.sampler.review(&c.fill, err)
}
