//go:build !race

// Under the race detector, a sync.Pool drops some of its items on purpose.

package proxy_test

import (
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// A strict hit always goes through its client's queue, as a new client's first hit does.
func TestALargeHitThatWaitsItsTurnMakesNoGarbageOfItsSize(t *testing.T) {
	const size, reads = 100_000, 200
	server := redistest.Start(t)
	value := strings.Repeat("v", size)
	server.Do("SET", "k", value)
	srv := embed(t, server, "cache: {consistency: strict, self-check: 0}")
	client := dial(t, srv)
	hits(t, srv, value, func() string { return client.Do("GET", "k").Text() })

	request := redistest.Requests("GET k")
	want := "$100000\r\n" + value + "\r\n"
	reply := make([]byte, len(want))
	hitsBefore := srv.Status().Hits
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range reads {
		client.SendBytes(request)
		_, err := io.ReadFull(client.Conn, reply)
		must(t, err)
		equal(t, "whether the reply is right", string(reply) == want, true)
	}
	runtime.ReadMemStats(&after)
	perHit := (after.TotalAlloc - before.TotalAlloc) / reads
	if hits := srv.Status().Hits - hitsBefore; perHit > size/4 || hits < reads*9/10 {
		t.Errorf("%d bytes allocated for each of %d hits", perHit, hits)
	}
}
