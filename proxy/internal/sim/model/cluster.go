package model

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

const busPortOffset = 10000

// span is a run of slots with one owner.
type span struct{ first, last, node int }

// clustered wraps a command that only a node of a Cluster runs.
func clustered(run func(*client, [][]byte)) func(*client, [][]byte) {
	return func(c *client, args [][]byte) {
		if c.server.shard == nil {
			c.replyError("ERR This instance has cluster support disabled")
			return
		}
		run(c, args)
	}
}

// spans returns all of the slots, in order.
func (sh *shard) spans() []span {
	edges := []int{hashslot.Count}
	for node := range sh.members {
		edges = append(edges, firstSlot(node, len(sh.members)))
	}
	for slot := range sh.moved {
		edges = append(edges, slot, slot+1)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	var spans []span
	for i, first := range edges[:len(edges)-1] {
		next := span{first: first, last: edges[i+1] - 1, node: sh.owner(first)}
		if i > 0 && spans[len(spans)-1].node == next.node {
			spans[len(spans)-1].last = next.last
		} else {
			spans = append(spans, next)
		}
	}
	return spans
}

func (m Member) endpoint() (host string, port int) {
	host, digits, _ := net.SplitHostPort(m.Address)
	port, _ = strconv.Atoi(digits)
	return host, port
}

func (c *client) ask([][]byte) {
	c.asking = true
	c.replyOK()
}

func (c *client) clusterNodes([][]byte) {
	sh := c.server.shard
	spans := sh.spans()
	var text strings.Builder
	for node, m := range sh.members {
		flags := "master"
		if node == sh.self {
			flags = "myself,master"
		}
		_, port := m.endpoint()
		fmt.Fprintf(&text, "%s %s@%d %s - 0 0 %d connected",
			m.ID, m.Address, port+busPortOffset, flags, sh.epochs[node])
		for _, run := range spans {
			switch {
			case run.node != node:
			case run.first == run.last:
				fmt.Fprintf(&text, " %d", run.first)
			default:
				fmt.Fprintf(&text, " %d-%d", run.first, run.last)
			}
		}
		if node == sh.self {
			text.WriteString(sh.describeMoves())
		}
		text.WriteString("\n")
	}
	c.replyVerbatim(text.String())
}

func (sh *shard) describeMoves() string {
	var text strings.Builder
	for _, slot := range slices.Sorted(maps.Keys(sh.migrating)) {
		fmt.Fprintf(&text, " [%d->-%s]", slot, sh.members[sh.migrating[slot]].ID)
	}
	for _, slot := range slices.Sorted(maps.Keys(sh.importing)) {
		fmt.Fprintf(&text, " [%d-<-%s]", slot, sh.members[sh.importing[slot]].ID)
	}
	return text.String()
}

func (c *client) clusterSlots([][]byte) {
	sh := c.server.shard
	spans := sh.spans()
	c.replyHeader(resp.Array, len(spans))
	for _, run := range spans {
		m := sh.members[run.node]
		host, port := m.endpoint()
		c.replyHeader(resp.Array, 3)
		c.replyInt(int64(run.first))
		c.replyInt(int64(run.last))
		c.replyHeader(resp.Array, 4)
		c.replyStrings(host)
		c.replyInt(int64(port))
		c.replyStrings(m.ID)
		c.replyHeader(resp.Map, 0)
	}
}

// setSlot is CLUSTER SETSLOT slot IMPORTING, MIGRATING or NODE id. It trusts its caller
// to take the steps of a move in their proper order.
func (c *client) setSlot(args [][]byte) {
	sh := c.server.shard
	slot, _ := strconv.Atoi(string(args[2]))
	node := slices.IndexFunc(sh.members, func(m Member) bool { return m.ID == string(args[4]) })
	switch {
	case isWord(args[3], "IMPORTING"):
		sh.importing[slot] = node
	case isWord(args[3], "MIGRATING"):
		sh.migrating[slot] = node
	default:
		sh.assign(slot, node)
		c.server.redirectBlocked()
	}
	c.replyOK()
}

// assign ends a move. The node that has taken the slot in gives itself the highest epoch.
func (sh *shard) assign(slot, node int) {
	sh.moved[slot] = node
	delete(sh.migrating, slot)
	if node != sh.self {
		return
	}
	delete(sh.importing, slot)
	highest := slices.Max(sh.epochs)
	if sh.epochs[node] < highest {
		sh.epochs[node] = highest + 1
	}
}
