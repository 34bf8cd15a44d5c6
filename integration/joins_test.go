package integration

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestAReadBesideAWholeHashsFillTakesOneTrip(t *testing.T) {
	t.Parallel()
	network := startRelay(t, redistest.Start(t).Addr)
	p := startProxy(t, upstreamAt(network.Addr, "timeout: 1m"), cacheWith())
	first, second := p.dial("HSET h f v"), p.dial("PING")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	first.Send("HGETALL h", "ECHO first")
	awaitHeld(t, shared.Replies, "first")
	second.Send("HGETALL h", "ECHO second")
	awaitHeld(t, shared.Replies, "second")
	shared.Requests.Hold()
	shared.Replies.Release()
	first.Expect("[f v]", "first")
	second.Expect("[f v]", "second")
	shared.Requests.Release()
	p.warm(second, "HGETALL h", "[f v]")
}
