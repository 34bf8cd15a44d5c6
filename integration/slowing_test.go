package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// Clients that together send more than limits.max-client-memory are read more slowly. The limit here
// is the one that a container of 256 MiB gets.

const tightLimit = 32 << 20

// upload has each client send the requests at once. The function that it returns waits for that to end.
func upload(t *testing.T, clients []*conn, requests []byte) (wait func()) {
	ended := make(chan error, len(clients))
	for _, c := range clients {
		go func() { ended <- c.TrySend(requests) }()
	}
	return func() {
		t.Helper()
		var failures error
		for range clients {
			failures = errors.Join(failures, <-ended)
		}
		if failures != nil {
			t.Fatal(failures)
		}
	}
}

func TestClientsThatSendTooMuchTogetherAreSlowedAndNotClosed(t *testing.T) {
	t.Run("with the usual driver", sendTooMuchTogether)
	t.Setenv("NEARSIDE_DRIVER", "goroutines")
	t.Run("with a goroutine for each client", sendTooMuchTogether)
}

func sendTooMuchTogether(t *testing.T) {
	set := func(size int) []byte { return resp.Command("SET", "k", strings.Repeat("v", size)) }
	manyValues := append([]string{"MSET"}, slices.Repeat([]string{"k", strings.Repeat("v", 500)}, 1000)...)
	for name, c := range map[string]struct {
		clients, each int
		request       []byte
	}{
		"one value each":                {100, 1, set(500_000)},
		"values that come in one read":  {500, 1, set(100_000)},
		"values of over half the limit": {3, 1, set(18_000_000)},
		"requests of unknown length":    {100, 1, resp.Command(manyValues...)},
		"pipelines":                     {30, 100, set(20_000)},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			p := startProxy(t, upstreamAt(server.Addr), cacheWith(), fmt.Sprintf("limits: {max-client-memory: %d}", tightLimit))
			neighbour := p.dial("SET k v")
			clients := p.dialMany(c.clients, "INCR n")
			server.Do("CLIENT", "PAUSE", "60000", "WRITE") // so that nothing is given back
			wait := upload(t, clients, slices.Repeat(c.request, c.each))
			eventually(t, "the buffers fill", func() bool {
				now := p.Status()
				return now.ClientMemory >= tightLimit*2/5 || now.DroppedClients > 0
			})
			neighbour.Want("EXISTS none", "0")

			server.Do("CLIENT", "UNPAUSE")
			wait()
			replies := c.each
			// After a pause, Valkey 9.1 leaves a pipeline unrun until more arrives.
			if server.Do("INFO", "server").Info("server_name") == "valkey" {
				replies++
				for _, client := range clients {
					client.Send("SET k v")
				}
			}
			for _, client := range clients {
				client.Expect(slices.Repeat([]string{"OK"}, replies)...)
			}
			equal(t, "the number of dropped clients", p.Status().DroppedClients, 0)
		})
	}
}

func TestOnlyAClientThatMakesNoProgressIsClosedForThoseThatWait(t *testing.T) {
	t.Parallel()
	p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith(), fmt.Sprintf("limits: {max-client-memory: %d}", tightLimit))
	idle, stalled := p.dial("INCR n"), p.dial("INCR n")
	stalled.SendBytes([]byte("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$30000000\r\nand no more"))
	eventually(t, "the request is counted", func() bool { return p.Status().ClientMemory > 0 })

	waiting := p.dial()
	equal(t, "the reply", waiting.Do("SET", "k", strings.Repeat("v", 5_000_000)).Text(), "OK")
	stalled.ExpectClosed()
	idle.Want("INCR n", "3")
	equal(t, "the number of dropped clients", p.Status().DroppedClients, 1)
	contains(t, p.logText(), "no progress")
}

func TestClientsThatAskForTooMuchTogetherAreSlowedAndNotClosed(t *testing.T) {
	const clients, each, size = 20, 60, 250_000
	server := redistest.Start(t)
	storeLarge(server, clients*each, size)
	p := startProxy(t, upstreamAt(server.Addr), cacheWith("maxmemory: 1gb"), fmt.Sprintf("limits: {max-client-memory: %d}", tightLimit))
	readers := p.dialMany(clients, "INCR n")
	for i, c := range readers {
		c.Send(largeReads(i*each, each)...)
	}
	eventually(t, "the buffers fill", func() bool {
		now := p.Status()
		return now.ClientMemory >= tightLimit/4 || now.DroppedClients > 0
	})
	for _, c := range readers {
		mustReadBulks(t, c, each, size)
	}
	equal(t, "the number of dropped clients", p.Status().DroppedClients, 0)
}

func TestAClientThatSendsItsWholePipelineBeforeItReadsIsServed(t *testing.T) {
	const reads, size = 100_000, 200
	server := redistest.Start(t)
	key := strings.Repeat("k", size)
	server.Do("SET", key, key)
	p := startProxy(t, upstreamAt(server.Addr), "cache: {mode: bypass}", "limits: {max-output-buffer: 1mb}")
	c := p.dial()
	c.SendBytes(slices.Repeat(resp.Command("GET", key), reads))
	mustReadBulks(t, c, reads, size)
}

func TestSlowUploadsHoldUpNoModestRequest(t *testing.T) {
	for name, c := range map[string]struct{ clients, size, bystander int }{
		"one of over half the limit": {1, 17_000_000, 1_000_000},
		"a queue of them":            {6, 5_000_000, 10_000},
	} {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t, upstreamAt(redistest.Start(t).Addr), cacheWith(), fmt.Sprintf("limits: {max-client-memory: %d}", tightLimit))
			bystander := p.dial("INCR n")
			for _, uploader := range p.dialMany(c.clients, "INCR n") {
				uploader.SendBytes(fmt.Appendf(nil, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\nso far", c.size))
			}
			bystander.Run("INCR n") // which is read after them
			set := resp.Command("SET", "k", strings.Repeat("v", c.bystander))
			bystander.SendBytes(set[:100])
			p.dial("INCR n")
			bystander.SendBytes(set[100:])
			bystander.Expect("OK")
			equal(t, "the number of clients that were closed to let it through", p.Status().DroppedClients, 0)
		})
	}
}

// Such reads wait for the cache, and nothing shows their size until the fills have come.
func TestClientsThatWaitForTheSameLargeFillsAreSlowedAndNotClosed(t *testing.T) {
	const clients, each, size = 20, 60, 250_000
	t.Parallel()
	server := redistest.Start(t)
	storeLarge(server, each, size)
	network := startRelay(t, server.Addr)
	p := startProxy(t, upstreamAt(network.Addr), cacheWith("maxmemory: 1gb"), fmt.Sprintf("limits: {max-client-memory: %d}", tightLimit))
	readers := p.dialMany(clients, "INCR n")
	shared := sharedConnOf(t, network)

	shared.Requests.Hold()
	for _, c := range readers {
		c.Send(largeReads(0, each)...)
	}
	pipeline := int64(each * len(resp.Command("GET", "large0")))
	eventually(t, "the pipelines have been read", func() bool { return p.Status().ClientMemory >= clients*pipeline })
	shared.Release()
	for _, c := range readers {
		mustReadBulks(t, c, each, size)
	}
	equal(t, "the number of dropped clients", p.Status().DroppedClients, 0)
	atMost(t, "the number of GETs that Redis ran", server.Calls("get"), 2*each)
}
