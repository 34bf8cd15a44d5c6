package discovery

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/topology"
)

// member is one line of CLUSTER NODES.
type member struct {
	id      string
	address string // to dial: ip, name or the host that was asked, as the Cluster prefers
	ip      string // with the port, like name
	name    string // the announced host name, if there is one
	epoch   int64
	failing bool     // the node that answered cannot reach it
	self    bool     // it is the node that answered
	slots   [][2]int // first and last
	moving  string   // the slots that it is giving away or taking in; only a node itself says
}

func (m member) hasSlots() bool { return len(m.slots) > 0 }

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
		m := member{id: fields[0], self: strings.Contains(fields[2], "myself"), ip: net.JoinHostPort(cmp.Or(host, askedHost), port)}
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

// parseSlots reads the primaries from CLUSTER SLOTS, whose rows are a first and a
// last slot and then each node's [endpoint port id [ip ... hostname ...]].
func parseSlots(slots resp.Reply, asked string) (members []member) {
	askedHost, _, _ := net.SplitHostPort(asked)
	for row := range slots.Elements() {
		node := row.At(2)
		host, port, others := string(node.At(0).Text()), string(node.At(1).Text()), node.At(3)
		m := member{id: string(node.At(2).Text())}
		m.ip = net.JoinHostPort(cmp.Or(string(others.Field("ip").Text()), host, askedHost), port)
		if m.address = m.ip; host != "" && host != "?" {
			m.address = net.JoinHostPort(host, port)
		}
		if span, ok := parseSpan(string(row.At(0).Text()) + "-" + string(row.At(1).Text())); ok {
			m.slots = [][2]int{span}
			members = append(members, m)
		}
	}
	return members
}

// chooseEndpoints gives members the addresses that the Cluster prefers, which only
// CLUSTER SLOTS shows. Host names may be mere labels. No endpoint at all means the
// host that was asked, provided that the nodes can then be told apart by port.
func chooseEndpoints(members []member, slots resp.Reply, asked string) {
	askedHost, _, _ := net.SplitHostPort(asked)
	unknown := askedHost != "" && slots.Len() > 0 && slots.At(0).At(2).At(0).IsNull()
	endpoints, byPort, byName := map[string]bool{}, map[string]string{}, false
	for row := range slots.Elements() {
		endpoints[net.JoinHostPort(string(row.At(2).At(0).Text()), string(row.At(2).At(1).Text()))] = true
	}
	for _, m := range members {
		unknown = unknown && cmp.Or(byPort[portOf(m.ip)], m.ip) == m.ip
		byPort[portOf(m.ip)], byName = m.ip, byName || endpoints[m.name]
	}
	for i, m := range members {
		if unknown {
			members[i].address = net.JoinHostPort(askedHost, portOf(m.ip))
			members[i].name = ":" + portOf(m.ip) // as redirects call it
		} else if byName && m.name != "" {
			members[i].address = m.name
		}
	}
}

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

// hasQuorum reports whether a view's node reaches most of the primaries. One that
// does not may have been replaced without knowing, and still answers PING.
func hasQuorum(view []member) bool {
	lead := 0
	for _, m := range view {
		if m.hasSlots() && m.failing {
			lead--
		} else if m.hasSlots() {
			lead++
		}
	}
	return lead > 0
}

// sameCluster reports whether a view knows any of the members that own slots. An
// address can pass to a node of another Cluster.
func sameCluster(view, members []member) bool {
	return slices.ContainsFunc(members, func(owner member) bool {
		return owner.hasSlots() && slices.ContainsFunc(view, func(m member) bool { return m.id == owner.id })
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

// resolve lists the members by address, each with the slots that it has won.
func resolve(members []member) []topology.Member {
	nodes := map[string]*topology.Member{}
	for _, m := range members {
		n := cmp.Or(nodes[m.address], &topology.Member{Address: m.address})
		for _, alias := range []string{m.ip, m.name} {
			if alias != "" && alias != m.address && !slices.Contains(n.Aliases, alias) {
				n.Aliases = append(n.Aliases, alias)
			}
		}
		nodes[m.address], n.Migrations = n, n.Migrations+m.moving
	}
	owners, first := claims(members), 0
	for slot, m := range owners {
		if slot+1 < hashslot.Count && owners[slot+1] == m {
			continue
		}
		if m != nil {
			nodes[m.address].Slots = append(nodes[m.address].Slots, topology.SlotRange{First: first, Last: slot})
		}
		first = slot + 1
	}
	var list []topology.Member
	for _, address := range slices.Sorted(maps.Keys(nodes)) {
		list = append(list, *nodes[address])
	}
	return list
}
