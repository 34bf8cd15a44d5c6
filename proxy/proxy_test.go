package proxy

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
)

// Most of the proxy's tests are in integration/. These need to reach inside.

func start(t testing.TB, upstream, more string) *Server {
	t.Helper()
	cfg, err := config.Parse("test.yaml", fmt.Appendf(nil,
		"listen: 127.0.0.1:0\nupstream: {url: 'redis://%s'}\ncache: {max-staleness: 1h, self-check: 0}\n%s", upstream, more))
	if err != nil {
		t.Fatal(err)
	}
	srv := New(cfg, zap.NewNop())
	if err := srv.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		srv.Shutdown(ctx)
	})
	return srv
}

// tcpPair returns a new session that nothing serves yet, and its client's end.
func tcpPair(t testing.TB, srv *Server, as func(net.Conn) net.Conn) (*session, net.Conn, *redistest.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	client := redistest.Dial(t, listener.Addr().String())
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = accepted.Close() })
	conn := as(accepted)
	return srv.register(conn), conn, client
}

// feed has a session take requests as if it had read them.
func feed(t testing.TB, s *session, requests []byte) {
	for len(requests) > 0 {
		n := copy(s.conn.In.Space(0), requests)
		s.conn.In.Commit(n)
		if _, err := s.Input(); err != nil {
			t.Error(err)
		}
		requests = requests[n:]
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	srv := start(t, redistest.Start(t).Addr, "")
	s, _, client := tcpPair(t, srv, func(c net.Conn) net.Conn { return c })
	feed(t, s, redistest.Requests("SET k v", "HSET h f v", "ZADD z 1 a"))
	client.Expect("OK", "1", "1")
	reads := []string{"GET k", "GET none", "MGET k none", "TTL k", "HGET h f", "HGETALL h", "ZRANGE z 0 -1 WITHSCORES", "EXISTS k h"}
	batch := redistest.Requests(reads...)
	size := 0
	redistest.Eventually(t, "all reads hit", func() bool {
		before := srv.Status().Hits
		feed(t, s, batch)
		size = 0
		for range reads {
			size += len(client.Next())
		}
		return srv.Status().Hits-before == uint64(len(reads))
	})
	const runs = 500
	replies, before := make([]byte, size), srv.Status().Hits
	allocations := testing.AllocsPerRun(runs, func() {
		feed(t, s, batch)
		// One read takes them all, since they were written in one piece.
		if n, err := client.Read(replies); n != size {
			t.Fatalf("read %d of %d bytes: %v", n, size, err)
		}
	})
	if hits := srv.Status().Hits - before; allocations > 0 || hits != uint64((runs+1)*len(reads)) {
		t.Errorf("%v allocations a batch, and %d hits", allocations, hits)
	}
}

func TestAPanicClosesOneClientAlone(t *testing.T) {
	srv := start(t, redistest.Start(t).Addr, "")
	addr := srv.Addrs()[0].String()
	victim := redistest.Dial(t, addr)
	victim.Want("GET k", "nil")
	s := srv.allSessions()[0]
	other := redistest.Dial(t, addr)
	other.Want("GET k", "nil")
	s.locking(func() { s.lanes[0].mirror = nil })
	victim.Send("GET k")
	victim.ExpectClosed()
	other.Want("GET k", "nil")
	if status := srv.Status(); status.DroppedClients != 1 || status.Hits != 2 {
		t.Errorf("%d clients dropped, and %d hits", status.DroppedClients, status.Hits)
	}
}

// remote is a loopback connection that claims to come from another host.
type remote struct{ net.Conn }

func (remote) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestProtectedModeKeepsOtherHostsFromAPasswordlessRedis(t *testing.T) {
	open, guarded := redistest.Start(t), redistest.Start(t, "requirepass secret")
	for _, c := range []struct{ upstream, setting, command, want string }{
		{open.Addr, "", "PING", "-DENIED Nearside is in protected mode…"},
		{open.Addr, "protected-mode: false", "PING", "PONG"},
		{guarded.Addr, "", "AUTH secret", "OK"},
	} {
		srv := start(t, c.upstream, c.setting)
		s, conn, client := tcpPair(t, srv, func(c net.Conn) net.Conn { return remote{c} })
		go srv.serve(conn, s)
		client.Want(c.command, c.want)
	}
}

// BenchmarkHit takes batches of 16 GETs from parsing to the socket's door. Run it
// with -cpu 1,2 to see how hits scale.
func BenchmarkHit(b *testing.B) {
	const keys, depth = 100_000, 16
	server := redistest.Start(b)
	server.Do("DEBUG", "POPULATE", fmt.Sprint(keys), "key", "100")
	srv := start(b, server.Addr, "")
	client := redistest.Dial(b, srv.Addrs()[0].String())
	batches := make([][]byte, keys/depth)
	for i := range keys {
		batches[i%len(batches)] = append(batches[i%len(batches)], redistest.Requests(fmt.Sprint("GET key:", i))...)
	}
	for _, batch := range batches {
		client.SendBytes(batch)
		for range bytes.Count(batch, []byte("GET")) {
			client.Next()
		}
	}
	var clients atomic.Int64
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		near, _ := net.Pipe()
		s := srv.register(near)
		s.conn.Close() // so that replies are dropped
		for i := int(clients.Add(1)) * len(batches) / 2; pb.Next(); i++ {
			feed(b, s, batches[i%len(batches)])
		}
	})
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*depth), "ns/hit")
	if hits := srv.Status().Hits; hits != uint64(b.N*depth) {
		b.Fatalf("%d hits of %d reads", hits, b.N*depth)
	}
}

func TestGoingIdleLosesNoReplyThatAwaitsItsFlush(t *testing.T) {
	s, _, client := tcpPair(t, start(t, redistest.Start(t).Addr, ""), func(c net.Conn) net.Conn { return c })
	s.locking(func() { s.answer([]byte("+late\r\n")) })
	s.Idle()
	client.Expect("late")
}

func TestCommandsInFlightOnAPrivateConnectionAreBounded(t *testing.T) {
	server := redistest.Start(t)
	srv := start(t, server.Addr, "limits: {max-in-flight: 10}")
	client := redistest.Dial(t, srv.Addrs()[0].String())
	client.SendBytes(append(redistest.Requests("BLPOP q 0"), bytes.Repeat(redistest.Requests("WATCH k"), 100)...))
	redistest.Eventually(t, "the session waits with ten commands out", func() (waits bool) {
		for _, s := range srv.allSessions() {
			s.locking(func() { waits = s.phase == parked && len(s.privates[0].expected) == 10 })
		}
		return waits
	})
	server.Do("RPUSH", "q", "job")
	client.Expect(append([]string{"[q job]"}, slices.Repeat([]string{"OK"}, 100)...)...)
}
