package redistest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Binary returns the server program under test.
func Binary() string { return cmp.Or(os.Getenv("NEARSIDE_TEST_SERVER"), "redis-server") }

var version = sync.OnceValue(func() []int {
	out, _ := exec.Command(Binary(), "--version").Output() // a missing server fails in Start
	_, text, _ := strings.Cut(string(out), " v=")
	v := make([]int, 3)
	_, _ = fmt.Sscanf(text, "%d.%d.%d", &v[0], &v[1], &v[2])
	return v
})

// AtLeast reports whether the server's version is at least the given one. Valkey
// counts on from Redis 7.2.
func AtLeast(numbers ...int) bool { return slices.Compare(version(), numbers) >= 0 }

// Server is one redis-server process.
type Server struct {
	*Process
	Port int
	Addr string

	t    T
	args []string
	// ready is what it prints once it listens.
	ready string
}

// Start starts a server that saves nothing. Each setting is a line of redis.conf.
func Start(t T, settings ...string) *Server {
	t.Helper()
	base := []string{`save ""`, "repl-diskless-sync yes", "repl-diskless-sync-delay 0"}
	if AtLeast(7) {
		base = append(base, "enable-debug-command yes")
	}
	return start(t, "eady to accept connections", nil, append(base, settings...))
}

func start(t T, ready string, flags, settings []string) *Server {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "redis.conf")
	s := &Server{t: t, args: append([]string{file}, flags...), ready: ready}
	for range 3 { // another process may take the port first
		s.Port = FreePort()
		s.Addr = Loopback(s.Port)
		lines := append([]string{"bind 127.0.0.1", "port " + strconv.Itoa(s.Port), "dir " + strconv.Quote(dir)}, settings...)
		if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			t.Fatalf("%v", err)
		}
		if s.Process = Spawn(t, Binary(), s.args...); s.Prints(t, ready) {
			return s
		}
	}
	t.Fatalf("the server did not start:\n%s", s.Output())
	return nil
}

// Restart kills the server if it runs, and starts it again on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	if s.Process = Spawn(s.t, Binary(), s.args...); !s.Prints(s.t, s.ready) {
		s.t.Fatalf("the server did not restart:\n%s", s.Output())
	}
}

// Do runs one command on a connection of its own.
func (s *Server) Do(args ...string) Reply {
	s.t.Helper()
	c, err := TryDial(s.t, s.Addr)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	defer c.Close()
	return c.Do(args...)
}

// Calls returns how often the server has run a command, named in lower case.
func (s *Server) Calls(command string) (calls int) {
	s.t.Helper()
	_, _ = fmt.Sscanf(s.Do("INFO", "commandstats").Info("cmdstat_"+command), "calls=%d", &calls)
	return calls
}
