package integration

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// onEveryWayToRedis runs a test against the real binary, with each driver, with and without TLS.
func onEveryWayToRedis(t *testing.T, test func(t *testing.T, d *daemon, direct *conn)) {
	for _, driver := range []string{"default", "goroutines"} {
		for _, scheme := range []string{"redis", "rediss"} {
			t.Run(driver+"/"+scheme, func(t *testing.T) {
				t.Setenv("NEARSIDE_DRIVER", driver)
				server, upstream := startServerFor(t, scheme)
				// A self-check would take a read from the cache that is meant to be a hit.
				d := startDaemon(t, upstream, cacheWith("self-check: 0"))
				test(t, d, redistest.Dial(t, server.Addr))
			})
		}
	}
}

// startServerFor returns a server, and the config's section that reaches it by a URL's scheme.
func startServerFor(t *testing.T, scheme string) (server *redistest.Server, upstream string) {
	t.Helper()
	if scheme == "redis" {
		server = redistest.Start(t)
		return server, upstreamAt(server.Addr)
	}
	certificate := redistest.NewCertificate(t, t.TempDir())
	port := redistest.FreePort()
	server = redistest.Start(t, tlsSettings(port, certificate)...)
	return server, fmt.Sprintf("upstream: {url: 'rediss://%s', %s}", redistest.Loopback(port), tlsSection(certificate, certificate))
}

// whileStopped calls f while no thread of the process runs.
func (d *daemon) whileStopped(f func()) {
	d.t.Helper()
	d.Signal(syscall.SIGSTOP)
	defer d.Signal(syscall.SIGCONT)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(d.PID(), &status, syscall.WUNTRACED, nil)
	equal(d.t, "the wait's error", err, nil)
	f()
}

// runAndAnnounce returns once Redis has sent whatever a command has it send to others. It does
// that in the same pass as the reply, so before it reads the PING.
func runAndAnnounce(direct *conn, command string) {
	direct.Run(command, "PING")
}

// cacheAsOld gives keys the value "old", and proves that each is then a hit.
func cacheAsOld(t *testing.T, direct, c *conn, keys ...string) {
	t.Helper()
	for _, key := range keys {
		runAndAnnounce(direct, "SET "+key+" old") // it may have been read ahead
		awaitHit(t, c, "GET "+key, "old")
	}
}

// readAfterAStop checks a read that reaches a stopped proxy behind the invalidation of its key.
func readAfterAStop(t *testing.T, d *daemon, direct, c *conn, key string, changes ...string) {
	t.Helper()
	cacheAsOld(t, direct, c, "other:"+key, key)
	d.whileStopped(func() {
		c.Send("GET other:" + key) // which puts the client's socket first among those that are ready
		for _, change := range changes {
			runAndAnnounce(direct, change)
		}
		c.Send("GET " + key)
	})
	c.Expect("old", "new")
}

func TestAProxyThatWasStoppedServesNoHitPastAnInvalidationInItsSocket(t *testing.T) {
	onEveryWayToRedis(t, func(t *testing.T, d *daemon, direct *conn) {
		c := redistest.Dial(t, d.addr)
		for round := range 20 {
			key := numbered("k", round)
			readAfterAStop(t, d, direct, c, key, "SET "+key+" new")
		}
	})
}

func TestAProxyThatWasStoppedServesNoHitPastTheCloseOfItsSharedConnection(t *testing.T) {
	onEveryWayToRedis(t, func(t *testing.T, d *daemon, direct *conn) {
		for round := range 5 {
			key := numbered("k", round)
			c := redistest.Dial(t, d.addr)
			readAfterAStop(t, d, direct, c, key, "CLIENT KILL TYPE normal", "SET "+key+" new")
		}
	})
}

func TestNoHitIsServedPastAnInvalidationOnABusySharedConnection(t *testing.T) {
	onEveryWayToRedis(t, func(t *testing.T, d *daemon, direct *conn) {
		load := newTreadmill(t)
		defer load.stop()
		for range 2 {
			load.repeat(keepWriting(redistest.Dial(t, d.addr)))
		}
		load.advance()
		c := redistest.Dial(t, d.addr)
		for round := range 200 {
			key := numbered("k", round)
			cacheAsOld(t, direct, c, key)
			runAndAnnounce(direct, "SET "+key+" new")
			c.Want("GET "+key, "new")
		}
	})
}

// keepWriting returns a step that sends a pipeline of writes, and reads their replies.
func keepWriting(c *conn) func(int64) error {
	const depth = 16
	pipeline := redistest.Requests(slices.Repeat([]string{"SET load 1"}, depth)...)
	return func(int64) error {
		err := c.TrySend(pipeline)
		for i := 0; i < depth && err == nil; i++ {
			_, err = c.TryNext(redistest.Patience)
		}
		return err
	}
}
