//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// route is how a client reaches Redis.
type route int

const (
	direct route = iota
	proxied
)

// contender is a server under test.
type contender struct {
	*redistest.Process
	name, addr    string
	admin, socket string // Nearside's HTTP address and Unix socket
}

// launch runs a command on the tested core, with the path of a file that holds config as its
// last argument, and waits until it listens on addr.
func (s *scope) launch(name, addr, config string, command ...string) contender {
	file := filepath.Join(s.TempDir(), "config")
	s.check(os.WriteFile(file, []byte(config), 0o600))
	c := contender{name: name, addr: addr}
	args := slices.Concat([]string{"-c", testedCore}, command, []string{file})
	c.Process = redistest.Spawn(s, "taskset", args...)
	redistest.Eventually(s, name+" listens", func() bool {
		if c.Exited() {
			s.Fatalf("%s did not start: %s", name, c.Output())
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return c
}

func freeAddr() string { return redistest.Loopback(redistest.FreePort()) }

// nearside runs with its defaults, the admin server, and the given cache settings.
func (s *scope) nearside(upstream string, settings ...string) contender {
	return s.proxy("Nearside", *binary, upstream, settings)
}

func (s *scope) proxy(name, program, upstream string, settings []string) contender {
	const template = `
listen: ['unix://%s', '%s']
upstream: {url: 'redis://%s'}
cache: {%s}
admin: {listen: '%s', pprof: true}
`
	addr := freeAddr()
	admin := freeAddr()
	socket := filepath.Join(s.TempDir(), "socket")
	config := fmt.Sprintf(template, socket, addr, upstream, strings.Join(settings, ", "), admin)
	c := s.launch(name, addr, config, program, "--config")
	c.admin = admin
	c.socket = socket
	return c
}

// proxies are Nearside and then the baseline, if there is one.
func (s *scope) proxies(upstream string, settings ...string) []contender {
	proxies := []contender{s.nearside(upstream, settings...)}
	if *baseline != "" {
		proxies = append(proxies, s.proxy("the baseline", *baseline, upstream, settings))
	}
	return proxies
}

// peers are Redis 8.8 and Valkey 9.1. Each setting is a line of redis.conf.
func (s *scope) peers(settings ...string) []contender {
	start := func(name, program string) contender {
		port := redistest.FreePort()
		config := fmt.Sprintf("bind 127.0.0.1\nport %d\ndir %q\nsave ''\n%s\n",
			port, s.TempDir(), strings.Join(settings, "\n"))
		return s.launch(name, redistest.Loopback(port), config, program)
	}
	return []contender{start("Redis 8.8", *redis8), start("Valkey 9.1", *valkey9)}
}

// replicas are peers that have caught up with a primary.
func (s *scope) replicas(primary *redistest.Server, settings ...string) []contender {
	replicas := s.peers(append(settings, fmt.Sprint("replicaof 127.0.0.1 ", primary.Port))...)
	for _, replica := range replicas {
		c := redistest.Dial(s, replica.addr)
		redistest.Eventually(s, replica.name+" catches up", func() bool {
			return c.Do("INFO", "replication").Info("master_link_status") == "up"
		})
	}
	return replicas
}

func (s *scope) twemproxy(upstream string) contender {
	addr := freeAddr()
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n    - %s:1\n", addr, upstream)
	statsPort := strconv.Itoa(redistest.FreePort())
	return s.launch("twemproxy", addr, config, "nutcracker", "-a", "127.0.0.1", "-s", statsPort, "-c")
}

func (s *scope) haproxy(upstream string) contender {
	addr := freeAddr()
	config := fmt.Sprintf("global\n maxconn 1000\nlisten redis\n mode tcp\n timeout connect 5s\n"+
		" timeout client 1h\n timeout server 1h\n bind %s\n server redis %s\n", addr, upstream)
	return s.launch("HAProxy", addr, config, "haproxy", "-db", "-f")
}

// redis is a Redis that is itself under test.
func (s *scope) redis() contender {
	server := redistest.Start(s)
	pin(s, server.PID(), testedCore)
	return contender{Process: server.Process, name: "Redis", addr: server.Addr}
}

// away returns an address at which a server is that round trip away.
func (s *scope) away(addr string, roundTrip time.Duration) string {
	return s.network(addr, roundTrip).Addr
}

// network returns a relay that puts a server that round trip away.
func (s *scope) network(addr string, roundTrip time.Duration) *relay.Relay {
	network, err := relay.Start(addr)
	s.check(err)
	s.Cleanup(network.Close)
	const overshoot = 60 * time.Microsecond // of each sleep, and the relay's own work
	network.Delay(roundTrip/2-overshoot, 0)
	return network
}

// cpu returns the time that all of a process's threads have run, in microseconds.
func cpu(p *redistest.Process) (micros float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))
	for _, thread := range threads {
		var nanos float64
		text, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(text), &nanos)
		micros += nanos / 1e3
	}
	return micros
}

// number returns a field of a command like INFO.
func (s *scope) number(addr, field string, command ...string) float64 {
	c := redistest.Dial(s, addr)
	defer c.Close()
	return s.field(c.Do(command...), field)
}

func (s *scope) field(info redistest.Reply, name string) float64 {
	n, err := strconv.ParseFloat(info.Info(name), 64)
	s.check(err)
	return n
}

// counter returns a field of NEARSIDE INFO.
func (s *scope) counter(c contender, field string) float64 {
	return s.number(c.addr, field, "NEARSIDE", "INFO")
}
