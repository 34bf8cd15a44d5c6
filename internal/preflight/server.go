package preflight

import (
	"cmp"
	"fmt"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
)

// identify says what the server is, and reports whether it can be an upstream. It judges
// by package dialect, as the proxy does.
func (n *node) identify() bool {
	n.info, _ = askAny(n.sessions, "INFO", "server") // a missing grant has its own finding
	mode := dialect.Mode(n.hello, n.info)
	role := dialect.HelloField(n.hello, "role")
	if n.hello != nil {
		server, version := dialect.HelloField(n.hello, "server"), dialect.HelloField(n.hello, "version")
		n.add(OK, "version", fmt.Sprintf("%s %s, %s, %s", server, version, mode, role), "")
	}
	if mode == "sentinel" {
		n.add(Fail, "role", "this is a sentinel", "list it under upstream.sentinel.addresses, not in upstream.url")
		return false
	}
	watched := n.run.config.Upstream.Sentinel.Name != ""
	if watched && n.hello != nil && role != "master" {
		n.add(Fail, "role", "the sentinels name a server that is not a primary", "wait for the failover, or have the sentinels monitor the primary")
		return false
	}
	if n.announced {
		n.inCluster = true // and the node that announced it has been judged for them all
		return true
	}
	n.checkProduct()
	n.tryTopology()
	return true
}

// checkProduct names a server that is neither Redis nor Valkey, and says what is cached on it.
func (n *node) checkProduct() {
	name, known := dialect.Identify(n.hello, n.info)
	if known || name == "" {
		return // one without a name has refused HELLO, which has its own finding
	}
	what := fmt.Sprintf("the server (%q) is not known to send invalidations in order, as Redis and Valkey do", name)
	const remedy = "under cache or in a rule, set consistency: timed, or order: none if the server has tracking; " +
		"with either, a read may be older than a reply that came before it, so neither is for locks or what they guard"
	switch grade := n.run.gradeIfCachedOnly(optsIn); grade {
	case OK:
		n.add(grade, "server", what+", and the config accepts that", "")
	case Warn:
		n.add(grade, "server", what+", so keys that have not opted in are only forwarded", remedy)
	case Fail:
		n.add(grade, "server", what+", so it is only forwarded to", remedy)
	}
}

// tryTopology asks for keys of two slots together, which only a Cluster minds.
func (n *node) tryTopology() {
	probe, err := n.sessions[0].Do(dialect.TopologyProbe...)
	if refused(err) {
		probe = resp.AppendError(nil, err.Error())
	}
	n.inCluster = dialect.InCluster(probe, n.hello, n.info)
	switch {
	case n.inCluster:
		n.add(OK, "topology", "a Cluster", "")
	case dialect.Mode(n.hello, n.info) == "cluster":
		n.add(OK, "topology", "one server: it says cluster, but takes keys of any slots together", "")
	default:
		n.add(OK, "topology", "one server", "")
	}
}

// keySettings are those of a rule, or of the keys that no rule matches.
type keySettings struct {
	consistency config.Consistency
	order       config.Order
}

func isTimed(k keySettings) bool { return k.consistency == config.Timed }

// optsIn reports whether keys may be cached on a server that is neither Redis nor Valkey.
func optsIn(k keySettings) bool {
	if k.consistency == config.Strict {
		return false // its barrier might overtake an invalidation
	}
	return isTimed(k) || k.order == config.OrderNone
}

// gradeIfCachedOnly grades a server on which only keys with certain settings are cached:
// OK if all have them, Warn if some do, and Fail if none does.
func (r *run) gradeIfCachedOnly(cached func(keySettings) bool) Grade {
	cache := &r.config.Cache
	all := []keySettings{{cache.Consistency, cache.Order}}
	for _, rule := range cache.Rules {
		// The zero value of each setting inherits.
		all = append(all, keySettings{cmp.Or(rule.Consistency, cache.Consistency), cmp.Or(rule.Order, cache.Order)})
	}
	count := 0
	for _, settings := range all {
		if cached(settings) {
			count++
		}
	}
	switch count {
	case len(all):
		return OK
	case 0:
		return Fail
	}
	return Warn
}
