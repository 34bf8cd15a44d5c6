package preflight

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
	"github.com/nearside/nearside/upstream/discovery"
)

func upstreamAt(address string) config.Upstream {
	u := config.Default().Upstream
	u.Address.Addr = address
	return u
}

// checkUpstream is Check with the default settings of the cache.
func checkUpstream(u config.Upstream, users ...discovery.Login) []Finding {
	cfg := config.Default()
	cfg.Upstream = u
	return Check(cfg, users...)
}

// expect checks the worst grade, and that some finding holds each text. A text may
// have gaps, written "…". No finding may hold the password hunter2.
func expect(t *testing.T, findings []Finding, worst Grade, texts ...string) {
	t.Helper()
	var printed strings.Builder
	got := OK
	for _, f := range findings {
		fmt.Fprintln(&printed, f)
		if got = max(got, f.Grade); (f.Grade != OK) != (f.Remedy != "") {
			t.Errorf("the remedy does not go with the grade: %v", f)
		}
	}
	missing := slices.DeleteFunc(slices.Clone(texts), func(text string) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool {
			return !slices.ContainsFunc(strings.Split(text, "…"), func(part string) bool { return !strings.Contains(f.String(), part) })
		})
	})
	if got != worst || len(missing) > 0 || strings.Contains(printed.String(), "hunter2") {
		t.Errorf("the worst grade is %d, want %d; %q are missing from:\n%s", got, worst, missing, &printed)
	}
}

func TestEachMissingGrantShowsAloneWithItsRemedy(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	grades := map[string]Grade{"ping": Fail, "pttl": Fail, "touch": Warn, "time": Warn, "multi": Warn, "exec": Warn, "select": Warn, "info": Warn}
	if redistest.AtLeast(7) { // before, a subcommand cannot be taken away
		grades["client|tracking"], grades["acl|getuser"] = Fail, Warn
	}
	if redistest.AtLeast(7, 4) {
		grades["hpttl"], grades["hkeys"] = Warn, Warn
	}
	u := upstreamAt(server.Addr)
	u.Username, u.Password = "app", "hunter2"
	for command, grade := range grades {
		redistest.Dial(t, server.Addr).Run("ACL SETUSER app reset on >hunter2 ~app:* +@all -" + command)
		findings := checkUpstream(u)
		expect(t, findings, grade, "grant +"+command+"…ACL SETUSER app +"+command, "round trip")
		if faults := slices.DeleteFunc(findings, func(f Finding) bool { return f.Grade == OK }); len(faults) != 1 {
			t.Errorf("without %s the faults are %v", command, faults)
		}
	}
	expect(t, checkUpstream(upstreamAt(server.Addr)), OK, "ok    grant +client|tracking")
	if keys, tracked := server.Do("DBSIZE").Int(), server.Do("INFO").Info("tracking_total_keys"); keys != 0 || tracked != "0" {
		t.Errorf("the check left %d keys, and %s tracked", keys, tracked)
	}
}

func TestEveryUserIsTriedAndHousekeepingBorrowsFromThem(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass other", "user good on >hunter2 ~* +@all", "user weak on >hunter2 ~* +@all -pttl -info", "user house on >hunter2 +info +acl")
	u, good, weak := upstreamAt(server.Addr), discovery.Login{User: "good", Password: "hunter2"}, discovery.Login{User: "weak", Password: "hunter2"}
	expect(t, checkUpstream(u), Fail, "FAIL  credentials…upstream.password")
	expect(t, checkUpstream(u, good), OK, `ok    grant +pttl for "good"`)
	expect(t, checkUpstream(u, weak, good), Fail, `FAIL  grant +pttl for "weak"`, `ok    grant +pttl for "good"`, "ok    grant +info")
	expect(t, checkUpstream(u, discovery.Login{User: "weak", Password: "hunter2!"}, good), Fail, `FAIL  credentials of "weak"`, `ok    grant +pttl for "good"`)
	u.Username, u.Password = "house", "hunter2"
	expect(t, checkUpstream(u, good), OK)
	u.LoginClients = true
	expect(t, checkUpstream(u, good), Fail, `FAIL  grant +pttl for "house"`)
}

func TestALoneWordInTheURLIsOnlyEverAPassword(t *testing.T) {
	t.Parallel()
	for password, grade := range map[string]Grade{"hunter2": OK, "other": Fail} {
		server := redistest.Start(t, "requirepass "+password)
		cfg := config.Default()
		if err := cfg.SetUpstream("redis://hunter2@" + server.Addr); err != nil {
			t.Fatal(err)
		}
		expect(t, checkUpstream(cfg.Upstream), grade, "credentials")
		c := redistest.Dial(t, server.Addr)
		c.Run("AUTH " + password)
		if log := c.Do("ACL", "LOG").String(); strings.Contains(log, "hunter2") {
			t.Errorf("the ACL LOG has %s", log)
		}
	}
}

func TestAServerWithoutTrackingIsGoodForTimedCachingAlone(t *testing.T) {
	t.Parallel()
	for command, subject := range map[string]string{"HELLO": "version", "CLIENT": "grant +client|tracking"} {
		cfg := config.Default()
		cfg.Upstream = upstreamAt(redistest.Start(t, "rename-command "+command+` ""`).Addr)
		expect(t, Check(cfg), Fail, "FAIL  "+subject+"…consistency: timed…not for locks")
		cfg.Cache.Rules = []config.Rule{{Match: "page:*", Consistency: config.Timed}}
		expect(t, Check(cfg), Warn, "warn  "+subject)
		cfg.Cache.Consistency = config.Timed
		expect(t, Check(cfg), OK, "ok    grant +pttl")
	}
}

func startFramedRelay(t *testing.T, settings ...string) *relay.Relay {
	t.Helper()
	r, err := relay.StartFramed(redistest.Start(t, settings...).Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

func TestAnotherServerIsNamedWithTheWaysToOptIn(t *testing.T) {
	t.Parallel()
	for name, disguise := range map[string]func(*relay.Relay){
		"other":     func(r *relay.Relay) { r.RenameServer("other") },
		"dragonfly": func(r *relay.Relay) { r.AddToHello("dragonfly_version", "df-v1.30.0") },
		"kvrocks":   func(r *relay.Relay) { r.ReplaceInReplies(`# Server\r\n`, "${0}kvrocks_version:2.14.0\r\n") },
	} {
		r := startFramedRelay(t)
		disguise(r)
		cfg := config.Default()
		cfg.Upstream = upstreamAt(r.Addr)
		expect(t, Check(cfg), Fail, "FAIL  server…"+name+"…only forwarded…order: none…consistency: timed")
		cfg.Cache.Rules = []config.Rule{{Match: "page:*", Order: config.OrderNone}}
		expect(t, Check(cfg), Warn, "warn  server…"+name)
		cfg.Cache.Consistency = config.Timed
		expect(t, Check(cfg), OK, "ok    server…"+name)
		cfg.Cache.Consistency = config.Strict
		expect(t, Check(cfg), Fail, "FAIL  server…"+name)
	}
}

func TestTheTopologyIsDecidedByTrying(t *testing.T) {
	t.Parallel()
	r := startFramedRelay(t)
	r.SetInHello("mode", "cluster")
	expect(t, checkUpstream(upstreamAt(r.Addr)), OK, "topology: one server…says cluster")

	cfg := config.Default()
	node := redistest.Start(t, "cluster-enabled yes", `rename-command HELLO ""`, `rename-command INFO ""`)
	node.Do("CLUSTER", "ADDSLOTS", "0")
	cfg.Upstream = upstreamAt(node.Addr)
	cfg.Cache.Consistency = config.Timed
	expect(t, Check(cfg), Warn, "topology: a Cluster", "ok    grant +cluster|nodes")
}

func TestFieldsThatCanExpireUnseenGetAWarning(t *testing.T) {
	t.Parallel()
	setting := `rename-command HPTTL ""`
	if !redistest.AtLeast(7, 4) {
		setting = "rename-command HSETNX HEXPIRE" // only the name is tried
	}
	expect(t, checkUpstream(upstreamAt(redistest.Start(t, setting).Addr)), Warn, "warn  hashes…HEXPIRE and no HPTTL")
}

func TestAPollThatIsRefusedIsSaidToBeReplacedBySamples(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user default on nopass ~* +@all -info -acl")
	expect(t, checkUpstream(upstreamAt(server.Addr)), Warn, "grant +info…SWAPDB…once a second", "grant +acl|getuser…ACL changes…once a second")
}

func tlsSettings(port int, c redistest.Certificate) []string {
	return []string{fmt.Sprint("tls-port ", port), "tls-cert-file " + c.CertFile, "tls-key-file " + c.KeyFile, "tls-ca-cert-file " + c.CertFile}
}

func TestEachTLSFailureNamesItsSetting(t *testing.T) {
	t.Parallel()
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort()
	server := redistest.Start(t, tlsSettings(port, certificate)...)
	check := func(change func(*config.Upstream)) []Finding {
		u := upstreamAt(redistest.Loopback(port))
		u.TLS = certificate.Client.Clone()
		change(&u)
		return checkUpstream(u)
	}
	expect(t, check(func(*config.Upstream) {}), OK, "certificate verified")
	expect(t, check(func(u *config.Upstream) { u.TLS.InsecureSkipVerify = true }), Warn, "not verified")
	expect(t, check(func(u *config.Upstream) { u.TLS.RootCAs = x509.NewCertPool() }), Fail, "FAIL  TLS…ca-file")
	expect(t, check(func(u *config.Upstream) { u.TLS.ServerName = "other" }), Fail, "FAIL  TLS…verify: ca")
	expect(t, check(func(u *config.Upstream) { u.TLS.Certificates = nil }), Fail, "FAIL…cert-file")
	expect(t, check(func(u *config.Upstream) { u.TLS = nil }), Fail, "FAIL  handshake…rediss://")
	expect(t, check(func(u *config.Upstream) { u.Address.Addr, u.Timeout = server.Addr, time.Second }), Fail, "FAIL  TLS…use redis://")
}

func TestEveryPrimaryOfAClusterIsTried(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, false).Primaries
	for _, node := range nodes {
		node.Do("ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all")
	}
	u, app, dead := upstreamAt(nodes[0].Addr), discovery.Login{User: "app", Password: "hunter2"}, redistest.Loopback(redistest.FreePort())
	expect(t, checkUpstream(u, app), OK, "ok    primary "+nodes[2].Addr, "ok    grant +cluster|nodes", "ok    grant +cluster|slots", "round trip")
	seeded := upstreamAt(dead)
	seeded.Seeds = []string{nodes[1].Addr}
	expect(t, checkUpstream(seeded), Warn, "warn  reachability", "ok    primary "+nodes[0].Addr)
	nodes[1].Do("ACL", "SETUSER", "app", "-pttl")
	nodes[2].Do("ACL", "DELUSER", "app")
	expect(t, checkUpstream(u, app), Fail, `FAIL  grant +pttl for "app" on `+nodes[1].Addr, `FAIL  credentials of "app" on `+nodes[2].Addr)
	u.AddressMap = map[string]string{nodes[2].Addr: dead}
	expect(t, checkUpstream(u), Fail, "FAIL  reachability on "+nodes[2].Addr+"…upstream.address-map")
	nodes[0].Do("ACL", "SETUSER", "app", "-cluster")
	expect(t, checkUpstream(upstreamAt(nodes[0].Addr), app), Fail, "FAIL…+cluster|nodes")
}

func TestAClustersCertificateNeedNameOnlyTheConfiguredHost(t *testing.T) {
	t.Parallel()
	certificate, port := redistest.NewCertificate(t, t.TempDir()), redistest.FreePort() // for 127.0.0.1
	node := redistest.Start(t, append(tlsSettings(port, certificate), "cluster-enabled yes", "tls-cluster yes", "cluster-announce-ip 127.0.0.2")...)
	node.Do("CLUSTER", "ADDSLOTS", "0")
	u := upstreamAt(redistest.Loopback(port))
	u.TLS, u.AddressMap = certificate.Client, map[string]string{"127.0.0.2": u.Address.Addr}
	expect(t, checkUpstream(u), OK, "ok    primary 127.0.0.2:…logged in at "+u.Address.Addr)
}

func TestSentinelsLeadToThePrimary(t *testing.T) {
	t.Parallel()
	primary, dead := redistest.Start(t, "user house on nopass ~* +@all -role"), redistest.Loopback(redistest.FreePort())
	sentinel := redistest.StartSentinel(t, primary, "requirepass hunter2")
	u := upstreamAt(dead)
	u.Sentinel = config.Sentinel{Name: "main", Addresses: []string{sentinel.Addr}}
	expect(t, checkUpstream(u), Fail, "password under upstream.sentinel")
	u.Sentinel.Password = "hunter2"
	expect(t, checkUpstream(u), OK, "the primary is "+primary.Addr, "ok    grant +role")
	expect(t, checkUpstream(u, discovery.Login{User: "house"}), OK, "ok    grant +role")
	u.Username = "house"
	expect(t, checkUpstream(u), Warn, "ACL SETUSER house +role")
	primary.Do("REPLICAOF", "127.0.0.1", fmt.Sprint(redistest.Start(t).Port))
	expect(t, checkUpstream(u), Fail, "not a primary")
	u.Sentinel.TLS, u.Timeout = &tls.Config{MinVersion: tls.VersionTLS12}, time.Second
	expect(t, checkUpstream(u), Fail, "warn  sentinel…does not seem to speak TLS")
	u = upstreamAt(sentinel.Addr)
	u.Password = "hunter2"
	expect(t, checkUpstream(u), Fail, "this is a sentinel")
}

func TestALitteredTrackingTableShowsAndItsRemedyWorks(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "tracking-table-max-keys 1100")
	track := func(keys int) *redistest.Conn {
		c, args := redistest.Dial(t, server.Addr), []string{"EXISTS"}
		for i := range keys {
			args = append(args, fmt.Sprint("k", i))
		}
		c.Run("HELLO 3", "CLIENT TRACKING ON")
		c.Do(args...)
		return c
	}
	track(1000).Close()
	expect(t, checkUpstream(upstreamAt(server.Addr)), Warn, "1000 keys, near the 1100")
	server.Do("CONFIG", "SET", "tracking-table-max-keys", "1000000")
	server.Do("CONFIG", "SET", "maxmemory", "16mb")
	for range 15 {
		track(1000).Close()
	}
	findings := checkUpstream(upstreamAt(server.Addr))
	expect(t, findings, Warn, "which is spent")
	remedy := regexp.MustCompile(`set tracking-table-max-keys to (\d+)`).FindStringSubmatch(fmt.Sprint(findings))
	if remedy == nil {
		t.Fatalf("no remedy in %v", findings)
	}
	track(1) // Redis trims the table only while some connection tracks
	server.Do("CONFIG", "SET", "tracking-table-max-keys", remedy[1])
	redistest.Eventually(t, "the table is trimmed", func() bool { return server.Do("INFO").Info("tracking_total_keys") == remedy[1] })
	if after := fmt.Sprint(checkUpstream(upstreamAt(server.Addr))); strings.Contains(after, "to mend: on Redis") {
		t.Errorf("the remedy has left %s", after)
	}
}

func TestEachModuleReadIsPutToTheServer(t *testing.T) {
	t.Parallel()
	cfg := config.Default()
	cfg.Upstream = upstreamAt(redistest.Start(t, redistest.Loading(redistest.Module(t))...).Addr)
	cfg.Cache.ModuleReads = []string{"TEST.GET", "TEST.SET", "JSON.GET"}
	expect(t, Check(cfg), Warn, "ok    module read TEST.GET", "TEST.SET…read-only", "JSON.GET…does not have it")
}
