package discovery

// This file reads one node's description of its Cluster, from CLUSTER NODES and CLUSTER SLOTS.

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/topology"
)

// member is what the node that was polled says of one node of the Cluster.
type member struct {
	endpoints
	id      string
	epoch   int64 // its config epoch, which settles disputes over a slot
	self    bool  // it is the node that was polled
	failing bool  // the node that was polled cannot reach it
	slots   []topology.SlotRange
	// migrations are the slots that it is migrating or importing. A node says that only of itself.
	migrations string
}

// endpoints are a member's addresses, each as host:port.
type endpoints struct {
	address string // the one to dial, which is the one that the Cluster prefers
	byIP    string
	byName  string // empty if it announces no host name
}

func (m member) hasSlots() bool { return len(m.slots) > 0 }

// supersedes reports whether this word on a node is better than another. A node's own word
// is best, and otherwise the one with the higher epoch.
func (m member) supersedes(other member) bool {
	if m.self || other.self {
		return m.self
	}
	return m.epoch > other.epoch
}

// aliases returns the addresses other than the one to dial.
func (e endpoints) aliases() []string {
	return slices.DeleteFunc([]string{e.byIP, e.byName}, func(alias string) bool {
		return alias == "" || alias == e.address
	})
}

// The fields of a line of CLUSTER NODES, which reads:
//
//	id ip:port@bus[,hostname,...] flags primary ping pong epoch link slot...
const (
	idField        = 0
	addressField   = 1
	flagsField     = 2
	epochField     = 6
	firstSlotField = 8
)

// parseMembers reads the replies of the node at the polled address. slots is nil if it has
// never answered CLUSTER SLOTS.
func parseMembers(nodes, slots resp.Reply, polled string) []member {
	members := parseNodes(string(nodes.Text()), polled)
	if slots != nil {
		chooseEndpoints(members, slots, polled)
	}
	return members
}

// parseNodes reads the reply of the node at the polled address to CLUSTER NODES.
func parseNodes(text, polled string) []member {
	polledHost := hostOf(polled)
	members := make([]member, 0, strings.Count(text, "\n"))
	for line := range strings.Lines(text) {
		member, ok := parseNodeLine(line, polledHost)
		if ok {
			members = append(members, member)
		}
	}
	return members
}

// parseNodeLine reports false for a line that is malformed, or whose node cannot be dialled yet.
func parseNodeLine(line, polledHost string) (member, bool) {
	fields := strings.Fields(line)
	if len(fields) < firstSlotField {
		return member{}, false
	}
	m := member{id: fields[idField]}
	for flag := range strings.SplitSeq(fields[flagsField], ",") {
		switch flag {
		case "noaddr", "handshake":
			return member{}, false
		case "myself":
			m.self = true
		case "fail", "fail?":
			m.failing = true
		}
	}
	var ok bool
	m.endpoints, ok = parseEndpoints(fields[addressField], polledHost)
	if !ok {
		return member{}, false
	}
	m.epoch, _ = strconv.ParseInt(fields[epochField], 10, 64)
	for _, field := range fields[firstSlotField:] {
		if strings.HasPrefix(field, "[") { // such as [93->-id]
			m.migrations += field
			continue
		}
		first, last, isRange := strings.Cut(field, "-")
		if !isRange {
			last = first
		}
		m.slots = appendSlotRange(m.slots, first, last)
	}
	return m, true
}

// parseEndpoints reads ip:port@bus[,hostname,...]. A node that has met no other does not know
// its own IP address, and leaves it out.
func parseEndpoints(field, polledHost string) (endpoints, bool) {
	ipAndPort, rest, _ := strings.Cut(field, "@")
	colon := strings.LastIndexByte(ipAndPort, ':') // an IPv6 address has no brackets here
	if colon < 0 {
		return endpoints{}, false
	}
	ip := cmp.Or(ipAndPort[:colon], polledHost)
	port := ipAndPort[colon+1:]
	e := endpoints{byIP: net.JoinHostPort(ip, port)}
	e.address = e.byIP

	_, afterBus, _ := strings.Cut(rest, ",")
	name, _, _ := strings.Cut(afterBus, ",")
	if name != "" {
		e.byName = net.JoinHostPort(name, port)
	}
	return e, true
}

// appendSlotRange appends a range, unless it is malformed.
func appendSlotRange(ranges []topology.SlotRange, firstText, lastText string) []topology.SlotRange {
	first, err := strconv.Atoi(firstText)
	if err != nil || first < 0 {
		return ranges
	}
	last, err := strconv.Atoi(lastText)
	if err != nil || last >= hashslot.Count {
		return ranges
	}
	return append(ranges, topology.SlotRange{First: first, Last: last})
}

// slotsRow is an element of the reply to CLUSTER SLOTS, which reads:
//
//	first last [endpoint port id [ip ... hostname ...]] replica...
//
// The endpoint is the primary's host in the form that the Cluster prefers.
type slotsRow resp.Reply

func (r slotsRow) first() string        { return string(resp.Reply(r).At(0).Text()) }
func (r slotsRow) last() string         { return string(resp.Reply(r).At(1).Text()) }
func (r slotsRow) primary() resp.Reply  { return resp.Reply(r).At(2) }
func (r slotsRow) endpoint() resp.Reply { return r.primary().At(0) }
func (r slotsRow) host() string         { return string(r.endpoint().Text()) }
func (r slotsRow) port() string         { return string(r.primary().At(1).Text()) }
func (r slotsRow) id() string           { return string(r.primary().At(2).Text()) }
func (r slotsRow) ip() string           { return string(r.primary().At(3).Field("ip").Text()) }

// parseSlots reads the primaries from CLUSTER SLOTS, with one member for each range of slots.
func parseSlots(slots resp.Reply, polled string) []member {
	var members []member
	for element := range slots.Elements() {
		row := slotsRow(element)
		m := member{id: row.id(), slots: appendSlotRange(nil, row.first(), row.last())}
		m.byIP = net.JoinHostPort(cmp.Or(row.ip(), row.host(), hostOf(polled)), row.port())
		m.address = m.byIP
		if host := row.host(); host != "" && host != "?" { // "?" stands for a host name that is not set
			m.address = net.JoinHostPort(host, row.port())
		}
		if m.hasSlots() {
			members = append(members, m)
		}
	}
	return members
}

// chooseEndpoints gives the members the addresses that the Cluster prefers, which only
// CLUSTER SLOTS shows. A host name in CLUSTER NODES may be a mere label.
func chooseEndpoints(members []member, slots resp.Reply, polled string) {
	polledHost := hostOf(polled)
	switch {
	case polledHost != "" && hasNoEndpoints(slots) && haveDistinctPorts(members):
		for i := range members {
			port := portOf(members[i].byIP)
			members[i].address = net.JoinHostPort(polledHost, port)
			members[i].byName = ":" + port // as redirects name it
		}
	case prefersNames(members, slots):
		for i := range members {
			members[i].address = cmp.Or(members[i].byName, members[i].address)
		}
	}
}

// hasNoEndpoints reports whether the Cluster has cluster-preferred-endpoint-type unknown-endpoint,
// which means that every node is to be dialled at the host that was polled.
func hasNoEndpoints(slots resp.Reply) bool {
	return slots.Len() > 0 && slotsRow(slots.At(0)).endpoint().IsNull()
}

// haveDistinctPorts reports whether the members could be told apart on one host.
func haveDistinctPorts(members []member) bool {
	byPort := map[string]string{}
	for _, m := range members {
		port := portOf(m.byIP)
		other, taken := byPort[port]
		if taken && other != m.byIP {
			return false
		}
		byPort[port] = m.byIP
	}
	return true
}

// prefersNames reports whether CLUSTER SLOTS gives any member by its host name.
func prefersNames(members []member, slots resp.Reply) bool {
	names := map[string]bool{}
	for _, m := range members {
		if m.byName != "" {
			names[m.byName] = true
		}
	}
	if len(names) == 0 {
		return false
	}
	for element := range slots.Elements() {
		row := slotsRow(element)
		if names[net.JoinHostPort(row.host(), row.port())] {
			return true
		}
	}
	return false
}

// hostOf returns "" for the path of a Unix socket.
func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }
