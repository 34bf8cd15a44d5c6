package upstream

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
)

// member is one line of CLUSTER NODES.
type member struct {
	id      string
	address string // to dial: ip or name, as the Cluster prefers
	ip      string // with the port, like name
	name    string // the announced host name, if there is one
	epoch   int64
	failing bool     // the node that answered cannot reach it
	self    bool     // it is the node that answered
	slots   [][2]int // first and last
	moving  string   // the slots that it is giving away or taking in; only a node itself says
}

// parseMembers reads CLUSTER NODES as the node at the given address answered it.
func parseMembers(text, asked string) []member {
	askedHost, _, _ := net.SplitHostPort(asked)
	var members []member
	for line := range strings.Lines(text) {
		// id ip:port@bus[,hostname,...] flags primary ping pong epoch link slots...
		fields := strings.Fields(line)
		if len(fields) < 8 || strings.Contains(fields[2], "noaddr") || strings.Contains(fields[2], "handshake") {
			continue
		}
		endpoint, rest, _ := strings.Cut(fields[1], "@")
		colon := strings.LastIndexByte(endpoint, ':')
		if colon < 0 {
			continue
		}
		host, port := endpoint[:colon], endpoint[colon+1:]
		if host == "" {
			host = askedHost
		}
		m := member{id: fields[0], self: strings.Contains(fields[2], "myself"), ip: net.JoinHostPort(host, port)}
		m.address, m.failing = m.ip, strings.Contains(strings.ReplaceAll(fields[2], "nofailover", ""), "fail")
		if names := strings.Split(rest, ","); len(names) > 1 && names[1] != "" {
			m.name = net.JoinHostPort(names[1], port)
		}
		m.epoch, _ = strconv.ParseInt(fields[6], 10, 64)
		for _, field := range fields[8:] {
			if field[0] == '[' {
				m.moving += field
			} else if span, ok := parseSpan(field); ok {
				m.slots = append(m.slots, span)
			}
		}
		members = append(members, m)
	}
	return members
}

func parseSpan(text string) ([2]int, bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.Atoi(from)
	last, err2 := strconv.Atoi(to)
	return [2]int{first, last}, err1 == nil && err2 == nil && first >= 0 && last < hashslot.Count
}

// hasQuorum reports whether a view's node reaches most of the primaries. One that
// does not may have been replaced without knowing, and still answers PING.
func hasQuorum(view []member) bool {
	lead := 0
	for _, m := range view {
		if len(m.slots) > 0 && m.failing {
			lead--
		} else if len(m.slots) > 0 {
			lead++
		}
	}
	return lead > 0
}

// sameCluster reports whether a view knows any of the members that own slots. An
// address can pass to a node of another Cluster.
func sameCluster(view, members []member) bool {
	return slices.ContainsFunc(members, func(owner member) bool {
		return len(owner.slots) > 0 && slices.ContainsFunc(view, func(m member) bool { return m.id == owner.id })
	})
}

// newest merges several nodes' views into one member for each node: its own
// word if it answered, and otherwise the one with the highest epoch. Its address
// is the one at which a peer reaches it, since a node that restarts on a new IP
// address goes on giving the old one.
func newest(views [][]member) []member {
	index := map[string]int{}
	var merged []member
	for _, view := range views {
		for _, m := range view {
			i, seen := index[m.id]
			switch {
			case !seen:
				index[m.id], merged = len(merged), append(merged, m)
			case m.self || (!merged[i].self && m.epoch > merged[i].epoch):
				merged[i] = m
			}
		}
	}
	for _, m := range slices.Backward(slices.Concat(views...)) {
		if known := &merged[index[m.id]]; !m.self && !m.failing {
			known.address, known.ip, known.name = m.address, m.ip, m.name
		}
	}
	return merged
}

// claims returns each slot's owner. Where two claim one, as after a failover that
// the old primary has not heard of, the higher epoch wins, as it does in Redis.
func claims(members []member) *[hashslot.Count]*member {
	var owners [hashslot.Count]*member
	for i := range members {
		m := &members[i]
		for _, span := range m.slots {
			for slot := span[0]; slot <= span[1]; slot++ {
				if owners[slot] == nil || m.epoch > owners[slot].epoch {
					owners[slot] = m
				}
			}
		}
	}
	return &owners
}
