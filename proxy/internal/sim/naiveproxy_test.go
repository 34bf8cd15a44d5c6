package sim

import (
	"bytes"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// bugs are what is wrong with a naiveProxy. The zero value is a correct one.
type bugs struct {
	// cacheFor has it answer a lone GET, for that long, from a cache that Redis does not invalidate.
	cacheFor time.Duration
	// seesOwnWrites softens that: the reply to any other request empties the cache.
	seesOwnWrites bool
	// repeatsINCRBY has it send each INCRBY twice.
	repeatsINCRBY bool
	// dropsPONG has it lose the replies to PING.
	dropsPONG bool
}

// start is a Start.
func (b bugs) start(host wire.Host, cfg config.Config) Proxy {
	return &naiveProxy{bugs: b, host: host, address: cfg.Upstream.Address.Addr, cached: map[string]naiveEntry{}}
}

// naiveProxy gives each client a connection of its own, and so keeps every promise unless it has bugs.
type naiveProxy struct {
	bugs
	host    wire.Host
	address string
	cached  map[string]naiveEntry // by request
}

type naiveEntry struct {
	reply []byte
	until time.Duration
}

func (p *naiveProxy) Follow(string) {}
func (p *naiveProxy) Hits() int     { return 0 }
func (p *naiveProxy) Close()        {}

func (p *naiveProxy) Accept(client wire.Conn, _ wire.Peer) wire.Handler {
	s := &naiveSession{naiveProxy: p, client: client}
	s.redis = p.host.Dial(wire.Target{Addr: p.address}, forwarder{to: client, receive: s.fromRedis})
	return forwarder{to: s.redis, receive: s.fromClient}
}

// naiveSession is one client of a naiveProxy.
type naiveSession struct {
	*naiveProxy
	client, redis wire.Conn
	lastGET       string // the last request, if it may be cached
}

func (s *naiveSession) fromClient(data []byte) {
	s.lastGET = ""
	isLoneGET := bytes.HasPrefix(data, []byte("*2\r\n$3\r\nGET")) && bytes.Count(data, []byte("*")) == 1
	if s.cacheFor > 0 && isLoneGET {
		s.lastGET = string(data)
	}
	if entry := s.cached[s.lastGET]; s.host.Now() < entry.until {
		s.client.Write(entry.reply)
		return
	}
	s.redis.Write(data)
	if s.repeatsINCRBY && bytes.Contains(data, []byte("INCRBY")) {
		s.redis.Write(data)
	}
}

func (s *naiveSession) fromRedis(data []byte) {
	switch {
	case s.lastGET != "" && data[0] == resp.Bulk && data[1] != '-': // a string, and no null
		s.cached[s.lastGET] = naiveEntry{reply: slices.Clone(data), until: s.host.Now() + s.cacheFor}
	case s.lastGET == "" && s.seesOwnWrites:
		clear(s.cached)
	}
	if s.dropsPONG && bytes.Contains(data, []byte("PONG")) {
		return
	}
	s.client.Write(data)
}

// forwarder is the wire.Handler of one side of a naiveSession.
type forwarder struct {
	to      wire.Conn // the other side
	receive func(data []byte)
}

func (f forwarder) Receive(data []byte) { f.receive(data) }
func (f forwarder) Drained()            {}
func (f forwarder) Ended(error)         { f.to.CloseWrite() }
