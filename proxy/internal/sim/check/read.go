package check

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// ttlSlack is how low a cached TTL may be.
const ttlSlack = 10 * time.Millisecond

// sight is what a reply says of one key.
type sight struct {
	key   *history
	kind  kind
	reply resp.Reply
	field []byte // of HGET
}

// reading is one reply to reads, which must be one snapshot.
type reading struct {
	*request
	sights []sight
}

// add takes a read's reply apart, and reports whether it has the right shape.
func (g *reading) add(read *request, reply resp.Reply) bool {
	s, keys := g.session, read.args[1:]
	if read.kind != mget {
		x := sight{key: s.truth.key(s.db, keys[0]), kind: read.kind, reply: reply}
		if read.kind == hget {
			x.field = keys[1]
		}
		g.sights = append(g.sights, x)
		return true
	}
	if reply[0] != resp.Array || reply.Len() != len(keys) {
		return false
	}
	for element := range reply.Elements() {
		g.sights = append(g.sights, sight{key: s.truth.key(s.db, keys[0]), kind: mget, reply: element})
		keys = keys[1:]
	}
	return true
}

// bySlot divides the reading.
func (g *reading) bySlot() []reading {
	var parts []reading
	for _, x := range g.sights {
		i := slices.IndexFunc(parts, func(part reading) bool { return part.sights[0].key.slot == x.key.slot })
		if i < 0 {
			i = len(parts)
			parts = append(parts, reading{request: g.request})
		}
		parts[i].sights = append(parts[i].sights, x)
	}
	return parts
}

// node returns the node whose values a reading of one slot shows. That is unknown if the
// slot has moved so lately that a value from its old node may still be served.
func (g *reading) node() int {
	since := g.sent
	for _, x := range g.sights {
		fresh, _ := g.session.proxy.freshness(x.key, g.sent)
		since = min(since, fresh)
	}
	return g.sights[0].key.slot.nodeSince(since)
}

// order returns the least safe order of the keys. Each value may be a hit, which shows
// what an earlier reply about that key alone has shown.
func (g *reading) order() config.Order {
	order := config.OrderAll
	for _, x := range g.sights {
		order = max(order, x.key.order)
	}
	return order
}

// says reports whether Redis gives this reply for a value, at some time from sent on.
func (g *reading) says(x *sight, v *model.Value, sent time.Duration) bool {
	n, isInt := x.reply.Int()
	switch {
	case (x.kind == get && len(v.Items) > 0) || (x.kind == llen && v.Text != nil):
		return x.reply.HasCode("WRONGTYPE")
	case (x.kind == get || x.kind == mget) && v.Text == nil:
		return string(x.reply) == g.session.null("$-1\r\n")
	case x.kind == get || x.kind == mget:
		return x.reply[0] == resp.Bulk && bytes.Equal(x.reply.Text(), v.Text)
	case !isInt:
		return false
	case x.kind == llen:
		return n == int64(len(v.Items))
	case x.kind == exists:
		return (n == 1 && v.Exists()) || (n == 0 && !v.Exists())
	case !v.Exists():
		return n == -2
	case v.Expires == 0:
		return n == -1
	}
	least, most := max(v.TTL(g.session.truth.now()+ttlSlack), 0), v.TTL(sent)
	if x.kind == ttl {
		least, most = (least+500)/1000, (most+500)/1000
	}
	return least <= n && n <= most
}

// shows reports whether a sight fits version i of its key, for a read sent at that time.
func (g *reading) shows(x *sight, i int, sent time.Duration) bool {
	v := &x.key.versions[i].Value
	if x.key.versions[i].raced {
		sent = min(sent, x.key.versions[i].at)
	}
	if x.kind == hget || x.kind == hgetall { // the simulator's hashes have no TTL of their own
		return g.saysOfHash(x, v, fieldWindow{from: sent, to: x.key.heldUntil(i, g.session.truth.now())})
	}
	return ((v.Expires == 0 || sent < v.Expires) && g.says(x, v, sent)) ||
		(x.key.expired(i, g.session.truth.now()) && g.says(x, &model.Value{}, sent))
}

// earliest returns the first step, from floor on, at which a sight fits, or -1.
func (g *reading) earliest(x *sight, floor int, since time.Duration) int {
	for i := x.key.oldest(g.request, floor, since); i < len(x.key.versions); i++ {
		if g.shows(x, i, g.sent) {
			return max(floor, x.key.versions[i].from)
		}
	}
	return -1
}

// place returns the first step, from floor on, that fits the whole reading, or -1. Keys
// that are exempt from promise 4 are placed each on its own.
func (g *reading) place(floor int) int {
	p := g.session.proxy
	snapshot := !slices.ContainsFunc(g.sights, func(x sight) bool {
		_, ordered := p.freshness(x.key, g.sent)
		return !ordered
	})
	for i, agreed := 0, 0; agreed < len(g.sights); i = (i + 1) % len(g.sights) {
		x, from := &g.sights[i], floor
		since, ordered := p.freshness(x.key, g.sent)
		if !ordered {
			from = 0
		}
		step := g.earliest(x, from, since)
		if step < 0 {
			return -1
		}
		if agreed++; snapshot && step > floor {
			floor, agreed = step, 1
		}
	}
	return floor
}

// fitsExpired reports whether a sight would fit what its proxy has written, but for a TTL.
func (g *reading) fitsExpired(x *sight) bool {
	for i := x.key.oldest(g.request, 0, 0); i < len(x.key.versions); i++ {
		if g.shows(x, i, 0) {
			return true
		}
	}
	return false
}

// blame returns the promise that a reading with no place breaks.
func (g *reading) blame(floor mark) (Promise, string) {
	for i := range g.sights {
		x := &g.sights[i]
		fits := func(from int, sent time.Duration) bool {
			for ; from < len(x.key.versions) && !g.shows(x, from, sent); from++ {
				continue
			}
			return from < len(x.key.versions)
		}
		since, ordered := g.session.proxy.freshness(x.key, g.sent)
		switch {
		case !fits(0, 0):
			return SameBytes, "the key never held that"
		case !fits(0, g.sent):
			return NeverPastExpiry, "its time had run out"
		case g.earliest(x, 0, 0) < 0 && g.fitsExpired(x):
			return NeverPastExpiry, "a write that this proxy had answered gave it a TTL, which had run out"
		case g.earliest(x, 0, 0) < 0:
			return WritesAreSeen, "a write that this proxy had answered replaced it"
		case ordered && g.earliest(x, floor.step, 0) < 0:
			return NeverBehind, "this proxy had delivered something later: " + floor.String()
		case g.earliest(x, 0, since) < 0:
			return BoundedStaleness, "it had been replaced for over " + (g.sent - since).String()
		}
	}
	return SameBytes, "the keys did not hold that together"
}
