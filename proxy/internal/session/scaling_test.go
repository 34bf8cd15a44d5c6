package session

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/wire"
)

const (
	benchDepth     = 16
	benchReplySize = len("$100\r\n\r\n") + 100
)

// cachedBatches returns a rig that has so many keys cached, and pipelines that read each of them once.
func cachedBatches(b *testing.B, keys int, rules ...config.Rule) (r *rig, batches [][]byte) {
	server := redistest.Start(b)
	server.Do("DEBUG", "POPULATE", fmt.Sprint(keys), "key", "100")
	r = start(b, at(server), "")
	r.driver.Do(func() {
		cfg := *r.frontend.Config()
		cfg.Cache.Rules = rules
		r.frontend.Configure(cfg)
	})
	conn := r.pipe()
	batches = make([][]byte, keys/benchDepth)
	for i := range keys {
		batches[i%len(batches)] = append(batches[i%len(batches)], redistest.Requests(fmt.Sprint("GET key:", i))...)
	}
	// The first reads fill the cache. The rest see the advisor through the burst of work with which it starts.
	replies := make([]byte, benchDepth*benchReplySize)
	for i := range 100_000 {
		exchange(b, conn, batches[i%len(batches)], replies)
	}
	return r, batches
}

// pipe returns a client that leaves it to the caller to make sense of the replies.
func (r *rig) pipe() net.Conn {
	pipe := r.driver.Pipe(func(conn wire.Conn, _ wire.Peer) wire.Handler {
		return r.frontend.Accept(conn, wire.Peer{Trusted: true})
	})
	r.t.Cleanup(func() { _ = pipe.Close() })
	return pipe
}

// exchange sends requests, and reads as many bytes as replies has.
func exchange(t testing.TB, conn net.Conn, requests, replies []byte) {
	_, err := conn.Write(requests)
	if err == nil {
		_, err = io.ReadFull(conn, replies)
	}
	if err != nil {
		t.Error(err)
	}
}

// BenchmarkHitsOnAllCores has a client in the process for each core, which sends pipelines of 16 GETs through the
// driver. Beside them, 5,000 pipelines of so many SETs are forwarded in a second. Run it with -cpu 1,2.
func BenchmarkHitsOnAllCores(b *testing.B) {
	for _, keys := range []int{benchDepth, 100_000} {
		r, batches := cachedBatches(b, keys)
		for _, writeDepth := range []int{0, 1, benchDepth} {
			b.Run(fmt.Sprintf("keys=%d/sets=%d", keys, writeDepth), func(b *testing.B) {
				hitOnAllCores(b, r, batches, writeDepth)
			})
		}
	}
}

func hitOnAllCores(b *testing.B, r *rig, batches [][]byte, writeDepth int) {
	writes := newWriteStream(b, r, writeDepth)
	before := r.hits()
	cores := runtime.GOMAXPROCS(0)
	var clients atomic.Int64
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		conn := r.pipe()
		replies := make([]byte, benchDepth*benchReplySize)
		n := int(clients.Add(1)) - 1
		for i := n * len(batches) / cores; pb.Next(); i++ {
			exchange(b, conn, batches[i%len(batches)], replies)
			if n == 0 {
				writes.sendIfDue()
			}
		}
	})
	b.StopTimer()
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*benchDepth), "ns/hit")
	b.ReportMetric(float64(writes.finish())/b.Elapsed().Seconds(), "writes/s")
	if hits := r.hits() - before; hits < uint64(b.N*benchDepth)*99/100 {
		b.Fatalf("%d hits of %d reads", hits, b.N*benchDepth)
	}
}

// writeStream is SETs at a steady rate. A goroutine of its own could not keep that while all cores are
// busy, so one of the readers sends them.
type writeStream struct {
	t        testing.TB
	conn     net.Conn
	depth    int
	pipeline []byte
	started  time.Time
	sent     int // pipelines
	reading  sync.WaitGroup
}

func newWriteStream(t testing.TB, r *rig, depth int) *writeStream {
	set := redistest.Requests("SET written " + strings.Repeat("v", 100))
	s := &writeStream{t: t, conn: r.pipe(), depth: depth, pipeline: bytes.Repeat(set, depth)}
	exchange(t, s.conn, set, make([]byte, len("+OK\r\n")))
	s.reading.Go(func() { _, _ = io.Copy(io.Discard, s.conn) })
	s.started = time.Now()
	return s
}

func (s *writeStream) sendIfDue() {
	const interval = time.Second / 5000
	if s.depth > 0 && time.Since(s.started) > time.Duration(s.sent)*interval {
		exchange(s.t, s.conn, s.pipeline, nil)
		s.sent++
	}
}

// finish waits for the replies, and returns how many writes there have been.
func (s *writeStream) finish() int {
	exchange(s.t, s.conn, redistest.Requests("QUIT"), nil)
	s.reading.Wait()
	return s.sent * s.depth
}
