package config

import (
	"crypto/tls"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestValidateSaysWhatAFileWouldBeTold(t *testing.T) {
	sentinel := Sentinel{Name: "main", Addresses: []string{"s:1"}}
	for text, change := range map[string]func(*Config){
		"unix-socket-mode: 1660":                   func(c *Config) { c.SocketMode = 0o1660 },
		"announce: cache":                          func(c *Config) { c.Announce = "cache" },
		"tls: {}":                                  func(c *Config) { c.TLS = &tls.Config{} },
		"shutdown-timeout: -1s":                    func(c *Config) { c.ShutdownTimeout = -time.Second },
		"upstream: {seeds: h}":                     func(c *Config) { c.Upstream.Seeds = []string{"h"} },
		"upstream: {address-map: {a: 'b:c'}}":      func(c *Config) { c.Upstream.AddressMap = map[string]string{"a": "b:c"} },
		"upstream: {timeout: 0s}":                  func(c *Config) { c.Upstream.Timeout = 0 },
		"upstream: {hold: -1s}":                    func(c *Config) { c.Upstream.Hold = -time.Second },
		"upstream: {sentinel: {name: main}}":       func(c *Config) { c.Upstream.Sentinel.Name = "main" },
		"upstream: {sentinel: {addresses: 's:1'}}": func(c *Config) { c.Upstream.Sentinel.Addresses = []string{"s:1"} },
		"upstream: {seeds: 'h:1', sentinel: {name: main, addresses: 's:1'}}": func(c *Config) {
			c.Upstream.Seeds = []string{"h:1"}
			c.Upstream.Sentinel = sentinel
		},
		"cache: {mode: inherit}":                   func(c *Config) { c.Cache.Mode = ModeInherit },
		"cache: {maxmemory: -1}":                   func(c *Config) { c.Cache.MaxMemory = -1 },
		"cache: {maxmemory-policy: policy(99)}":    func(c *Config) { c.Cache.Policy.Name = 99 },
		"cache: {maxmemory-samples: 0}":            func(c *Config) { c.Cache.Policy.Samples = 0 },
		"cache: {lfu-log-factor: -1}":              func(c *Config) { c.Cache.Policy.LFULogFactor = -1 },
		"cache: {lfu-decay-time: -1}":              func(c *Config) { c.Cache.Policy.LFUDecayTime = -1 },
		"cache: {consistency: 9}":                  func(c *Config) { c.Cache.Consistency = 9 },
		"cache: {order: 9}":                        func(c *Config) { c.Cache.Order = 9 },
		"cache: {max-staleness: 0s}":               func(c *Config) { c.Cache.MaxStaleness = 0 },
		"cache: {max-age: 9000h0m0s}":              func(c *Config) { c.Cache.MaxAge = 9000 * time.Hour },
		"cache: {stale-if-error: -1ns}":            func(c *Config) { c.Cache.StaleIfError = Off },
		"cache: {answer-locally: 16}":              func(c *Config) { c.Cache.AnswerLocally = 16 },
		"cache: {max-reply-size: 0}":               func(c *Config) { c.Cache.MaxReplySize = 0 },
		"cache: {tracking-share: 0}":               func(c *Config) { c.Cache.TrackingShare = 0 },
		"cache: {self-check: NaN}":                 func(c *Config) { c.Cache.SelfCheck = math.NaN() },
		"cache: {rules: {}}":                       func(c *Config) { c.Cache.Rules = []Rule{{}} },
		"cache: {rules: {match: a, mode: 9}}":      func(c *Config) { c.Cache.Rules = []Rule{{Match: "a", Mode: 9}} },
		"cache: {rules: {match: a, max-age: 1ns}}": func(c *Config) { c.Cache.Rules = []Rule{{Match: "a", MaxAge: 1}} },
		"limits: {max-clients: 0}":                 func(c *Config) { c.Limits.MaxClients = 0 },
		"limits: {max-request-size: 0}":            func(c *Config) { c.Limits.MaxRequestSize = 0 },
		"limits: {max-in-flight: 0}":               func(c *Config) { c.Limits.MaxInFlight = 0 },
		"limits: {max-reply-depth: 0}":             func(c *Config) { c.Limits.MaxReplyDepth = 0 },
		"limits: {max-output-buffer: 0}":           func(c *Config) { c.Limits.MaxOutputBuffer = 0 },
		"limits: {max-client-memory: 1}":           func(c *Config) { c.Limits.MaxClientMemory = 1 },
		"admin: {listen: web}":                     func(c *Config) { c.Admin.Listen = "web" },
		"log: {level: loud}":                       func(c *Config) { c.Log.Level = "loud" },
		"log: {format: ''}":                        func(c *Config) { c.Log.Format = "" },
	} {
		c := Default()
		change(&c)
		got := c.Validate()
		_, want := Parse("test.yaml", []byte(text))
		if got == nil || want == nil {
			t.Errorf("%s: Validate gives %v, and the file %v", text, got, want)
			continue
		}
		// A file's error has the rule's line, where Validate's has its index.
		if "test.yaml:1: "+strings.Replace(got.Error(), "rules[0]", "rules", 1) != want.Error() {
			t.Errorf("Validate gives %q, and the file %q", got, want)
		}
	}
}

func TestValidateRefusesWhatAFileCannotEvenSpell(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"upstream.url: ":                  func(c *Config) { *c = Config{} },
		`listen: "udp"`:                   func(c *Config) { c.Listen = []Address{{"udp", "h:1"}} },
		`listen: "6380"`:                  func(c *Config) { c.Listen = []Address{{"tcp", "6380"}} },
		"upstream.url: a Unix":            func(c *Config) { c.Upstream.Address = Address{"unix", ""} },
		"upstream.url: a value with an @": func(c *Config) { c.Upstream.Address.Addr = "redis://:hunter2@h:1" },
		"MemoryLimit: ":                   func(c *Config) { c.MemoryLimit = -1 },
	} {
		c := Default()
		change(&c)
		if err := c.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("it gives %v, want %s", err, want)
		}
	}
}

func TestValidateAcceptsUnsetKeysAndChangesNothing(t *testing.T) {
	build := func() Config {
		c := Default()
		c.Listen = nil
		c.Upstream.Address = Address{}
		c.Upstream.Sentinel = Sentinel{Name: "main", Addresses: []string{"s:1"}, Password: "p"}
		c.Cache.Rules = []Rule{{Match: "a"}, {Match: "b", StaleIfError: Off}}
		return c
	}
	c := build()
	if err := c.Validate(); err != nil || !reflect.DeepEqual(c, build()) {
		t.Errorf("it gives %v, and leaves %+v", err, c)
	}
	c.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, nil }}
	if err := c.Validate(); err != nil {
		t.Errorf("a certificate from a callback gives %v", err)
	}
}
