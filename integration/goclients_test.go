package integration

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

func TestGoRedisWorksAtItsDefaults(t *testing.T) {
	_, p := setUp(t)
	ctx, client := t.Context(), redis.NewClient(&redis.Options{Addr: p.addr})
	defer func() { _ = client.Close() }()
	equal(t, "SET's error", client.Set(ctx, "k", 1, time.Hour).Err(), nil)
	for range 3 {
		equal(t, "the value", client.Get(ctx, "k").Val(), "1")
	}
	equal(t, "the hits", p.Status().Hits, 2)
	equal(t, "whether a key is absent", errors.Is(client.Get(ctx, "none").Err(), redis.Nil), true)

	equal(t, "the transaction's error", client.Watch(ctx, func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Incr(ctx, "k").Err() })
		return err
	}, "k"), nil)
	equal(t, "the script's result", redis.NewScript("return redis.call('GET', KEYS[1])").Run(ctx, client, []string{"k"}).String(),
		"eval return redis.call('GET', KEYS[1]) 1 k: 2")
	equal(t, "the value after the transaction", client.Get(ctx, "k").Val(), "2")

	subscription := client.Subscribe(ctx, "news")
	defer func() { _ = subscription.Close() }()
	eventually(t, "it has subscribed", func() bool { return client.Publish(ctx, "news", "hello").Val() == 1 })
	equal(t, "the message", (<-subscription.Channel()).Payload, "hello")
}

// clientSideCacheFollows checks that rueidis caches a key, and hears when it changes.
func clientSideCacheFollows(t *testing.T, client rueidis.Client, writer *conn, key string) {
	t.Helper()
	read := func() rueidis.RedisResult {
		return client.DoCache(t.Context(), client.B().Get().Key(key).Cache(), time.Hour)
	}
	equal(t, "the first read's error", read().Error(), nil)
	equal(t, "whether rueidis has cached it", read().IsCacheHit(), true)
	writer.Run("SET " + key + " changed")
	eventually(t, "rueidis hears of the change", func() bool { value, _ := read().ToString(); return value == "changed" })
}

func TestRueidisWorksAtItsDefaults(t *testing.T) {
	_, p := setUp(t)
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.addr}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	equal(t, "SET's error", client.Do(t.Context(), client.B().Set().Key("k").Value("v").Build()).Error(), nil)
	clientSideCacheFollows(t, client, p.dial(), "k")

	// Without its own cache it uses the proxy's.
	plain, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.addr}, DisableCache: true})
	if err != nil {
		t.Fatal(err)
	}
	defer plain.Close()
	eventually(t, "it gets a hit", func() bool {
		value, _ := plain.Do(t.Context(), plain.B().Get().Key("k").Build()).ToString()
		equal(t, "the value", value, "changed")
		return p.Status().Hits > 0
	})
}

// redisTool returns redis-cli or redis-benchmark, aimed at an address.
func redisTool(ctx context.Context, tool, addr string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(addr)
	return exec.CommandContext(ctx, tool, append([]string{"-h", host, "-p", port}, args...)...)
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

func TestRedisOwnToolsWork(t *testing.T) {
	_, p := setUp(t)
	equal(t, "redis-cli's output", output(t, redisTool(t.Context(), "redis-cli", p.addr, "SET", "k", "v")), "OK\n")
	equal(t, "redis-cli's output", output(t, redisTool(t.Context(), "redis-cli", p.addr, "-r", "2", "GET", "k")), "v\nv\n")
	equal(t, "the hits", p.Status().Hits, 1)
	contains(t, output(t, redisTool(t.Context(), "redis-cli", p.addr, "--rdb", filepath.Join(t.TempDir(), "dump.rdb"))), "finished with success")
	contains(t, output(t, redisTool(t.Context(), "redis-benchmark", p.addr, "--csv", "-n", "400", "-c", "5", "-P", "4")), `"GET"`, `"MSET`)
	if hits := p.Status().Hits; hits < 1000 {
		t.Errorf("redis-benchmark got %d hits", hits)
	}
}
