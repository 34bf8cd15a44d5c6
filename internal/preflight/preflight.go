// Package preflight tries an upstream as the proxy would use it, and says how to
// mend what fails. It writes nothing, and reads no key's value.
package preflight

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/nearside/nearside/internal/config"
)

// Grade says how much a finding matters.
type Grade uint8

// The grades. With a warning the proxy caches, but does less than it could.
const (
	OK Grade = iota
	Warn
	Fail
)

// Finding is the outcome of one check.
type Finding struct {
	Grade           Grade
	Subject, Detail string
	Remedy          string // empty if the grade is OK
}

func (f Finding) String() string {
	line := fmt.Sprintf("%-5s %s: %s", [...]string{"ok", "warn", "FAIL"}[f.Grade], f.Subject, f.Detail)
	if f.Remedy != "" {
		line += "\n      to mend: " + f.Remedy
	}
	return line
}

type run struct {
	upstream config.Upstream
	ctx      context.Context
	findings []Finding
}

// Run makes the checks in order, and stops at one that the rest depend on.
func Run(u config.Upstream) []Finding {
	r := &run{upstream: u, ctx: context.Background()}
	address := u.Address
	if u.Sentinel.Name != "" {
		if address = r.findPrimary(); address.Addr == "" {
			return r.findings
		}
	}
	if !r.reach(address, u.TLS) {
		return r.findings
	}
	client := redis.NewClient(r.options(address, u.Username, u.Password, u.TLS))
	defer func() { _ = client.Close() }()
	if server, ok := r.logIn(client); ok {
		r.checkGrants(client, server["mode"] == "cluster")
		if server["mode"] == "cluster" {
			r.reachPrimaries(client)
		}
		r.timeRoundTrip(client)
	}
	return r.findings
}

func (r *run) add(grade Grade, subject, detail, remedy string) {
	r.findings = append(r.findings, Finding{grade, subject, detail, remedy})
}

func (r *run) options(address config.Address, user, password string, secure *tls.Config) *redis.Options {
	return &redis.Options{
		Network: address.Network, Addr: address.Addr, Username: user, Password: password, TLSConfig: secure,
		Protocol: 3, PoolSize: 1, MaxRetries: -1, DialerRetries: 1, DisableIdentity: true,
		DialTimeout: r.upstream.Timeout, ReadTimeout: r.upstream.Timeout,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func (r *run) findPrimary() (primary config.Address) {
	s := r.upstream.Sentinel
	for _, addr := range s.Addresses {
		client := redis.NewSentinelClient(r.options(config.Address{Network: "tcp", Addr: addr}, s.Username, s.Password, s.TLS))
		hostPort, err := client.GetMasterAddrByName(r.ctx, s.Name).Result()
		_ = client.Close()
		switch {
		case errors.Is(err, redis.Nil):
			r.add(Warn, "sentinel "+addr, fmt.Sprintf("it watches no primary named %q", s.Name), "correct upstream.sentinel.name")
		case err != nil:
			r.add(Warn, "sentinel "+addr, err.Error(), "check the address, and username, password and tls under upstream.sentinel")
		case len(hostPort) == 2:
			primary = config.Address{Network: "tcp", Addr: net.JoinHostPort(hostPort[0], hostPort[1])}
			r.add(OK, "sentinel "+addr, "the primary is "+primary.Addr, "")
		}
	}
	if primary.Addr == "" {
		r.add(Fail, "sentinel", "none names a primary", "mend at least one of the above")
	}
	return primary
}

func (r *run) reach(address config.Address, secure *tls.Config) bool {
	dialer := &net.Dialer{Timeout: r.upstream.Timeout}
	conn, err := dialer.Dial(address.Network, address.Addr)
	if err != nil {
		r.add(Fail, "reachability", err.Error(), "check upstream.url, that Redis is running, and any firewall between")
		return false
	}
	_ = conn.Close()
	r.add(OK, "reachability", address.String(), "")
	if secure == nil {
		return true
	}
	secured, err := tls.DialWithDialer(dialer, address.Network, address.Addr, secure)
	if err != nil {
		r.add(Fail, "TLS", err.Error(), "under upstream.tls, name the CA in ca-file, the certificate's name in server-name, "+
			"and any client certificate in cert-file and key-file; if Redis has no TLS on this port, use redis://")
		return false
	}
	defer func() { _ = secured.Close() }()
	r.add(OK, "TLS", tls.VersionName(secured.ConnectionState().Version)+", certificate verified", "")
	return true
}

// reachPrimaries dials a Cluster's primaries at the addresses that it announces.
func (r *run) reachPrimaries(client *redis.Client) {
	spans, err := client.ClusterSlots(r.ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	if err != nil {
		r.add(Warn, "grant +cluster|slots", err.Error(), "grant it, so that the proxy can tell whether to dial host names")
	}
	tried := map[string]bool{}
	for _, span := range spans {
		if len(span.Nodes) == 0 || tried[span.Nodes[0].Addr] {
			continue
		}
		addr := span.Nodes[0].Addr
		tried[addr] = true
		conn, err := net.DialTimeout("tcp", addr, r.upstream.Timeout)
		if err != nil {
			r.add(Fail, "primary "+addr, err.Error(), "open the way to it, or correct its cluster-announce-ip and cluster-announce-port")
			continue
		}
		_ = conn.Close()
		r.add(OK, "primary "+addr, "reachable", "")
	}
}

// logIn returns the fields of HELLO's reply.
func (r *run) logIn(client *redis.Client) (server map[string]string, ok bool) {
	user := cmp.Or(r.upstream.Username, "default")
	hello := redis.NewMapStringInterfaceCmd(r.ctx, "HELLO", "3")
	var refusal redis.Error
	switch err := client.Process(r.ctx, hello); {
	case err == nil:
	case !errors.As(err, &refusal):
		r.add(Fail, "handshake", err.Error(), "if Redis expects TLS, use rediss://, with a client certificate under upstream.tls if it asks for one")
		return nil, false
	case redis.IsAuthError(err) || strings.Contains(err.Error(), "AUTH"):
		r.add(Fail, "credentials", err.Error(), "set upstream.username and upstream.password to those of a Redis user")
		return nil, false
	case strings.HasPrefix(err.Error(), "DENIED"):
		r.add(Fail, "credentials", "Redis is in protected mode", "give Redis a password, or run the proxy on its host")
		return nil, false
	default:
		r.add(Fail, "version", err.Error(), "caching needs RESP3: use Redis 6.2 or later, or Valkey")
		return nil, false
	}
	server = map[string]string{}
	for name, value := range hello.Val() {
		server[name] = fmt.Sprint(value)
	}
	r.add(OK, "credentials", fmt.Sprintf("logged in as %q", user), "")
	r.add(OK, "version", fmt.Sprintf("%s %s, %s, %s", server["server"], server["version"], server["mode"], server["role"]), "")
	if server["mode"] == "sentinel" {
		r.add(Fail, "role", "this is a sentinel", "list it under upstream.sentinel.addresses, not in upstream.url")
	}
	return server, server["mode"] != "sentinel"
}

// grant is a command that the proxy sends of its own accord.
type grant struct {
	rule    string
	try     string
	without Grade
	purpose string
}

func (r *run) checkGrants(client *redis.Client, cluster bool) {
	user := cmp.Or(r.upstream.Username, "default")
	grants := []grant{
		{"+client|tracking", "CLIENT TRACKING ON", Fail, "to cache for clients that log in as this user"},
		{"+ping", "PING", Fail, "to cache for clients that log in as this user"},
		{"+pttl", "PTTL nearside:probe", Fail, "to cache for clients that log in as this user"},
		{"+touch", "TOUCH nearside:probe", Warn, "to keep hot keys from being evicted upstream"},
		{"+info", "INFO commandstats", Warn, "to notice an outside SWAPDB"},
		{"+acl|getuser", "ACL GETUSER default", Warn, "to answer TTL locally and share entries between GET and MGET"},
	}
	if cluster {
		grants = append(grants, grant{"+cluster|nodes", "CLUSTER NODES", Fail, "to follow the slots"})
	}
	if r.upstream.Sentinel.Name != "" {
		grants = append(grants, grant{"+role", "ROLE", Warn, "to check that the sentinels name a primary"})
	}
	for _, g := range grants {
		words := strings.Fields(g.try)
		args := make([]any, len(words)) // as go-redis wants them
		for i, word := range words {
			args[i] = word
		}
		err := client.Do(r.ctx, args...).Err()
		// A refusal of the probe's key alone, or a redirect, shows that the command is allowed.
		if err == nil || strings.HasPrefix(err.Error(), "MOVED") ||
			(redis.IsPermissionError(err) && !strings.Contains(err.Error(), "to run the")) {
			r.add(OK, "grant "+g.rule, "needed "+g.purpose, "")
			continue
		}
		remedy := fmt.Sprintf("it is needed %s: ACL SETUSER %s %s", g.purpose, user, g.rule)
		if !redis.IsPermissionError(err) {
			remedy = fmt.Sprintf("it is needed %s: have the command enabled on the server", g.purpose)
		}
		r.add(g.without, "grant "+g.rule, err.Error(), remedy)
	}
}

func (r *run) timeRoundTrip(client *redis.Client) {
	trips := make([]time.Duration, 21)
	for i := range trips {
		start := time.Now()
		_ = client.Ping(r.ctx).Err() // a refusal takes as long
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	r.add(OK, "round trip", fmt.Sprintf("%v (median of %d), which is what each hit saves", trips[len(trips)/2].Round(time.Microsecond), len(trips)), "")
}
