package integration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// upgradable is a proxy whose processes follow each other. They log to a file, which
// outlasts the first, and are started through a link, which is the binary on disk.
type upgradable struct {
	t                    *testing.T
	dir, addr, adminAddr string
	systemd              *net.UnixConn
}

func startUpgradable(t *testing.T, lines ...string) *upgradable {
	t.Helper()
	d := newUpgradable(t)
	d.configure(lines...)
	d.start()
	return d
}

func newUpgradable(t *testing.T) *upgradable {
	t.Helper()
	d := &upgradable{t: t, dir: filepath.Dir(socketPath(t)), addr: redistest.Loopback(redistest.FreePort()), adminAddr: redistest.Loopback(redistest.FreePort())}
	var err error
	d.systemd, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: d.path("notify")})
	d.must(err)
	t.Cleanup(func() {
		for _, pid := range d.pids()[max(0, len(d.pids())-1):] { // any earlier one ends by itself
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if _ = d.systemd.Close(); t.Failed() {
			t.Log(d.log())
		}
	})
	d.installRelease()
	return d
}

func (d *upgradable) must(err error) {
	d.t.Helper()
	equal(d.t, "the error", err, nil)
}

func (d *upgradable) path(name string) string { return filepath.Join(d.dir, name) }

func (d *upgradable) start() {
	d.t.Helper()
	d.startBy(`exec "$@" --config nearside.yaml`)
}

// startBy runs a script, which has the command and the flags in "$@".
func (d *upgradable) startBy(script string, flags ...string) {
	d.t.Helper()
	script = `cd "$0" && export NOTIFY_SOCKET="$0/notify" && exec >>log 2>&1 && ` + script
	redistest.Spawn(d.t, "sh", append([]string{"-c", script, d.dir, "./nearside"}, flags...)...)
	d.await("ready for clients", 1)
	contains(d.t, d.notification(), "READY=1\nSTATUS=")
}

func (d *upgradable) notification() string {
	d.t.Helper()
	text := make([]byte, 256)
	d.must(d.systemd.SetReadDeadline(time.Now().Add(redistest.Patience)))
	n, err := d.systemd.Read(text)
	d.must(err)
	return string(text[:n])
}

func (d *upgradable) link(name, target string) {
	d.must(os.Symlink(target, d.path("new")))
	d.must(os.Rename(d.path("new"), d.path(name)))
}

func (d *upgradable) installRelease() {
	path, err := binary()
	d.must(err)
	d.link("nearside", path)
}

func (d *upgradable) write(name string, lines ...string) {
	lines = append(lines, fmt.Sprintf("listen: ['%s', 'unix://%s']", d.addr, d.path("s")), "admin: {listen: '"+d.adminAddr+"'}")
	d.must(os.WriteFile(d.path(name), []byte(strings.Join(lines, "\n")), 0o600))
}

func (d *upgradable) configure(lines ...string) { d.write("nearside.yaml", lines...) }

func (d *upgradable) log() string {
	text, _ := os.ReadFile(d.path("log"))
	return string(text)
}

func (d *upgradable) await(text string, times int) {
	d.t.Helper()
	eventually(d.t, "the log says "+text, func() bool { return strings.Count(d.log(), text) >= times })
}

var readyLine = regexp.MustCompile(`ready for clients.*"pid": (\d+)`)

func (d *upgradable) pids() (pids []int) {
	for _, match := range readyLine.FindAllStringSubmatch(d.log(), -1) {
		pid, _ := strconv.Atoi(match[1])
		pids = append(pids, pid)
	}
	return pids
}

func (d *upgradable) latest() int { pids := d.pids(); return pids[len(pids)-1] }

// signal signals the latest process, and waits for the log to say something once more.
func (d *upgradable) signal(signal syscall.Signal, logged string) {
	d.t.Helper()
	before := strings.Count(d.log(), logged)
	d.must(syscall.Kill(d.latest(), signal))
	d.await(logged, before+1)
}

// beginUpgrade returns when the new process serves, and systemd has been told to follow it.
func (d *upgradable) beginUpgrade() {
	d.t.Helper()
	d.signal(syscall.SIGUSR2, "ready for clients")
	equal(d.t, "the first notification", d.notification(), fmt.Sprint("MAINPID=", d.latest()))
	contains(d.t, d.notification(), "READY=1")
}

func (d *upgradable) finishUpgrade() {
	d.t.Helper()
	d.await("the old process has gone", len(d.pids())-1)
}

func (d *upgradable) upgrade() {
	d.t.Helper()
	d.beginUpgrade()
	d.finishUpgrade()
}

func (d *upgradable) dial(commands ...string) *conn {
	d.t.Helper()
	c := redistest.Dial(d.t, d.addr)
	c.Run(commands...)
	return c
}

func hitsOf(c *conn) string { return c.Do("NEARSIDE", "INFO").Info("hits") }

func awaitHit(t *testing.T, c *conn, command, want string) {
	t.Helper()
	before := hitsOf(c)
	eventually(t, command+" is a hit", func() bool { c.Want(command, want); return hitsOf(c) != before })
}

// treadmill repeats steps, each on a goroutine of its own, and times the slowest.
type treadmill struct {
	t       *testing.T
	running sync.WaitGroup
	over    atomic.Bool
	rounds  []*atomic.Int64
	mu      sync.Mutex
	longest time.Duration
}

func newTreadmill(t *testing.T) *treadmill {
	l := &treadmill{t: t}
	t.Cleanup(l.stop)
	return l
}

// repeat calls step with 1, 2 and so on.
func (l *treadmill) repeat(step func(round int64) error) {
	rounds := new(atomic.Int64)
	l.rounds = append(l.rounds, rounds)
	l.running.Go(func() {
		for !l.over.Load() {
			start := time.Now()
			if err := step(rounds.Add(1)); err != nil {
				l.t.Error(err)
				l.over.Store(true)
			}
			l.mu.Lock()
			l.longest = max(l.longest, time.Since(start))
			l.mu.Unlock()
		}
	})
}

// advance waits until every step has been made afresh.
func (l *treadmill) advance() {
	l.t.Helper()
	for _, rounds := range l.rounds {
		before := rounds.Load()
		eventually(l.t, "the load has moved on", func() bool { return rounds.Load() > before+1 || l.over.Load() })
	}
}

func (l *treadmill) stop() {
	l.over.Store(true)
	l.running.Wait()
}

func wantCount(cmd interface{ Result() (int64, error) }, want int64) error {
	if got, err := cmd.Result(); err != nil || got != want {
		return fmt.Errorf("%v, want %d", cmd, want)
	}
	return nil
}
