package integration

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// stall has the process that a signal makes read the config wait in that read, and returns
// once it does. With resume it gets the file as it was. Other readers are not held up.
func (d *upgradable) stall(pid int, signal syscall.Signal) (resume func()) {
	d.t.Helper()
	file := d.path("nearside.yaml")
	text, err := os.ReadFile(file)
	d.must(err)
	d.must(os.Rename(file, d.path("aside")))
	d.must(syscall.Mkfifo(file, 0o600))
	d.must(syscall.Kill(pid, signal))
	var pipe *os.File
	eventually(d.t, "the config is being read", func() bool {
		pipe, err = os.OpenFile(file, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil
	})
	d.t.Cleanup(func() { _ = pipe.Close() })
	d.must(os.Rename(d.path("aside"), file))
	return func() {
		_, err := pipe.Write(text)
		d.must(err)
		d.must(pipe.Close())
	}
}

func TestAConfigThatHasBecomeEmptyIsRefused(t *testing.T) {
	t.Parallel()
	const settings = "cache: {max-age: 7m}"
	for name, start := range map[string]struct{ script, later string }{
		"piped":     {script: `cat nearside.yaml | "$@" --config /dev/stdin`, later: settings},
		"truncated": {script: `exec "$@" --config nearside.yaml`},
		"cut short": {script: `exec "$@" --config nearside.yaml`, later: "# Nearside\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := startUpgradableWithFlags(t, start.script, settings)
			d.must(os.WriteFile(d.path("nearside.yaml"), []byte(start.later), 0o600))
			c := d.dial()
			d.signal(syscall.SIGHUP, "reloaded")
			c.Want("NEARSIDE CONFIG GET max-age", "[max-age 7m0s]")
			d.signal(syscall.SIGUSR2, "the upgrade failed")
			c.Want("NEARSIDE CONFIG GET max-age", "[max-age 7m0s]")
			equal(t, "the times that the cause is named", strings.Count(d.log(), "has become empty"), 2)
		})
	}
}

func TestAConfigMayStayEmptyUntilItHasHadSettings(t *testing.T) {
	t.Parallel()
	d := startUpgradableWithFlags(t, `exec "$@" --config nearside.yaml`, "")
	d.signal(syscall.SIGHUP, "was reloaded")
	d.upgrade()
	for _, step := range []struct{ text, logged string }{
		{"", "was reloaded"}, {"cache: {max-age: 7m}", "was reloaded"}, {"", "has become empty"}, {"{}", "was reloaded"},
	} {
		d.must(os.WriteFile(d.path("nearside.yaml"), []byte(step.text), 0o600))
		d.signal(syscall.SIGHUP, step.logged)
	}
}

// startUpgradableWithFlags gives both addresses as flags, so that no default is ever bound or
// dialled. The script has the command in "$@".
func startUpgradableWithFlags(t *testing.T, script, config string) *upgradable {
	t.Helper()
	d := newUpgradable(t)
	d.must(os.WriteFile(d.path("nearside.yaml"), []byte(config), 0o600))
	d.startBy(script, "--listen", d.addr, "--upstream", "redis://"+redistest.Start(t).Addr)
	return d
}

func TestSignalsDuringAHandOverReachTheNewProcess(t *testing.T) {
	t.Parallel()
	upstream := upstreamAt(redistest.Start(t).Addr)
	d := startUpgradable(t, upstream, "shutdown-timeout: 1m")
	old, staying := d.latest(), d.dial("WATCH k")
	d.beginUpgrade()
	d.configure(upstream, cacheWith("max-age: 7m"))
	d.must(syscall.Kill(old, syscall.SIGHUP))
	becomes(t, d.dial(), "NEARSIDE CONFIG GET max-age", "[max-age 7m0s]")
	d.must(syscall.Kill(old, syscall.SIGUSR2))
	d.await("starting the binary now on disk", 2)
	staying.Run("UNWATCH")
	d.await("the old process has gone", 2)
	staying.Want("PING", "PONG")
}

func TestSignalsWhileTheNewProcessStartsReachIt(t *testing.T) {
	t.Parallel()
	upstream := upstreamAt(redistest.Start(t).Addr)
	d := startUpgradable(t, upstream)
	resume := d.stall(d.latest(), syscall.SIGUSR2)
	d.configure(upstream, cacheWith("max-age: 7m"))
	d.signal(syscall.SIGHUP, "was reloaded")
	resume()
	d.await("the old process has gone", 1)
	becomes(t, d.dial(), "NEARSIDE CONFIG GET max-age", "[max-age 7m0s]")

	resume = d.stall(d.latest(), syscall.SIGUSR2)
	d.must(syscall.Kill(d.latest(), syscall.SIGUSR2))
	resume()
	d.await("the old process has gone", 3)
}

func TestSIGTERMStopsANewProcessThatHasYetToTakeOver(t *testing.T) {
	t.Parallel()
	d := startUpgradable(t, upstreamAt(redistest.Start(t).Addr))
	old := d.latest()
	resumeNew := d.stall(old, syscall.SIGUSR2)
	resumeOld := d.stall(old, syscall.SIGHUP)
	resumeNew()
	d.await("the new process is ready", 1)
	d.signal(syscall.SIGTERM, "asked to stop")
	resumeOld()
	d.await("shutting down", 2)
	eventually(t, "the port and the Unix socket are free", func() bool {
		c, refused := redistest.TryDial(t, d.addr)
		if refused == nil {
			c.Close()
		}
		_, err := os.Stat(d.path("s"))
		return refused != nil && os.IsNotExist(err)
	})
}

func TestAStopWaitsForASlowWorkerToReadItsJob(t *testing.T) {
	const size = 24 << 20 // more than the sockets' buffers hold
	server, p := setUp(t)
	server.Do("LPUSH", "jobs", strings.Repeat("j", size))
	worker := p.dial()
	worker.Send("BRPOP jobs 0")
	eventually(t, "the job has begun to arrive", func() bool { return p.Status().ClientMemory > 1<<16 })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	go p.Shutdown(ctx)
	eventually(t, "the worker's session has ended", func() bool { return p.Status().Clients == 0 })
	time.Sleep(1200 * time.Millisecond) // longer than a driver that is closed waits
	equal(t, "the job's length", len(worker.Next().Elements()[1].Text()), size)
	worker.ExpectClosed()
}
