package upstream

import (
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// grants is what ACL GETUSER says of a line's user. It decides whether a reply
// may be derived from another command's. A user with selectors may run a command
// on some keys only, so nothing is derived for one.
type grants struct {
	aclChanges uint64 // the node's count when they were read
	until      time.Duration
	rules      string // empty if Redis would not say
	gets, ttl  bool
}

// SharesGets reports whether the user may run both GET and MGET on all its keys.
func (l *Line) SharesGets(now time.Duration) bool {
	g := l.grants.Load()
	return g.current(l.node, now) && g.gets
}

// SharesTTL reports whether the user may run TTL on all its keys.
func (l *Line) SharesTTL(now time.Duration) bool {
	g := l.grants.Load()
	return g.current(l.node, now) && g.ttl
}

func (g *grants) current(n *Node, now time.Duration) bool {
	return g != nil && now < g.until && g.aclChanges == n.aclChanges.Load()
}

func (n *Node) reviewGrants(user string) *grants {
	g := &grants{aclChanges: n.aclChanges.Load(), until: clock.Now() + 5*auditEvery}
	reply, ok := n.askForHouse(choreGrants, resp.Command("ACL", "GETUSER", user))
	if !ok || reply.IsNull() {
		return g
	}
	commands, selectors := reply.Field("commands"), reply.Field("selectors")
	g.rules = string(commands) + string(reply.Field("keys")) + string(selectors)
	if selectors.Len() == 0 {
		rules := strings.Fields(string(commands.Text()))
		g.gets = allows(rules, "get", "@string") && allows(rules, "mget", "@string")
		g.ttl = allows(rules, "ttl", "@keyspace")
	}
	return g
}

// allows applies ACL command rules, in order, to a fast read in one more category.
func allows(rules []string, command, category string) (allowed bool) {
	for _, rule := range rules {
		if slices.Contains([]string{command, category, "@all", "@read", "@fast"}, rule[1:]) {
			allowed = rule[0] == '+'
		}
	}
	return allowed
}

// adopt gives the line its reviewed grants, and empties it if they were changed
// behind the proxy's back.
func (l *Line) adopt(g *grants) {
	if g.rules == "" {
		return
	}
	if old := l.grants.Swap(g); old != nil && old.aclChanges == g.aclChanges && old.rules != g.rules {
		l.clear(status.CauseACL)
		l.node.retune()
	}
}
