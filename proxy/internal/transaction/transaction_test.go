package transaction_test

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/proxy/internal/cluster"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/parttest"
	"github.com/nearside/nearside/proxy/internal/transaction"
)

func TestAfterALostWatchATransactionIsJudgedByRedisAndRunsNothing(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]struct{ reply, exec string }{
		"SET k v":  {"QUEUED", "nil"},
		"MULTI":    {"-ERR…", "nil"},
		"SET k":    {"-ERR wrong number…", "-EXECABORT…"},
		"NOSUCH k": {"-ERR unknown command…", "-EXECABORT…"},
		"SELECT 1": {"-ERR nearside: SELECT is not allowed inside a transaction that has begun…", "-EXECABORT…"},
	} {
		server := redistest.Start(t)
		rig := parttest.Start(t, server)
		var tx transaction.Client
		rig.Do(func() {
			who := login.New(rig.Backend, &rig.Queue, 1, true)
			conns := dedicated.NewSet(rig.Backend, nil, &rig.Queue, &who, nil, nil)
			placer := cluster.NewClient(new(cluster.Common), rig.Backend, nil, &rig.Queue, &who, &conns)
			tx = transaction.NewClient(rig.Backend, &rig.Queue, &who, nil, &conns, &placer)
			tx.FailWatch()
		})
		rig.Use(tx.Take)
		rig.Send("MULTI", command, "EXEC")
		rig.Expect("OK", want.reply, want.exec)
		if server.Do("EXISTS", "k").Int() != 0 {
			t.Errorf("%s has run", command)
		}
		rig.Await("the WATCH is forgotten", tx.IsIdle)
	}
}
