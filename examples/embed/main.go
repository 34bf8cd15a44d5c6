// Embed runs the proxy inside its own process, and reads a key through it with go-redis.
// It writes nothing to Redis.
//
//	go run ./examples/embed redis://127.0.0.1:6379 greeting
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/nearside/nearside/proxy"
)

const reads = 1000

// With login-clients, a client that gives no login gets the one in the URL.
const settings = `
listen: []
upstream: {url: %q, login-clients: true}
`

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: embed REDIS-URL KEY")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, key string, out io.Writer) error {
	cfg, err := proxy.ParseConfig(fmt.Appendf(nil, settings, url))
	if err != nil {
		return err
	}
	srv := proxy.New(cfg, nil)
	defer srv.Shutdown(ctx)

	client := redis.NewClient(&redis.Options{Dialer: srv.DialContext})
	defer func() { _ = client.Close() }()
	var value string
	for range reads {
		value, err = client.Get(ctx, key).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	_, err = fmt.Fprintf(out, "%s is %q, and %d of %d reads were hits\n", key, value, srv.Status().Hits, reads)
	return err
}
