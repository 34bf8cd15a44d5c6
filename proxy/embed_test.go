package proxy_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/proxy"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func start(t testing.TB, yaml string) *proxy.Server {
	t.Helper()
	cfg, err := proxy.ParseConfig([]byte(yaml))
	must(t, err)
	srv := proxy.New(cfg, nil)
	must(t, srv.Start())
	t.Cleanup(func() { srv.Shutdown(t.Context()) }) // which has ended by then
	return srv
}

func embed(t testing.TB, server *redistest.Server, more string) *proxy.Server {
	t.Helper()
	srv := start(t, fmt.Sprintf("listen: []\nupstream: {url: 'redis://%s'}\n%s", server.Addr, more))
	equal(t, "the number of listeners", len(srv.Addrs()), 0)
	return srv
}

func dial(t testing.TB, srv *proxy.Server) *redistest.Conn {
	t.Helper()
	conn, err := srv.DialContext(t.Context(), "", "")
	must(t, err)
	client := redistest.Over(t, conn)
	t.Cleanup(client.Close)
	return client
}

type dialer func(ctx context.Context, network, addr string) (net.Conn, error)

func newRueidis(t testing.TB, dial dialer, ownCache bool) rueidis.Client {
	t.Helper()
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{"nearside"}, ForceSingleClient: true, DisableCache: !ownCache,
		DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return dial(ctx, "tcp", addr)
		},
	})
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// hits waits until a read gives the value as a hit.
func hits(t testing.TB, srv *proxy.Server, want string, read func() string) {
	t.Helper()
	redistest.Eventually(t, "the read hits with "+want, func() bool {
		before := srv.Status().Hits
		return read() == want && srv.Status().Hits > before
	})
}

func pushOnceBlocked(t *testing.T, server *redistest.Server, popped <-chan string) {
	t.Helper()
	redistest.Eventually(t, "the pop blocks", func() bool { return server.Do("INFO", "clients").Info("blocked_clients") == "1" })
	server.Do("RPUSH", "jobs", "job")
	equal(t, "what was popped", <-popped, "[jobs job] <nil>")
}

func publishOnceHeard(t *testing.T, server *redistest.Server) {
	t.Helper()
	redistest.Eventually(t, "it has subscribed", func() bool { return server.Do("PUBLISH", "news", "hello").Int() == 1 })
}

func TestGoRedisWorksEmbedded(t *testing.T) {
	server, ctx := redistest.Start(t), t.Context()
	srv := embed(t, server, "")
	client := redis.NewClient(&redis.Options{Dialer: srv.DialContext})
	defer func() { _ = client.Close() }()
	get := func() string { return client.Get(ctx, "k").Val() }
	must(t, client.Set(ctx, "k", 1, 0).Err())
	hits(t, srv, "1", get)
	server.Do("SET", "k", "2")
	hits(t, srv, "2", get)

	increment := func(meanwhile func()) error {
		return client.Watch(ctx, func(tx *redis.Tx) error {
			meanwhile()
			_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Incr(ctx, "k").Err() })
			return err
		}, "k")
	}
	must(t, increment(func() {}))
	equal(t, "the value after a transaction", get(), "3")
	equal(t, "whether a conflict aborts it", errors.Is(increment(func() { server.Do("SET", "k", "9") }), redis.TxFailedErr), true)

	subscription := client.Subscribe(ctx, "news")
	defer func() { _ = subscription.Close() }()
	publishOnceHeard(t, server)
	equal(t, "the message", (<-subscription.Channel()).Payload, "hello")

	popped := make(chan string, 1)
	go func() { popped <- fmt.Sprint(client.BLPop(ctx, redistest.Patience, "jobs").Result()) }()
	pushOnceBlocked(t, server, popped)
	hits(t, srv, "9", get)
}

func TestRueidisWorksEmbedded(t *testing.T) {
	server, ctx := redistest.Start(t), t.Context()
	srv := embed(t, server, "")
	client := newRueidis(t, srv.DialContext, false)
	get := func() string {
		value, _ := client.Do(ctx, client.B().Get().Key("k").Build()).ToString()
		return value
	}
	must(t, client.Do(ctx, client.B().Set().Key("k").Value("1").Build()).Error())
	hits(t, srv, "1", get)
	server.Do("SET", "k", "2")
	hits(t, srv, "2", get)

	must(t, client.Dedicated(func(c rueidis.DedicatedClient) error {
		must(t, c.Do(ctx, c.B().Watch().Key("k").Build()).Error())
		return c.DoMulti(ctx, c.B().Multi().Build(), c.B().Incr().Key("k").Build(), c.B().Exec().Build())[2].Error()
	}))
	equal(t, "the value after a transaction", get(), "3")

	popped := make(chan string, 1)
	go func() {
		popped <- fmt.Sprint(client.Do(ctx, client.B().Blpop().Key("jobs").Timeout(redistest.Patience.Seconds()).Build()).AsStrSlice())
	}()
	pushOnceBlocked(t, server, popped)

	subscriber, release := client.Dedicate()
	defer release()
	messages := make(chan string, 1)
	subscriber.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: func(m rueidis.PubSubMessage) { messages <- m.Message }})
	must(t, subscriber.Do(ctx, subscriber.B().Subscribe().Channel("news").Build()).Error())
	publishOnceHeard(t, server)
	equal(t, "the message", <-messages, "hello")
	hits(t, srv, "3", get)
}

func TestWriteFailsOnceTooManyRepliesGoUnread(t *testing.T) {
	srv := embed(t, redistest.Start(t), "limits: {max-request-size: 8mb}")
	client := dial(t, srv)
	client.Run("SET k " + strings.Repeat("x", 100))
	requests := bytes.Repeat(redistest.Requests("GET k"), 50_000)
	for written := 0; client.TrySend(requests) == nil; written += len(requests) {
		if written > 300<<20 {
			t.Fatal("the requests pile up without bound")
		}
	}
	equal(t, "the number of dropped clients", srv.Status().DroppedClients, 1)
	dial(t, srv).Want("PING", "PONG")
}

// goroutines returns the stacks of those that the proxy has started or that run its code.
func goroutines() (stacks []string) {
	all := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		if strings.Contains(stack, "nearside/nearside/") && !strings.Contains(stack, "testing.tRunner") && !strings.Contains(stack, "/redistest") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func TestShutdownLeavesNoGoroutine(t *testing.T) {
	for name, upstream := range map[string]func(t *testing.T) string{
		"one server": func(t *testing.T) string { return fmt.Sprintf("url: 'redis://%s'", redistest.Start(t).Addr) },
		"Sentinel": func(t *testing.T) string {
			return fmt.Sprintf("sentinel: {name: main, addresses: ['%s']}", redistest.StartSentinel(t, redistest.Start(t)).Addr)
		},
		"Cluster": func(t *testing.T) string {
			return fmt.Sprintf("url: 'redis://%s'", redistest.StartCluster(t, false).Primaries[0].Addr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			settings := upstream(t)
			before := runtime.NumGoroutine()
			srv := start(t, "listen: 127.0.0.1:0\nupstream: {"+settings+"}")
			reader, subscriber, popper := dial(t, srv), dial(t, srv), redistest.Dial(t, srv.Addrs()[0].String())
			reader.Run("SET k v")
			hits(t, srv, "v", func() string { return reader.Do("GET", "k").String() })
			subscriber.Run("SUBSCRIBE news")
			popper.Run("PING")
			popper.Send("BLPOP jobs 0")
			equal(t, "whether the proxy has goroutines", goroutines() != nil, true)

			srv.Shutdown(t.Context())
			reader.ExpectClosed()
			subscriber.ExpectClosed()
			if _, err := srv.DialContext(t.Context(), "", ""); err == nil {
				t.Error("it can still be dialled")
			}
			defer func() {
				if t.Failed() {
					t.Log(strings.Join(goroutines(), "\n\n"))
				}
			}()
			redistest.Eventually(t, "its goroutines have ended", func() bool { return goroutines() == nil && runtime.NumGoroutine() <= before })
		})
	}
}

// What an init function has changed shows only in a process whose settings are known.
func TestTheProxyChangesNothingOfItsHost(t *testing.T) {
	const isHost, marker = "NEARSIDE_TEST_HOST", "the proxy has stopped\n"
	if os.Getenv(isHost) == "" {
		host := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		host.Env = append(os.Environ(), isHost+"=1", "GOGC=123", "GOMEMLIMIT=3GiB", "GOMAXPROCS=3")
		output, err := host.CombinedOutput()
		if err != nil || !strings.HasPrefix(string(output), marker+"redis: ") {
			t.Fatalf("want silence from the proxy, and then go-redis's log: %v\n%s", err, output)
		}
		return
	}
	server := redistest.Start(t)
	srv := embed(t, server, "")
	client, large := dial(t, srv), strings.Repeat("x", 64<<20)
	equal(t, "the reply to a large write", client.Do("SET", "large", large).String(), "OK")
	equal(t, "whether it is read back", client.Do("GET", "large").Text() == large, true)
	hits(t, srv, "nil", func() string { return client.Do("GET", "k").String() })
	server.Kill()
	redistest.Eventually(t, "it has something to log", func() bool { return !srv.Status().Ready })
	srv.Shutdown(t.Context())
	for name, want := range map[string]uint64{
		"/gc/gogc:percent": 123, "/gc/gomemlimit:bytes": 3 << 30, "/gc/cycles/forced:gc-cycles": 0, "/sched/gomaxprocs:threads": 3,
	} {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		equal(t, name, sample[0].Value.Uint64(), want)
	}
	fmt.Print(marker)
	late := redis.NewClient(&redis.Options{Dialer: srv.DialContext, MaxRetries: -1, DialerRetryTimeout: time.Millisecond})
	defer func() { _ = late.Close() }()
	equal(t, "whether go-redis fails to dial", late.Ping(t.Context()).Err() != nil, true)
}
