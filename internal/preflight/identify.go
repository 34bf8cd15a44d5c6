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
func identify(srv *server) bool {
	srv.info, _ = srv.askAnyUser("INFO", "server") // a missing grant has its own finding
	mode := dialect.Mode(srv.hello, srv.info)
	role := dialect.HelloField(srv.hello, "role")
	if srv.hello != nil {
		product := dialect.HelloField(srv.hello, "server")
		version := dialect.HelloField(srv.hello, "version")
		srv.findings.ok("version", fmt.Sprintf("%s %s, %s, %s", product, version, mode, role))
	}

	switch {
	case mode == "sentinel":
		srv.findings.add(Fail, "role", "this is a sentinel",
			"list it under upstream.sentinel.addresses, not in upstream.url")
		return false
	case srv.usesSentinels() && srv.hello != nil && role != "master":
		srv.findings.add(Fail, "role", "the sentinels name a server that is not a primary",
			"wait for the failover, or have the sentinels monitor the primary")
		return false
	case srv.announced:
		srv.inCluster = true // and the node that announced it has been judged for them all
		return true
	}
	checkProduct(srv)
	checkTopology(srv)
	return true
}

// checkProduct names a server that is neither Redis nor Valkey, and says what is cached on it.
func checkProduct(srv *server) {
	name, known := dialect.Identify(srv.hello, srv.info)
	if known || name == "" {
		return // a server without a name has refused HELLO, which has its own finding
	}
	detail := fmt.Sprintf("the server (%q) is not known to send invalidations in order, as Redis and Valkey do", name)
	const remedy = "under cache or in a rule, set consistency: timed, or order: none if the server has tracking; " +
		"with either, a read may be older than a reply that came before it, so neither is for locks or what they guard"
	switch gradeIfCachedOnly(&srv.config.Cache, keySettings.acceptsLateInvalidations) {
	case OK:
		srv.findings.ok("server", detail+", and the config accepts that")
	case Warn:
		srv.findings.add(Warn, "server", detail+", so keys that have not opted in are only forwarded", remedy)
	case Fail:
		srv.findings.add(Fail, "server", detail+", so it is only forwarded to", remedy)
	}
}

// checkTopology asks for keys of two slots together, which only a Cluster refuses.
func checkTopology(srv *server) {
	probe, err := srv.sessions[0].do(dialect.TopologyProbe...)
	if isRefusal(err) {
		probe = resp.AppendError(nil, err.Error())
	}
	srv.inCluster = dialect.InCluster(probe, srv.hello, srv.info)
	switch {
	case srv.inCluster:
		srv.findings.ok("topology", "a Cluster")
	case dialect.Mode(srv.hello, srv.info) == "cluster":
		srv.findings.ok("topology", "one server: it says cluster, but takes keys of any slots together")
	default:
		srv.findings.ok("topology", "one server")
	}
}

// keySettings are those of a rule, or of the keys that no rule matches.
type keySettings struct {
	consistency config.Consistency
	order       config.Order
}

func (k keySettings) isTimed() bool { return k.consistency == config.Timed }

// acceptsLateInvalidations reports whether the keys may be cached on a server that is neither Redis nor Valkey.
func (k keySettings) acceptsLateInvalidations() bool {
	if k.consistency == config.Strict {
		return false // its barrier might overtake an invalidation
	}
	return k.isTimed() || k.order == config.OrderNone
}

// gradeIfCachedOnly grades a server on which only keys with certain settings are cached:
// OK if all keys have them, Warn if some do, and Fail if none does.
func gradeIfCachedOnly(cache *config.Cache, isCached func(keySettings) bool) Grade {
	all := []keySettings{{consistency: cache.Consistency, order: cache.Order}}
	for _, rule := range cache.Rules {
		all = append(all, keySettings{ // a rule inherits each setting that it leaves at zero
			consistency: cmp.Or(rule.Consistency, cache.Consistency),
			order:       cmp.Or(rule.Order, cache.Order),
		})
	}
	cached := 0
	for _, settings := range all {
		if isCached(settings) {
			cached++
		}
	}
	switch cached {
	case len(all):
		return OK
	case 0:
		return Fail
	}
	return Warn
}
