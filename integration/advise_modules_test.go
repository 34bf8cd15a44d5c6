package integration

import (
	"slices"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

func TestAdviseProposesOnlyAModuleReadThatTheServerRuns(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "rename-command STRLEN JSON.GET")
	c := startProxy(t, upstreamAt(server.Addr)).dial()
	c.Run(slices.Repeat([]string{"json.get k"}, 1000)...)
	c.Want("BF.EXISTS k a", "-ERR unknown command…")
	contains(t, c.Do("NEARSIDE", "ADVISE").Text(), "module-reads: [JSON.GET]\n")
}
