package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
)

func TestAPrimaryThatIsCutOffFromTheMajorityServesNoHits(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	p, key := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith("max-staleness: 500ms")), cluster.Tag(0)
	c := p.dial("SET " + key + " v")
	p.warm(c, "GET "+key, "v")
	for _, node := range cluster.Primaries[1:] {
		node.Signal(syscall.SIGSTOP)
	}
	eventually(t, "Redis's refusal comes through", func() bool { return strings.HasPrefix(c.Do("GET", key).Text(), "CLUSTERDOWN") })
	eventually(t, "the status says why", func() bool { return strings.Contains(p.Status().Degraded, "most of the Cluster's primaries") })
}

func TestAFrozenPrimaryHoldsUpNoNewClient(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	p := startProxy(t, upstreamAt(cluster.Primaries[1].Addr, "timeout: 1m"), cacheWith())
	p.dial("PING")
	cluster.Primaries[0].Signal(syscall.SIGSTOP)
	eventually(t, "a new client is served", func() bool {
		c := p.dial()
		c.Send("HELLO 3")
		_, err := c.TryNext(redistest.Patience / 20)
		return err == nil
	})
}

func TestAHostNameIsDialledOnlyIfTheClusterPrefersIt(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	node, key := cluster.Primaries[0], cluster.Tag(0)
	for preferred, want := range map[string]string{"ip": node.Addr, "hostname": numbered("localhost:", node.Port)} {
		for _, n := range cluster.Primaries {
			if n.Do("CONFIG", "SET", "cluster-announce-hostname", "localhost", "cluster-preferred-endpoint-type", preferred).IsError() {
				want = node.Addr // before Redis 7.0
			}
		}
		p := startProxy(t, upstreamAt(node.Addr), cacheWith())
		p.warm(p.dial("SET "+key+" v"), "GET "+key, "v")
		eventually(t, "it dials "+want, func() bool {
			for _, n := range p.Status().Nodes {
				if n.Address == want {
					return true
				}
			}
			return false
		})
	}
}

func TestTheSlotsAreFollowedAfterTheFirstClientsUserIsDeleted(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	for _, node := range cluster.Primaries {
		redistest.Dial(t, node.Addr).Run("ACL SETUSER first on >pw ~* +@all", "ACL SETUSER second on >pw ~* +@all -cluster", "CONFIG SET requirepass pw")
	}
	p, key := startProxy(t, upstreamAt(cluster.Primaries[0].Addr), cacheWith("max-staleness: 500ms")), cluster.Tag(0)
	p.warm(p.dial("AUTH first pw", "SET "+key+" v"), "GET "+key, "v")
	c := p.dial("AUTH second pw", "ACL DELUSER first")
	eventually(t, "the status says why nothing is cached", func() bool { return strings.Contains(p.Status().Degraded, "CLUSTER NODES") })
	c.Run("ACL SETUSER second +cluster")
	p.warm(c, "GET "+key, "v")
	eventually(t, "the polls succeed again", func() bool { return p.Status().Degraded == "" })
}

func TestAFlushDoesNotOvertakeARedirectedWrite(t *testing.T) {
	cluster, p := setUpCluster(t, false)
	key := cluster.Tag(0)
	c := p.dial("DBSIZE")
	redistest.BeginMigration(hashslot.Of([]byte(key)), cluster.Primaries[0], cluster.Primaries[1])
	c.Send("SET "+key+" v", "FLUSHALL", "DBSIZE")
	c.Expect("OK", "OK", "0")
}
