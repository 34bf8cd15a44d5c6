package session

import (
	"sync"
	"time"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/localcache"
	"github.com/nearside/nearside/upstream"
)

// lookaheadDepth is how many keys of a pipeline have their entries prefetched together.
const lookaheadDepth = 16

// readRun is the reads at the start of a client's bytes. They are all planned before any
// is tested, since most of a hit's cost is waiting for memory, and those waits can overlap.
type readRun struct {
	reads   [lookaheadDepth]plannedRead
	lookups []localcache.Lookup
}

type plannedRead struct {
	coherence.Read
	parser resp.Parser // which holds its arguments
	size   int
	line   *upstream.SharedConn
}

// readRuns are shared, so that one stays in the processor's cache however many clients there are.
var readRuns = sync.Pool{New: func() any { return new(readRun) }}

// Answer implements wire.Quick. It is a short cut to the same hit test, for a client
// with nothing in flight and no state, and runs on all cores at once. It allocates
// nothing. Anything else, a self-check too, is left for Receive.
func (s *Session) Answer(p, out []byte) (taken int, replies []byte) {
	if !s.atRest() || s.phase != serving || s.hub.draining || s.topology == nil || s.topology != s.hub.router.Topology() || s.conn.Backlog() > 0 {
		return 0, out
	}
	run := readRuns.Get().(*readRun)
	r, now := &s.reader, s.hub.env.Host.Now()
	for reads := run.reads[:0]; taken < len(p) && len(out) < wire.Large && r.nextCheck > 1; reads = reads[1:] {
		if len(reads) == 0 {
			if reads = run.plan(s, p[taken:], now); len(reads) == 0 {
				break
			}
		}
		read := &reads[0]
		reply, life, ok := read.line.Cache.Hit(out, &read.Read, coherence.AtOnce, now)
		if !ok || read.Ageing(life, now) {
			break
		}
		if taken == 0 {
			read.line.CountRead()
		}
		out, taken = r.count(&read.Read, reply, len(out), read.line, life, s.who.login.RESP3, now), taken+read.size
	}
	if readRuns.Put(run); taken == len(p) {
		r.quickTrips++
	}
	return taken, out
}

// plan plans reads up to the first request that cannot be a hit, and prefetches their entries.
func (run *readRun) plan(s *Session, p []byte, now time.Duration) []plannedRead {
	var line *upstream.SharedConn
	n, lookups := 0, run.lookups[:0]
	for ; len(p) > 0 && len(lookups) < lookaheadDepth; n++ {
		read := &run.reads[n]
		read.parser.Restart(s.hub.env.Config.Limits.MaxRequestSize)
		if read.size, _ = read.parser.Next(p); read.size == 0 || len(read.parser.Args) == 0 {
			break
		}
		spec, args := command.Lookup(read.parser.Args), read.parser.Args
		if spec.Cache == command.Never {
			break
		}
		if line == nil || s.topology.IsCluster() {
			if line = s.lineAt(s.topology.SlotOf(spec, args)); line == nil || !line.ReadLately(now) {
				break
			}
		}
		if line.Cache.Plan(&read.Read, spec, args, &s.hub.env.Config.Cache); read.Mode != config.ModeCache {
			break
		}
		for _, key := range read.Keys[:min(len(read.Keys), lookaheadDepth)] {
			lookups = append(lookups, line.Cache.Lookup(key))
		}
		read.line, p = line, p[read.size:]
	}
	if run.lookups = lookups; len(lookups) > 1 {
		localcache.Prefetch(lookups)
	}
	return run.reads[:n]
}

// atRest reports whether the session is between requests, and holds no state but its login.
func (s *Session) atRest() bool {
	return s.queue.head == nil && s.in.empty() && len(s.privates.all) == 0 && s.tx.idle() && len(s.spreader.settings) == 0
}

// lineAt returns the line for a slot, if the client has joined it.
func (s *Session) lineAt(slot int) *upstream.SharedConn {
	if slot == hashslot.Mixed {
		return nil
	}
	node := s.topology.Owner(slot)
	for _, v := range s.who.visits {
		if v.node == node {
			return v.pass.Joined(s.who.login.DB)
		}
	}
	return nil
}
