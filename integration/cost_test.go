package integration

import (
	"strconv"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// redisStat returns a counter of INFO stats.
func redisStat(t *testing.T, direct *redistest.Conn, name string) int {
	count, err := strconv.Atoi(direct.Do("INFO", "stats").Info(name))
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func TestAWorkerWakesRedisNoMoreOftenThanItWouldDirectly(t *testing.T) {
	server, p := setUp(t)
	direct := redistest.Dial(t, server.Addr)
	worker := p.dial("SET settings v")
	p.warm(worker, "GET settings", "v")
	const jobs = 500
	const requestsPerJob = 3 // and a hit
	before := redisStat(t, direct, "total_reads_processed")
	for range jobs {
		worker.Run("LPUSH jobs a", "BRPOP jobs 0", "INCR done", "GET settings")
	}
	// Half a read for each job leaves room for the background, however slow the machine is.
	reads := redisStat(t, direct, "total_reads_processed") - before
	atMost(t, "the count of Redis's reads", reads, jobs*requestsPerJob+jobs/2)
}

func TestATransactionOfWritesDoesNotChangeTheTrackingMode(t *testing.T) {
	server, p := setUp(t)
	direct := redistest.Dial(t, server.Addr)
	c := p.dial("GET first")
	changes := func() string {
		stats := direct.Do("INFO", "commandstats")
		return stats.Info("cmdstat_client|tracking") + stats.Info("cmdstat_client")
	}
	before := changes()
	for i := range 10 {
		c.Send("MULTI", "SET a 1", "PUBLISH news a", "EXEC")
		for range 4 {
			c.Next()
		}
		c.Run(numbered("GET key", i))
	}
	equal(t, "the count of CLIENT TRACKING", changes(), before)
}
