//go:build ops

// These tests need chromium and promtool on PATH.

package admin

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

func TestPromtoolFindsNothingWrongWithTheMetrics(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	cmd.Stdin = strings.NewReader(get(t, start(t, busySource(), false)+"/metrics").body)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool: %v\n%s", err, out)
	}
}

// browse returns the document after a few seconds on the page's own clock, and
// what the page wrote to the console. The browser can reach only 127.0.0.1.
func browse(t *testing.T, url string) (dom string, console []string) {
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--user-data-dir=" + t.TempDir(),
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--virtual-time-budget=3500", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, "chromium", append(args, url)...)
	cmd.Stderr, cmd.WaitDelay = &log, 10*time.Second
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	for line := range strings.Lines(log.String()) {
		if strings.Contains(line, ":CONSOLE") {
			console = append(console, line)
		}
	}
	return string(out), console
}

func wantOnPage(t *testing.T, dom string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(html.UnescapeString(dom), text) {
			t.Errorf("the page lacks %q", text)
		}
	}
	if strings.Contains(dom, "NaN") || strings.Contains(dom, "undefined") || t.Failed() {
		t.Errorf("the page is wrong:\n%s", dom)
	}
}

// serveWithoutSampler serves a page whose history is up to the test.
func serveWithoutSampler(t *testing.T, page *statusPage, before func(*http.Request)) (url string) {
	t.Helper()
	handler := routes(config.Admin{}, page)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestThePageIsLiveAndShowsMarkupAsText(t *testing.T) {
	source := busySource()
	page := &statusPage{source: source, version: "1.2.3"}
	// The first poll finds one sample, so only a later poll can show a rate.
	dom, console := browse(t, serveWithoutSampler(t, page, func(r *http.Request) {
		if r.URL.Path == "/status.json" {
			source.change(func(s *status.Snapshot) { s.Uptime, s.Hits, s.Misses = s.Uptime+time.Second, s.Hits+750, s.Misses+250 })
			page.history.add(source.Status())
		}
	}))
	wantOnPage(t, dom, `id="ratio">75.0%`, `id="traffic">1K`, `id="memory">9 KiB`, ">degraded<", ">down<", "<title>Nearside</title>",
		">user:42<", `>bin\xff\x00<`, ">"+htmlKey+"<", "shadow, max-age 1s", "larger than max-reply-size",
		"Switch to allkeys-lfu.", "maxmemory-policy: allkeys-lfu", "77.7%", "87.5%", `<path class="line bold" d="M`)
	if charts, images := strings.Count(dom, "<svg"), strings.Count(dom, "<img"); charts != 4 || images != 1 || len(console) > 0 {
		t.Errorf("%d charts, want 4; %d images, want the icon only; console: %q", charts, images, console)
	}
}

func TestThePageWorksBeforeRedisIsReached(t *testing.T) {
	source := &fixedSource{config: config.Default(), snapshot: status.Snapshot{Topology: "unknown"}}
	dom, console := browse(t, start(t, source, false))
	wantOnPage(t, dom, ">not ready<", "Not reached yet.", "Advice is off.", "with no limit", "allkeys-lru")
	if len(console) > 0 {
		t.Errorf("console: %q", console)
	}
}

func TestThePageSaysWhenTheProxyStopsAnswering(t *testing.T) {
	page := &statusPage{source: busySource()}
	page.history.add(page.source.Status())
	var polls atomic.Int32
	dom, _ := browse(t, serveWithoutSampler(t, page, func(r *http.Request) {
		if r.URL.Path == "/status.json" && polls.Add(1) > 1 {
			panic(http.ErrAbortHandler)
		}
	}))
	wantOnPage(t, dom, "no answer from the proxy", `<main class="stale">`, ">user:42<")
}

func TestAPageOfAnotherOriginCanNeitherFetchNorFrameIt(t *testing.T) {
	url := start(t, busySource(), false)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><iframe src="%[1]s/"></iframe><script>
			for (const path of ["/status.json", "/metrics"])
				fetch("%[1]s" + path).then(() => "read", () => "refused").then((outcome) => document.body.append(path + " " + outcome));
		</script>`, url)
	}))
	defer other.Close()
	dom, console := browse(t, other.URL)
	wantOnPage(t, dom, "/status.json refused", "/metrics refused")
	if !strings.Contains(strings.Join(console, ""), "frame-ancestors") {
		t.Errorf("the frame was not refused; console: %q", console)
	}
}
