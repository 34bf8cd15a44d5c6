// Package integration tests the proxy against real Redis servers.
package integration

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
	"github.com/nearside/nearside/proxy"
)

type (
	conn  = redistest.Conn
	reply = redistest.Reply
)

var eventually = redistest.Eventually

// patient keeps the lease from lapsing on a busy machine, in a test that is not
// about the lease.
const patient = "max-staleness: 30s"

// nearside is a proxy in this process.
type nearside struct {
	*proxy.Server
	t    *testing.T
	addr string
	logs *observer.ObservedLogs
}

// startProxy starts a proxy from the lines of a config file, on a free port unless
// they name one.
func startProxy(t *testing.T, lines ...string) *nearside {
	t.Helper()
	text := strings.Join(lines, "\n")
	if !strings.HasPrefix(text, "listen:") {
		text = "listen: 127.0.0.1:0\n" + text
	}
	cfg, err := config.Parse("test.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.InfoLevel)
	p := &nearside{Server: proxy.New(cfg, zap.New(core)), t: t, logs: logs}
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	p.addr = p.Addrs()[0].String()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		defer cancel()
		p.Shutdown(ctx)
		if logs.FilterMessageSnippet("panic").Len() > 0 {
			t.Error("the proxy panicked")
		}
		if all := logs.All(); t.Failed() {
			for _, entry := range all[max(0, len(all)-30):] {
				t.Log(entry.Time.Format(time.StampMilli), entry.Message, entry.ContextMap())
			}
		}
	})
	return p
}

func upstreamAt(addr string, more ...string) string {
	return fmt.Sprintf("upstream: {%s}", strings.Join(append([]string{fmt.Sprintf("url: 'redis://%s'", addr)}, more...), ", "))
}

// cacheWith is the cache section, which is patient unless it sets max-staleness.
func cacheWith(settings ...string) string {
	text := strings.Join(settings, ", ")
	if !strings.Contains(text, "max-staleness") {
		text = patient + ", " + text
	}
	return "cache: {" + text + "}"
}

// setUp starts a server and a proxy with the given cache settings, and runs the
// test in parallel with the others.
func setUp(t *testing.T, settings ...string) (*redistest.Server, *nearside) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t)
	t.Cleanup(func() {
		if _, report, crashed := strings.Cut(server.Output(), "BUG REPORT START"); crashed {
			t.Errorf("the server crashed: %.3000s", report)
		}
	})
	return server, startProxy(t, upstreamAt(server.Addr), cacheWith(settings...))
}

// setUpRelayed is setUp with a relay between the two.
func setUpRelayed(t *testing.T, settings ...string) (*redistest.Server, *relay.Relay, *nearside) {
	t.Helper()
	t.Parallel()
	server := redistest.Start(t)
	network := startRelay(t, server.Addr)
	return server, network, startProxy(t, upstreamAt(network.Addr), cacheWith(settings...))
}

func startRelay(t *testing.T, target string) *relay.Relay {
	t.Helper()
	network, err := relay.Start(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(network.Close)
	return network
}

// sharedConnOf returns the proxy's only shared connection, which names itself nearside-line.
func sharedConnOf(t *testing.T, network *relay.Relay) *relay.Link {
	t.Helper()
	var links []*relay.Link
	eventually(t, "there is one shared connection", func() bool {
		links = network.Links("nearside-line")
		return len(links) == 1
	})
	return links[0]
}

// awaitHeld waits until a pipe holds a text, and returns the offset after it.
func awaitHeld(t *testing.T, pipe *relay.Pipe, text string) (end int) {
	t.Helper()
	eventually(t, fmt.Sprintf("the relay holds %q", text), func() bool {
		end = bytes.Index(pipe.Held(), []byte(text)) + len(text)
		return end >= len(text)
	})
	return end
}

// dial connects, and runs commands that must not fail.
func (p *nearside) dial(commands ...string) *conn {
	p.t.Helper()
	c := redistest.Dial(p.t, p.addr)
	c.Run(commands...)
	return c
}

func (p *nearside) counts(c *conn, command, want string) (hits uint64) {
	p.t.Helper()
	before := p.Status().Hits
	c.Want(command, want)
	return p.Status().Hits - before
}

// hit checks a read's reply, and that the cache gave it.
func (p *nearside) hit(c *conn, command, want string) {
	p.t.Helper()
	if p.counts(c, command, want) == 0 {
		p.t.Fatalf("%s was not a hit", command)
	}
}

// miss checks a read's reply, and that Redis gave it.
func (p *nearside) miss(c *conn, command, want string) {
	p.t.Helper()
	if p.counts(c, command, want) != 0 {
		p.t.Fatalf("%s was a hit", command)
	}
}

// warm repeats a read until it is a hit.
func (p *nearside) warm(c *conn, command, want string) {
	p.t.Helper()
	eventually(p.t, command+" is a hit", func() bool {
		p.t.Helper()
		return p.counts(c, command, want) > 0
	})
}

// becomes repeats a read until it has the reply.
func becomes(t *testing.T, c *conn, command, want string) {
	t.Helper()
	eventually(t, command+" gives "+want, func() bool { return c.Do(strings.Fields(command)...).String() == want })
}

func (p *nearside) sharedConns() (count int) {
	for _, node := range p.Status().Nodes {
		count += node.Lines
	}
	return count
}

// socketPath is short, as the path of a Unix socket has to be.
func socketPath(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "ns") //nolint:usetesting // t.TempDir's path can be too long
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from %q", part, text)
		}
	}
}
