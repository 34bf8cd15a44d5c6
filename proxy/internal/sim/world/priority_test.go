package world_test

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// recorder adds what it receives to a log.
type recorder struct{ log *string }

func (r recorder) Receive(p []byte) { *r.log += string(p) }
func (r recorder) Drained()         {}
func (r recorder) Ended(error)      {}

// readsAfterAFreeze returns the order in which a frozen proxy reads a push and a later request.
func readsAfterAFreeze(seed uint64, priority bool) string {
	var log string
	var ignored string
	w := world.New(seed)
	link := world.Link{Delay: time.Millisecond}
	redis := w.Machine("redis", link)
	proxy := w.Machine("proxy", link)
	client := w.Machine("client", link)
	var pushes wire.Conn
	redis.Listen("redis", func(c wire.Conn, _ wire.Peer) wire.Handler {
		pushes = c
		return recorder{&ignored}
	})
	proxy.Listen("proxy", func(wire.Conn, wire.Peer) wire.Handler { return recorder{&log} })
	proxy.Dial(wire.Target{Addr: "redis", Priority: priority}, recorder{&log})
	requests := client.Dial(wire.Target{Addr: "proxy"}, recorder{&ignored})
	w.Run(time.Second)

	proxy.Freeze(time.Second)
	redis.Do(func() { pushes.Write([]byte("push ")) })
	w.Run(time.Millisecond)
	client.Do(func() { requests.Write([]byte("request ")) })
	w.Run(2 * time.Second)
	return log
}

func TestOnlyAConnectionWithPriorityIsAlwaysReadAheadOfClients(t *testing.T) {
	overtaken := false
	for seed := range uint64(20) {
		got := readsAfterAFreeze(seed, true)
		if got != "push request " {
			t.Fatalf("seed %d: read %q", seed, got)
		}
		if readsAfterAFreeze(seed, false) == "request push " {
			overtaken = true
		}
	}
	if !overtaken {
		t.Error("without priority, no request overtook the push")
	}
}
