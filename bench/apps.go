//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

const (
	appPassword    = "secret"
	appWarmUp      = 50                   // requests that are not measured
	appPause       = 3 * time.Millisecond // for what a request leaves in flight to land
	readsPerChange = 10                   // of a hot key
)

// An app is a program in the apps directory. For each line that it reads, it serves
// one request, checks the replies, and prints the microseconds that it took.
type app struct {
	title, command string
	hosts          int  // each with a proxy of its own
	changing       bool // another host rewrites cache:0, once in readsPerChange requests
}

var apps = []app{
	{title: "PHP sessions with phpredis", command: "php apps.php session", hosts: 1},
	{title: "the same, with locking", command: "php apps.php locked_session", hosts: 1},
	{
		title:   "the same, unlocked, each request on the other of two hosts",
		command: "php apps.php session",
		hosts:   2,
	},
	{title: "a WordPress-like object cache: PING, INFO, 20 GETs", command: "php apps.php wordpress", hosts: 1},
	{title: "a Laravel-like cache and session: six GETs, SETEX", command: "php apps.php laravel", hosts: 1},
	{title: "a GET on phpredis's pooled connection, checked by ECHO", command: "php apps.php pooled", hosts: 1},
	{title: "Django's cache under ASGI, three reads", command: "python apps.py django_asgi", hosts: 1},
	{title: "the same under WSGI", command: "python apps.py django_wsgi", hosts: 1},
	{title: "redis-py's `pipeline()` of five GETs", command: "python apps.py pipeline", hosts: 1},
	{
		title:    "a hot key, read 3 ms after another host changed it",
		command:  "python apps.py hot_key",
		hosts:    1,
		changing: true,
	},
	{title: "express-session with connect-redis", command: "node apps.js session", hosts: 1},
	{title: "a Celery task and its result", command: "python apps.py celery_task", hosts: 1},
}

// waits is each request's trips and milliseconds.
type waits struct{ trips, millis []float64 }

// compareApps reports how long a request of each real application waits, with the proxy and without.
func compareApps(s *scope) {
	table("Each request, with Redis 1 ms away", "application", "trips, direct", "proxied",
		"latency (ms), direct", "proxied")
	for _, a := range chosenApps() {
		var without, with waits
		s.within(func(s *scope) {
			plain := s.deploy(a, direct)
			cached := s.deploy(a, proxied)
			for range *appRequests { // in turns, since the machine's speed drifts
				plain.measureWait(&without)
				cached.measureWait(&with)
			}
		})
		fmt.Printf("| %s | %.0f | %.0f | %.1f | %.1f |\n", a.title,
			median(without.trips), median(with.trips), median(without.millis), median(with.millis))
	}
}

// chosenApps returns those whose title or command has the text of -only.
func chosenApps() []app {
	return slices.DeleteFunc(slices.Clone(apps), func(a app) bool {
		return !strings.Contains(a.title, *only) && !strings.Contains(a.command, *only)
	})
}

// deployment is an app that is running and warm, with a Redis of its own.
type deployment struct {
	app
	scope     *scope
	backend   *redistest.Server
	otherHost *redistest.Conn
	network   *relay.Relay
	request   func() (micros float64)
}

func (s *scope) deploy(a app, way route) *deployment {
	d := &deployment{app: a, scope: s, backend: redistest.Start(s, "requirepass "+appPassword)}
	d.otherHost = redistest.Dial(s, d.backend.Addr)
	d.otherHost.Run("AUTH "+appPassword, "SELECT 1")
	for i := range 20 {
		d.otherHost.Run(fmt.Sprintf("SET cache:%d %s", i, value))
	}
	d.network = s.network(d.backend.Addr, time.Millisecond)
	addrs := make([]string, a.hosts)
	for i := range addrs {
		addrs[i] = d.network.Addr
		if way == proxied {
			addrs[i] = s.nearside(":" + appPassword + "@" + d.network.Addr).addr
		}
	}
	d.request = s.startApp(a, addrs)
	for range appWarmUp {
		d.request()
		time.Sleep(appPause)
	}
	return d
}

func (d *deployment) changeHotKey() { d.otherHost.Run("SET cache:0 " + value) }

// measureWait measures one request.
func (d *deployment) measureWait(w *waits) {
	if d.changing {
		for range readsPerChange - 1 { // which keeps the key hot
			d.request()
		}
		d.changeHotKey()
		time.Sleep(appPause)
	}
	first := d.network.Trips()
	w.millis = append(w.millis, d.request()/1e3)
	w.trips = append(w.trips, float64(d.network.Trips()-first))
	time.Sleep(appPause)
}

// startApp returns a function that serves one request. The program ends with its input.
func (s *scope) startApp(a app, addrs []string) (request func() (micros float64)) {
	args := append(append(strings.Fields(a.command), appPassword), addrs...)
	args[1] = filepath.Join(*appDir, args[1])
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "C_FORCE_ROOT=1") // or Celery warns root
	var log strings.Builder
	cmd.Stderr = &log
	in, err := cmd.StdinPipe()
	s.check(err)
	out, err := cmd.StdoutPipe()
	s.check(err)
	s.check(cmd.Start())
	stop := func() {
		_ = in.Close()
		_ = cmd.Wait()
	}
	s.Cleanup(stop)
	lines := bufio.NewReader(out)
	return func() (micros float64) {
		_, _ = io.WriteString(in, "\n") // if it has ended, the read says so
		line, _ := lines.ReadString('\n')
		if _, err := fmt.Sscan(line, &micros); err != nil {
			stop()
			s.Fatalf("%s failed: %s%s", a.command, line, &log)
		}
		return micros
	}
}
