package session

import (
	"math"
	"time"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// reader answers a client's reads from the cache. Whether it may is for
// coherence.Mirror.Hit to say.
type reader struct {
	s           *Session
	read        coherence.Read // the one in hand
	scratch     []byte
	scratchKeys [][]byte
	tap         advice.Tap
	nextCheck   int // hits until the next self-check
	hits        uint64
	quickTrips  uint64
}

// reconfigure draws the number of hits up to and including the next one to be
// checked, so that each is checked with the probability that is set.
func (r *reader) reconfigure(cache *config.Cache) {
	if r.nextCheck = math.MaxInt; cache.SelfCheck > 0 {
		chance := float64(r.s.hub.env.Host.Random()>>11) / (1 << 53)
		r.nextCheck = 1 + int(min(math.Log(1-chance)/math.Log1p(-cache.SelfCheck), math.MaxInt32))
	}
}

// plan makes a command the read in hand.
func (r *reader) plan(line *upstream.SharedConn, spec *command.Spec, args [][]byte) *coherence.Read {
	s := r.s
	if line.Cache.Plan(&r.read, spec, args, &s.hub.env.Config.Cache); r.read.Cached() && s.spreader.skipsCache() {
		r.read.Exclude(status.ReasonPrivate)
	}
	return &r.read
}

// answer answers a request with nothing ahead of it on its line, if that needs no Redis.
func (r *reader) answer(e *request, v *visit) bool {
	s, line := r.s, v.seat.line
	var reply resp.Reply
	switch {
	case e.tx != nil:
		reply = r.snapshot(e, line)
	case !e.isRead():
		return false
	case e.spec.Cache != command.Never:
		return r.hitAtOnce(e, line)
	case e.spec == echoSpec && len(e.args) == 2 && s.hub.answersLocally(config.LocalHandshakes):
		reply = v.pass.User().CachedHandshake(e.handshake(), s.now)
	case e.spec == pingSpec && s.hub.answersLocally(config.LocalPing) && line.AnswersPing(s.now):
		if reply = resp.Reply("+PONG\r\n"); len(e.args) == 2 {
			reply = resp.AppendBulk(nil, e.args[1])
		}
	}
	if reply != nil && s.hub.inShadow() {
		e.shadow, reply = shadowHit, nil
	}
	if reply != nil {
		e.answer(reply)
	}
	return reply != nil
}

var echoSpec, pingSpec = specOf("ECHO"), specOf("PING")

func (r *reader) hitAtOnce(e *request, line *upstream.SharedConn) bool {
	if r.plan(line, e.spec, e.args).Mode != config.ModeCache {
		return false
	}
	hit := r.hit(e, line, coherence.AtOnce)
	if hit {
		r.s.queue.set(e, done)
	}
	return hit
}

// hit gives the read in hand the hit test, and if it passes gives its request the reply.
func (r *reader) hit(e *request, line *upstream.SharedConn, turn coherence.Turn) bool {
	s := r.s
	reply, life, ok := line.Cache.Hit(e.reply[:0], &r.read, turn, s.now)
	if !ok {
		return false
	}
	if !line.ReadLately(s.now) { // so the first hit after a pause, and a few a second of steady ones
		line.Cache.SampleHit(&r.read, len(reply), s.now)
	}
	line.NoteRead(s.now)
	e.reply = r.count(&r.read, reply, 0, line, life, e.inRESP3(), s.now)
	if r.nextCheck <= 0 {
		r.reconfigure(&s.hub.env.Config.Cache)
		s.hub.refills.selfCheck(line, &r.read, e.raw)
	}
	if r.read.Ageing(life, s.now) {
		s.hub.refills.renew(line, r.read.Keys[0])
	}
	return true
}

// count takes note of a hit, whose reply is out[start:], and converts that for the
// client. It changes nothing that sessions share, but under locks of their own.
func (r *reader) count(read *coherence.Read, out []byte, start int, line *upstream.SharedConn, life localcache.Life, resp3 bool, now time.Duration) []byte {
	for _, key := range read.Keys {
		if line.NoteHit(key); r.tap.Wants(key.Hash) {
			r.tap.Read(advice.Read{Key: key.Name, Hash: key.Hash, Hit: true, Size: (len(out) - start) / len(read.Keys), Expiry: life.Expiry, Now: now})
		}
	}
	r.hits++
	r.nextCheck--
	return r.convert(read, out, start, resp3)
}

func (r *reader) convert(read *coherence.Read, out []byte, start int, resp3 bool) []byte {
	if resp3 || resp.SameInRESP2(out[start:]) {
		return out
	}
	r.scratch = append(r.scratch[:0], out[start:]...)
	if out = resp.AppendRESP2(out[:start], r.scratch, read.Spec.Shape(read.Args)); cap(r.scratch) > maxSpareBytes {
		r.scratch = nil
	}
	return out
}

// snapshot answers a transaction of reads if all of them hit, and otherwise returns nil.
// No invalidation is applied meanwhile, so it is one snapshot.
func (r *reader) snapshot(e *request, line *upstream.SharedConn) (reply resp.Reply) {
	s, tx, m := r.s, e.tx, line.Cache
	if !tx.cacheable || !s.hub.answersLocally(config.LocalTransactions) {
		return nil
	}
	mode := s.hub.env.Config.Cache.Mode
	for _, c := range tx.commands {
		if read := r.plan(line, c.spec, c.args); read.Mode != mode || !m.WouldHit(read, coherence.InTurn, s.now) {
			return nil
		}
	}
	if mode == config.ModeShadow {
		s.hub.counts.ShadowHits += uint64(len(tx.commands))
		return resp.Reply(resp.OK) // which is not used
	}
	line.NoteRead(s.now)
	reply, before := resp.AppendHeader(tx.acknowledgements(), resp.Array, len(tx.commands)), r.hits
	for _, c := range tx.commands {
		out, life, ok := m.Hit(reply, r.plan(line, c.spec, c.args), coherence.AtOnce, s.now)
		if !ok || len(out) > maxReplies {
			r.hits = before
			return nil
		}
		reply = r.count(&r.read, out, len(reply), line, life, s.who.login.RESP3, s.now)
	}
	return reply
}

// standIn is stale-if-error: it answers a read while its node cannot be reached. It also
// keeps track of the writes, whose keys are not served so.
func (r *reader) standIn(e *request, node *upstream.Node) bool {
	s := r.s
	if s.who.locked {
		return false // Redis would refuse its writes too
	}
	if !e.isRead() {
		effects := e.effectsOn(true)
		node.Coherence.NoteAttempt(&effects, s.now)
		return false
	}
	if !node.ServesStale(s.now) || !s.queue.settled() {
		return false
	}
	line := node.SharedConnFor(&s.who.login)
	a, _ := node.CachedLogin(s.who.login.Credentials, s.now)
	// safeguard: stale-login
	if line == nil || (a == nil && !s.who.visit(node).pass.Valid()) {
		return false
	}
	read := r.plan(line, e.spec, e.args)
	if read.Mode != config.ModeCache || line.Cache.WouldHit(read, coherence.AtOnce, s.now) {
		return false
	}
	reply, _, ok := line.Cache.Hit(e.reply[:0], read, coherence.Disconnected, s.now)
	if ok {
		line.ServedStale()
		s.hub.counts.StaleHits++
		e.reply = r.convert(read, reply, 0, e.inRESP3())
		s.queue.set(e, done)
	}
	return ok
}
