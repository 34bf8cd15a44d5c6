package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/check"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Program is a few requests on the keys a and b, which start as "old".
type Program struct {
	Roles []Role
	Cache []string // keys under cache, as "name: value"
	// Ticks is how often two milliseconds may pass, and Cuts how many connections to Redis may be cut.
	Ticks, Cuts int
}

// Role is one client's part. Its texts are like a habit's, with nothing to fill in.
type Role struct {
	Proxy   int    // from 1; 0 is Redis itself
	Prepare string // runs before the orders part
	Play    string
}

// move is one event that may come next.
type move struct {
	// at is where it happens. Moves on different machines have the same outcome in either
	// order, and nil stands for all machines.
	at   *world.Machine
	name moveName
	make func()
}

// moveName is the same in each replay.
type moveName struct {
	kind  string
	index int
}

// fork is a point at which orders part.
type fork struct {
	moves, taken int
}

// Explore runs a program in every order of its events: a client sends a pipeline, Redis
// reads one request, a proxy reads one frame, time passes, or a connection is cut. Orders
// that differ only between machines are run once. It returns how many it ran.
func (p Program) Explore(start Start) (orders int, err error) {
	var path []fork
	for {
		play := p.open(start, false)
		var whole bool
		if path, whole = play.follow(path); whole {
			orders++
		}
		if play.truth.Violation != nil {
			play = p.open(start, true)
			play.follow(path)
			return orders, fmt.Errorf("%w\n%s", play.truth.Violation, play.trace.last(60))
		}
		for len(path) > 0 && path[len(path)-1].taken+1 >= path[len(path)-1].moves {
			path = path[:len(path)-1]
		}
		if len(path) == 0 {
			return orders, nil
		}
		path[len(path)-1].taken++
	}
}

// play is one run of a program.
type play struct {
	*stage
	ticks, cuts int
	strict      bool
	players     []*player
	upstream    []*world.Conn // the proxies' connections to Redis; those dialled later are not held
}

type player struct {
	*client
	entrance *entrance
	steps    [][][]string
}

func (pl *player) proceed() {
	pl.entrance.clients.Do(func() {
		for _, words := range pl.steps[0] {
			pl.send(resp.Command(words...))
		}
	})
	pl.steps = pl.steps[1:]
}

func (pl *player) ready() bool { return !pl.closed && pl.Waiting() == 0 && len(pl.steps) > 0 }
func (pl *player) done() bool  { return pl.closed || (pl.Waiting() == 0 && len(pl.steps) == 0) }

func (p Program) open(start Start, record bool) *play {
	s := setting{Cache: append([]string{"self-check: 0", "maxmemory: 1mb"}, p.Cache...), Link: world.Link{Delay: time.Microsecond}}
	for _, role := range p.Roles {
		s.Proxies = max(s.Proxies, role.Proxy)
	}
	play := &play{stage: newStage(s, start), ticks: p.Ticks, cuts: p.Cuts, strict: strings.Contains(fmt.Sprint(p.Cache), "strict")}
	play.do("MSET a old b old")
	for _, role := range p.Roles {
		pl := &player{entrance: play.direct}
		if role.Proxy > 0 {
			pl.entrance = &play.nodes[role.Proxy-1].entrance
		}
		pl.client = play.dial(pl.entrance, func(resp.Reply) {})
		play.players = append(play.players, pl)
		play.perform(pl, role.Prepare)
		pl.steps = pipelines(role.Play)
	}
	if play.world.Run(time.Millisecond); record {
		play.record()
	}
	for _, c := range play.world.Conns() {
		if slices.ContainsFunc(play.nodes, func(n *node) bool { return n.machine == c.Machine() }) {
			c.In().Hold()
			c.Out().Hold()
			play.upstream = append(play.upstream, c)
		}
	}
	if p.Cuts > 0 {
		play.truth.FaultsUntil = play.world.Now() + time.Hour
	}
	return play
}

func (p *play) over() bool {
	return !slices.ContainsFunc(p.players, func(pl *player) bool { return !pl.done() })
}

// perform runs requests with no choice of order.
func (p *play) perform(pl *player, text string) {
	for pl.steps = pipelines(text); pl.ready(); {
		pl.proceed()
		if p.run(patience, func() bool { return pl.closed || pl.Waiting() == 0 }); !pl.closed && pl.Waiting() > 0 {
			p.truth.Fail(check.Service, "no reply to %s", pl.OldestWaiting())
		}
	}
}

// follow takes the forks of a path and then the first way at each new one. It returns the
// longer path, and whether it led to the end.
func (p *play) follow(path []fork) (_ []fork, whole bool) {
	defer p.close()
	var asleep []moveName // an equivalent order that goes on so has been tried
	for depth := 0; p.truth.Violation == nil && !p.over(); depth++ {
		all := p.await()
		awake := slices.DeleteFunc(slices.Clone(all), func(m move) bool { return slices.Contains(asleep, m.name) })
		if len(awake) == 0 {
			return path, false
		}
		if depth == len(path) {
			path = append(path, fork{moves: len(awake)})
		}
		chosen, earlier := awake[path[depth].taken], awake[:path[depth].taken]
		var next []moveName
		for _, m := range all {
			tried := slices.Contains(asleep, m.name) || slices.ContainsFunc(earlier, func(e move) bool { return e.name == m.name })
			if tried && m.at != nil && chosen.at != nil && m.at != chosen.at {
				next = append(next, m.name)
			}
		}
		asleep = next
		chosen.make()
		p.world.Run(4 * time.Microsecond)
	}
	p.finish()
	return path, true
}

// await returns the moves that may come next, and lets time pass while only timers can help.
func (p *play) await() []move {
	for limit := p.world.Now() + patience; ; p.world.Run(2 * time.Microsecond) {
		if p.passToken() {
			continue
		}
		if moves := p.moves(); len(moves) > 0 {
			return append(moves, p.mishaps()...)
		}
		if p.over() {
			return []move{{make: func() {}}}
		}
		if !p.world.Step(limit) {
			p.truth.Fail(check.Service, "a client waits, and nothing more can happen")
			return nil
		}
	}
}

// tokenFrame is PING with a token, or its reply.
var tokenFrame = regexp.MustCompile(`^(\*2\r\n\$4\r\nPING\r\n)?\$16\r\n[0-9a-f]{16}\r\n`)

// passToken lets a pooled connection's token through, if one is next, and reports whether it has.
// It touches no key, and its orders would multiply all the others.
func (p *play) passToken() bool {
	for _, c := range p.upstream {
		for _, pipe := range []*world.Pipe{c.Out(), c.In()} {
			frame := tokenFrame.Find(pipe.Unread())
			if frame != nil && !c.HasPriority() {
				pipe.Pass(len(frame))
				return true
			}
		}
	}
	return false
}

func (p *play) moves() (moves []move) {
	for i, pl := range p.players {
		if pl.ready() {
			m := move{pl.conn.Peer().Machine(), moveName{"send", i}, pl.proceed}
			if p.strict || pl.entrance == p.direct { // what it may show depends on Redis's present
				m.at = nil
			}
			moves = append(moves, m)
		}
	}
	for _, c := range p.upstream {
		for _, to := range []*world.Conn{c.Peer(), c} {
			pipe := to.In()
			n, _ := new(resp.Scanner).Next(pipe.Unread()) // Redis's and the proxy's frames are well formed
			if n > 0 || pipe.Ending() {
				moves = append(moves, move{to.Machine(), moveName{to.Machine().Name, c.ID}, func() { pipe.Pass(max(n, 1)) }})
			}
		}
	}
	return moves
}

func (p *play) mishaps() (moves []move) {
	if p.ticks > 0 {
		moves = append(moves, move{name: moveName{kind: "tick"}, make: func() {
			p.ticks--
			p.world.Run(2 * time.Millisecond)
		}})
	}
	for _, c := range p.upstream {
		if p.cuts > 0 && (p.primary.Tracks(c.Peer()) || len(c.In().Unread())+len(c.Out().Unread()) > 0) {
			moves = append(moves, move{name: moveName{"cut", c.ID}, make: func() {
				p.cuts--
				p.note(fmt.Sprint("FAULT cut #", c.ID))
				c.Cut(0)
			}})
		}
	}
	return moves
}

// finish has each client read both keys, so that a wrong entry shows: at once, and again
// when all that is held has arrived.
func (p *play) finish() {
	const both = "GET a; GET b"
	for _, pl := range p.players {
		if pl.steps = pipelines(both); pl.ready() {
			pl.proceed()
		}
	}
	p.world.Run(0)
	for _, c := range p.upstream {
		c.In().Release()
		c.Out().Release()
	}
	p.run(patience, p.over)
	p.world.Run(5 * time.Millisecond)
	p.truth.MaxRoundTrip = time.Millisecond
	for _, pl := range p.players {
		if !pl.done() {
			p.truth.Fail(check.Service, "no reply to %s", pl.OldestWaiting())
		}
		p.perform(pl, both)
	}
}
