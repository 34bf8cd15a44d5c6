//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// contender is a server under test.
type contender struct {
	*redistest.Process
	name, addr string
	admin      string // Nearside's HTTP address
}

func (s *scope) launch(name, addr, config string, command ...string) contender {
	file := filepath.Join(s.TempDir(), "config")
	s.check(os.WriteFile(file, []byte(config), 0o600))
	c := contender{name: name, addr: addr}
	c.Process = redistest.Spawn(s, "taskset", append(append([]string{"-c", testedCore}, command...), file)...)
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
	addr, admin := freeAddr(), freeAddr()
	c := s.launch("Nearside", addr, fmt.Sprintf("listen: %s\nupstream: {url: 'redis://%s'}\ncache: {%s}\nadmin: {listen: '%s', pprof: true}",
		addr, upstream, strings.Join(settings, ", "), admin), *binary, "--config")
	c.admin = admin
	return c
}

func (s *scope) twemproxy(upstream string) contender {
	addr := freeAddr()
	return s.launch("twemproxy", addr, fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n    - %s:1\n", addr, upstream),
		"nutcracker", "-a", "127.0.0.1", "-s", strconv.Itoa(redistest.FreePort()), "-c")
}

func (s *scope) haproxy(upstream string) contender {
	addr := freeAddr()
	return s.launch("HAProxy", addr, fmt.Sprintf("global\n maxconn 1000\nlisten redis\n mode tcp\n timeout connect 5s\n"+
		" timeout client 1h\n timeout server 1h\n bind %s\n server redis %s\n", addr, upstream), "haproxy", "-db", "-f")
}

// redis is a Redis that is itself under test.
func (s *scope) redis() contender {
	server := redistest.Start(s)
	pin(s, server.PID(), testedCore)
	return contender{Process: server.Process, name: "Redis", addr: server.Addr}
}

// away returns an address at which a server is that round trip away.
func (s *scope) away(addr string, roundTrip time.Duration) string {
	network, err := relay.Start(addr)
	s.check(err)
	s.Cleanup(network.Close)
	const overshoot = 60 * time.Microsecond // of each sleep, and the relay's own work
	network.Delay(roundTrip/2-overshoot, 0)
	return network.Addr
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
	n, err := strconv.ParseFloat(c.Do(command...).Info(field), 64)
	s.check(err)
	return n
}

func (s *scope) counter(c contender, field string) float64 {
	return s.number(c.addr, field, "NEARSIDE", "INFO")
}
