package redistest

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// StartKvrocksCluster starts three Kvrocks primaries, from the kvrocks on PATH. Each
// setting is a line of kvrocks.conf.
func StartKvrocksCluster(t T, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{}
	var ids, layout []string
	for i := range clusterPrimaries {
		node := StartKvrocks(t, append([]string{"cluster-enabled yes"}, settings...)...)
		id := fmt.Sprintf("%040d", i+1)
		first := firstSlot(i, clusterPrimaries)
		last := firstSlot(i+1, clusterPrimaries) - 1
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
	writeLines(t, file, append(lines, settings...))
	s.Process = Spawn(t, "kvrocks", "-c", file)
	if !s.Prints(t, readyText) {
		t.Fatalf("Kvrocks did not start:\n%s", s.Output())
	}
	return s
}
