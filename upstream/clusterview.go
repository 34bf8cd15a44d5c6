package upstream

import (
	"net"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
)

// member is one line of CLUSTER NODES.
type member struct {
	id      string
	address string // to dial: the announced host name if there is one
	ip      string // the same with the IP address, as a redirect may give it
	epoch   int64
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
		m := member{id: fields[0], ip: net.JoinHostPort(host, port), self: strings.Contains(fields[2], "myself")}
		if names := strings.Split(rest, ","); len(names) > 1 && names[1] != "" {
			host = names[1]
		}
		m.address = net.JoinHostPort(host, port)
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

// newest merges several nodes' views into one member for each node: its own
// word if it answered, and otherwise the one with the highest epoch.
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
