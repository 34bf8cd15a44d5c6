package proxy_test

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/proxy"
)

func configFor(t *testing.T, server *redistest.Server) proxy.Config {
	t.Helper()
	cfg, err := proxy.ParseConfig(fmt.Appendf(nil, "listen: 127.0.0.1:0\nupstream: 'redis://%s'", server.Addr))
	must(t, err)
	return cfg
}

func failsWith(t *testing.T, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("%s gives %v, want an error with %q", what, err, want)
	}
}

func loggedOnce(t *testing.T, logs *observer.ObservedLogs, want string) {
	t.Helper()
	entries := logs.TakeAll()
	if len(entries) != 1 || !strings.Contains(fmt.Sprint(entries[0].ContextMap()), want) {
		t.Fatalf("the log has %v, want one error with %q", entries, want)
	}
}

func TestAnInvalidConfigStartsNothingAndSaysWhy(t *testing.T) {
	valid := configFor(t, redistest.Start(t))
	noStaleness := valid
	noStaleness.Cache.MaxStaleness = 0
	for key, cfg := range map[string]proxy.Config{"cache.max-staleness": noStaleness, "upstream.url": {}} {
		t.Run(key, func(t *testing.T) {
			redistest.Eventually(t, "earlier proxies have ended", func() bool { return goroutines() == nil })
			failsWith(t, "Validate", cfg.Validate(), key)
			core, logs := observer.New(zap.ErrorLevel)
			srv := proxy.New(cfg, zap.New(core))
			loggedOnce(t, logs, key)

			srv.Reload(valid)
			loggedOnce(t, logs, key)
			failsWith(t, "Start", srv.Start(), key)
			_, err := srv.DialContext(t.Context(), "", "")
			failsWith(t, "DialContext", err, key)
			equal(t, "the number of goroutines", len(goroutines()), 0)
			equal(t, "the number of listeners", len(srv.Addrs()), 0)
			equal(t, "readiness", srv.Status().Ready, false)
			equal(t, "the trouble", srv.Status().Trouble, err.Error())
			equal(t, "the number of hot keys", len(srv.HotKeys(10)), 0)
			equal(t, "the advice", srv.Advice().Text(), err.Error()+"\n")
			equal(t, "whether it shows its config", reflect.DeepEqual(srv.Config(), cfg), true)
			srv.Shutdown(t.Context())
			srv.Shutdown(t.Context())
			failsWith(t, "Start after Shutdown", srv.Start(), key)
		})
	}
}

func TestAReloadWithAnInvalidConfigChangesNothingAndSaysWhy(t *testing.T) {
	cfg := configFor(t, redistest.Start(t))
	core, logs := observer.New(zap.ErrorLevel)
	srv := proxy.New(cfg, zap.New(core))
	defer srv.Shutdown(t.Context())
	client := dial(t, srv)
	client.Run("SET k v")

	partlyValid := cfg
	partlyValid.Listen = nil
	partlyValid.Cache.Mode = proxy.ModeBypass
	partlyValid.Cache.MaxStaleness = 0
	for key, next := range map[string]proxy.Config{"cache.max-staleness": partlyValid, "upstream.url": {}} {
		equal(t, "the number of keys that need a restart", len(srv.Reload(next)), 0)
		loggedOnce(t, logs, key)
		equal(t, "whether the config is as it was", reflect.DeepEqual(srv.Config(), cfg), true)
		hits(t, srv, "v", func() string { return client.Do("GET", "k").String() })
	}

	cfg.Cache.Mode = proxy.ModeShadow
	srv.Reload(cfg)
	equal(t, "the mode after a valid reload", srv.Config().Cache.Mode, proxy.ModeShadow)
}

func TestAProxyThatHasBeenShutDownStaysDown(t *testing.T) {
	cfg := configFor(t, redistest.Start(t))
	srv := proxy.New(cfg, nil)
	srv.Shutdown(t.Context())
	failsWith(t, "Start", srv.Start(), "shut down")
	equal(t, "the number of listeners", len(srv.Addrs()), 0)

	cfg.Cache.Mode = proxy.ModeShadow
	srv.Reload(cfg)
	equal(t, "the mode", srv.Config().Cache.Mode, proxy.ModeCache)
	equal(t, "readiness", srv.Status().Ready, false)
}

// Start has many sockets to bind, and Shutdown begins once the first of them exists.
func TestAShutdownDuringStartLeavesNoListener(t *testing.T) {
	cfg := configFor(t, redistest.Start(t))
	t.Chdir(t.TempDir()) // a socket's path has to be short
	cfg.Listen = nil
	for i := range 200 {
		cfg.Listen = append(cfg.Listen, proxy.Address{Network: "unix", Addr: fmt.Sprint(i, ".sock")})
	}
	srv := proxy.New(cfg, nil)
	started := make(chan error, 1)
	go func() { started <- srv.Start() }()
	for len(started) == 0 {
		if info, err := os.Stat(cfg.Listen[0].Addr); err == nil && info.Mode().Type() == fs.ModeSocket {
			break
		}
	}
	srv.Shutdown(t.Context())
	must(t, <-started)

	equal(t, "the number of listeners", len(srv.Addrs()), 0)
	for _, address := range cfg.Listen {
		if conn, err := net.Dial(address.Network, address.Addr); err == nil {
			_ = conn.Close()
			t.Fatalf("%s can still be dialled", address)
		}
	}
}

func TestAConfigWithRulesComesBackAsItWasGiven(t *testing.T) {
	cfg := configFor(t, redistest.Start(t))
	cfg.Cache.Rules = []proxy.Rule{{Match: "a:*", Mode: proxy.ModeBypass}}
	srv := proxy.New(cfg, nil)
	defer srv.Shutdown(t.Context())
	equal(t, "whether it shows its config", reflect.DeepEqual(srv.Config(), cfg), true)
}
