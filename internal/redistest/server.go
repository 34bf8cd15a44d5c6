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

// version is the server's major, minor and patch number.
var version = sync.OnceValue(func() []int {
	out, _ := exec.Command(Binary(), "--version").Output() // a missing server fails in Start
	_, text, _ := strings.Cut(string(out), " v=")
	v := make([]int, 3)
	_, _ = fmt.Sscanf(text, "%d.%d.%d", &v[0], &v[1], &v[2])
	return v
})

// readyText is in the line that a server prints once it listens. Its first letter differs between versions.
const readyText = "eady to accept connections"

// AtLeast reports whether the server's version is at least the given one. Valkey
// counts on from Redis 7.2.
func AtLeast(numbers ...int) bool { return slices.Compare(version(), numbers) >= 0 }

// Server is one redis-server process.
type Server struct {
	*Process // replaced by Restart
	Port     int
	Addr     string

	t     T
	args  []string // its config file, and then its flags
	ready string   // what it prints once it listens
}

// Start starts a server that saves nothing. Each setting is a line of redis.conf.
func Start(t T, settings ...string) *Server {
	t.Helper()
	base := []string{`save ""`, "repl-diskless-sync yes", "repl-diskless-sync-delay 0"}
	if AtLeast(7) {
		base = append(base, "enable-debug-command yes")
	}
	return start(t, readyText, nil, append(base, settings...))
}

// start runs the server's program on a free port, and waits until it prints the text ready.
func start(t T, ready string, flags, settings []string) *Server {
	t.Helper()
	file := filepath.Join(t.TempDir(), "redis.conf")
	s := &Server{t: t, args: append([]string{file}, flags...), ready: ready}
	for range 3 { // another process may take the port first
		s.Port = FreePort()
		s.Addr = Loopback(s.Port)
		s.writeConfig(settings)
		s.Process = Spawn(t, Binary(), s.args...)
		if s.Prints(t, ready) {
			return s
		}
	}
	t.Fatalf("the server did not start:\n%s", s.Output())
	return nil
}

// writeConfig replaces the server's config file by one with its address, its directory and the settings.
func (s *Server) writeConfig(settings []string) {
	s.t.Helper()
	file := s.args[0]
	lines := []string{"bind 127.0.0.1", "port " + strconv.Itoa(s.Port), "dir " + strconv.Quote(filepath.Dir(file))}
	writeLines(s.t, file, append(lines, settings...))
}

func writeLines(t T, file string, lines []string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
}

// Restart kills the server if it runs, and starts it again on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.Process = Spawn(s.t, Binary(), s.args...)
	if !s.Prints(s.t, s.ready) {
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

// mustDo is Do for a command that must not fail.
func (s *Server) mustDo(args ...string) {
	s.t.Helper()
	reply := s.Do(args...)
	if reply.IsError() {
		s.t.Fatalf("%q: %v", args, reply)
	}
}

// awaitReplica waits until a replica has acknowledged a write. It empties the server.
func (s *Server) awaitReplica() {
	s.t.Helper()
	c := Dial(s.t, s.Addr)
	defer c.Close()
	Eventually(s.t, "a replica follows "+s.Addr, func() bool {
		if !strings.Contains(c.Do("INFO", "replication").Text(), "state=online") {
			return false // FLUSHALL would kill the process that is sending it the data
		}
		c.Run("FLUSHALL") // something for the replica to acknowledge
		return c.Do("WAIT", "1", "20").Int() == 1
	})
}

// Recreate replaces a sentinel with one on the same port that remembers nothing, as happens to a pod without a
// volume.
func (s *Server) Recreate(primary *Server, settings ...string) {
	s.t.Helper()
	s.Kill()
	s.writeConfig(append(monitor(primary), settings...))
	s.Restart()
}

// RefuseDemotion keeps sentinels from making this server a replica, which they would
// do to a second primary after some seconds.
func (s *Server) RefuseDemotion() {
	s.t.Helper()
	s.mustDo("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
}

// ID returns a Cluster node's id.
func (s *Server) ID() string { return s.Do("CLUSTER", "MYID").Text() }

// knows reports whether a Cluster node lists another.
func (s *Server) knows(other *Server) bool {
	return strings.Contains(s.Do("CLUSTER", "NODES").Text(), other.ID())
}
