package redistest

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
)

// StartKvrocksCluster starts three Kvrocks primaries, from the kvrocks on PATH. Each
// setting is a line of kvrocks.conf.
func StartKvrocksCluster(t T, settings ...string) *Cluster {
	t.Helper()
	const primaries = 3
	c := &Cluster{}
	var ids, layout []string
	for i := range primaries {
		node := StartKvrocks(t, append([]string{"cluster-enabled yes"}, settings...)...)
		id := fmt.Sprintf("%040d", i+1)
		first := i * hashslot.Count / primaries
		last := (i+1)*hashslot.Count/primaries - 1
		c.Primaries = append(c.Primaries, node)
		ids = append(ids, id)
		layout = append(layout, fmt.Sprintf("%s 127.0.0.1 %d master - %d-%d", id, node.Port, first, last))
	}
	// Kvrocks's nodes do not gossip: each is told the whole layout.
	for i, node := range c.Primaries {
		node.mustDo("CLUSTERX", "SETNODEID", ids[i])
		node.mustDo("CLUSTERX", "SETNODES", strings.Join(layout, "\n"), "1")
	}
	return c
}

// StartKvrocks starts the kvrocks on PATH. Each setting is a line of kvrocks.conf.
func StartKvrocks(t T, settings ...string) *Server {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "kvrocks.conf")
	s := &Server{t: t, Port: FreePort()}
	s.Addr = Loopback(s.Port)
	lines := []string{"bind 127.0.0.1", "port " + strconv.Itoa(s.Port), "dir " + dir, "log-dir stdout", "workers 1"}
	lines = append(lines, settings...)
	err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
	if err != nil {
		t.Fatalf("%v", err)
	}
	s.Process = Spawn(t, "kvrocks", "-c", file)
	if !s.Prints(t, "eady to accept connections") {
		t.Fatalf("Kvrocks did not start:\n%s", s.Output())
	}
	return s
}
