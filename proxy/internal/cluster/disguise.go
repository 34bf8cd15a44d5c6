package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

var nodeCounts = regexp.MustCompile(`(?m)^(cluster_known_nodes|cluster_size):\d+`)

// Self is the proxy as a client reaches it.
type Self struct {
	Host string
	Port int
	TLS  bool
}

// disguise turns a node's description of the Cluster into that of a cluster whose only
// node is the proxy. So a cluster-aware client does not go around the cache.
func (proxy Self) disguise(how command.Spread, actual resp.Reply) resp.Reply {
	if actual.IsError() && (how != command.ViewReplicas || !actual.HasCode("ERR")) { // Redis knows no node with the proxy's id
		return actual
	}
	host, port, portField := proxy.Host, proxy.Port, "port"
	sum := sha256.Sum256(fmt.Appendf(nil, "%s:%d", host, port))
	id := hex.EncodeToString(sum[:20])
	if proxy.TLS {
		portField = "tls-port"
	}
	bulk := func(text string) []byte { return resp.AppendBulk(nil, text) }
	switch how {
	case command.ViewSlots:
		metadata, fields := "", 3
		if actual.At(0).At(2).Len() > fields { // from Redis 7.0
			metadata, fields = "%0\r\n", 4
		}
		return fmt.Appendf(nil, "*1\r\n*3\r\n:0\r\n:%d\r\n*%d\r\n%s:%d\r\n%s%s", hashslot.Count-1, fields, bulk(host), port, bulk(id), metadata)
	case command.ViewShards:
		shard := fmt.Appendf(nil, "*1\r\n%%2\r\n%s*2\r\n:0\r\n:%d\r\n%s*1\r\n%%7\r\n", bulk("slots"), hashslot.Count-1, bulk("nodes"))
		for _, text := range []string{"id", id, "ip", host, "endpoint", host, "role", "master", "health", "online"} {
			shard = resp.AppendBulk(shard, text)
		}
		return fmt.Appendf(shard, "%s:%d\r\n%s:0\r\n", bulk(portField), port, bulk("replication-offset"))
	case command.ViewNodes:
		return resp.VerbatimText(fmt.Appendf(nil, "%s %s:%d@0 myself,master - 0 0 1 connected 0-%d\n", id, host, port, hashslot.Count-1))
	case command.ViewInfo:
		return resp.VerbatimText(nodeCounts.ReplaceAll(actual.Text(), []byte("$1:1")))
	case command.ViewMyID:
		return bulk(id)
	default:
		return resp.Reply("*0\r\n")
	}
}
