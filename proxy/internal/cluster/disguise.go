package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/backend"
)

const lastSlot = hashslot.Count - 1

// nodeCounts finds the fields of CLUSTER INFO that count nodes.
var nodeCounts = regexp.MustCompile(`(?m)^(cluster_known_nodes|cluster_size):\d+`)

// disguise turns a node's description of the Cluster into that of a cluster whose only
// node is the proxy. So a cluster-aware client does not go around the cache.
func disguise(self backend.Endpoint, how command.Spread, actual resp.Reply) resp.Reply {
	unknownID := how == command.ViewReplicas && actual.HasCode("ERR") // Redis knows no node with the proxy's id
	if actual.IsError() && !unknownID {
		return actual
	}
	switch how {
	case command.ViewSlots:
		hasMetadata := actual.At(0).At(2).Len() > 3 // from Redis 7.0
		return slotsOf(self, hasMetadata)
	case command.ViewShards:
		return shardsOf(self)
	case command.ViewNodes:
		const format = "%s %s:%d@0 myself,master - 0 0 1 connected 0-%d\n"
		return resp.VerbatimText(fmt.Appendf(nil, format, idOf(self), self.Host, self.Port, lastSlot))
	case command.ViewInfo:
		return resp.VerbatimText(nodeCounts.ReplaceAll(actual.Text(), []byte("$1:1")))
	case command.ViewMyID:
		return resp.AppendBulk(nil, idOf(self))
	default:
		return resp.AppendHeader(nil, resp.Array, 0)
	}
}

// idOf returns a node id that stays the same for as long as the proxy's address does.
func idOf(self backend.Endpoint) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s:%d", self.Host, self.Port))
	return hex.EncodeToString(sum[:20])
}

// slotsOf returns the reply to CLUSTER SLOTS: one range, with one node.
func slotsOf(self backend.Endpoint, withMetadata bool) resp.Reply {
	reply := resp.AppendHeader(nil, resp.Array, 1)
	reply = resp.AppendHeader(reply, resp.Array, 3)
	reply = resp.AppendInt(reply, 0)
	reply = resp.AppendInt(reply, lastSlot)

	fields := 3
	if withMetadata {
		fields++
	}
	reply = resp.AppendHeader(reply, resp.Array, fields)
	reply = resp.AppendBulk(reply, self.Host)
	reply = resp.AppendInt(reply, int64(self.Port))
	reply = resp.AppendBulk(reply, idOf(self))
	if withMetadata {
		reply = resp.AppendHeader(reply, resp.Map, 0)
	}
	return reply
}

// shardsOf returns the reply to CLUSTER SHARDS: one shard, with one node.
func shardsOf(self backend.Endpoint) resp.Reply {
	reply := resp.AppendHeader(nil, resp.Array, 1)
	reply = resp.AppendHeader(reply, resp.Map, 2)
	reply = resp.AppendBulk(reply, "slots")
	reply = resp.AppendHeader(reply, resp.Array, 2)
	reply = resp.AppendInt(reply, 0)
	reply = resp.AppendInt(reply, lastSlot)

	reply = resp.AppendBulk(reply, "nodes")
	reply = resp.AppendHeader(reply, resp.Array, 1)
	reply = resp.AppendHeader(reply, resp.Map, 7)
	texts := []string{"id", idOf(self), "ip", self.Host, "endpoint", self.Host, "role", "master", "health", "online"}
	for _, text := range texts {
		reply = resp.AppendBulk(reply, text)
	}
	portField := "port"
	if self.TLS {
		portField = "tls-port"
	}
	reply = resp.AppendBulk(reply, portField)
	reply = resp.AppendInt(reply, int64(self.Port))
	reply = resp.AppendBulk(reply, "replication-offset")
	return resp.AppendInt(reply, 0)
}
