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
	cachedValues   = 5                    // cache:0 and up, which the programs read
	readsPerChange = 10                   // of a hot key
)

// An app is a program in the apps directory. For each line that it reads, it serves
// one request, checks the replies, and prints the microseconds that it took.
type app struct {
	title, command string
	settings       []string // of the proxies' caches
	hosts          int      // each with a proxy of its own
	changing       bool     // another host rewrites cache:0, once in readsPerChange requests
}

// sessionSlack lets the proxy answer the EXPIRE with which each request renews its session.
var sessionSlack = []string{
	"rules: [{match: 'PHPREDIS_SESSION:*', ttl-slack: 1m}, {match: 'sess:*', ttl-slack: 1m}]",
}

var apps = []app{
	{title: "PHP sessions with phpredis", command: "php apps.php session", hosts: 1},
	{title: "PHP sessions, on four hosts", command: "php apps.php session", hosts: 4},
	{title: "PHP sessions with `ttl-slack`", command: "php apps.php session", hosts: 1, settings: sessionSlack},
	{
		title:    "PHP sessions with `ttl-slack`, on four hosts",
		command:  "php apps.php session",
		hosts:    4,
		settings: sessionSlack,
	},
	{title: "PHP sessions with locking", command: "php apps.php locked_session", hosts: 1},
	{title: "express-session with connect-redis", command: "node apps.js session", hosts: 1},
	{title: "express-session, on four hosts", command: "node apps.js session", hosts: 4},
	{title: "express-session with `ttl-slack`", command: "node apps.js session", hosts: 1, settings: sessionSlack},
	{
		title:    "express-session with `ttl-slack`, on four hosts",
		command:  "node apps.js session",
		hosts:    4,
		settings: sessionSlack,
	},
	{title: "a Laravel-like cache and session: six GETs, SETEX", command: "php apps.php laravel", hosts: 1},
	{title: "a GET on phpredis's pooled connection, checked by ECHO", command: "php apps.php pooled", hosts: 1},
	{title: "Django's cache under ASGI, three reads", command: "python apps.py django_asgi", hosts: 1},
	{title: "Django's cache under WSGI", command: "python apps.py django_wsgi", hosts: 1},
	{title: "redis-py's `pipeline()` of five GETs", command: "python apps.py pipeline", hosts: 1},
	{
		title:    "a hot key, read 3 ms after another host changed it",
		command:  "python apps.py hot_key",
		hosts:    1,
		changing: true,
	},
	{title: "a Celery task and its result", command: "python apps.py celery_task", hosts: 1},
}

// waits is each request's trips and milliseconds.
type waits struct{ trips, millis []float64 }

// compareLibraries reports how long a request through each library waits, and what it costs Redis,
// with the proxy and without.
func compareLibraries(s *scope) {
	chosen := slices.DeleteFunc(slices.Clone(apps), func(a app) bool { return !isChosen(a.title, a.command) })
	if len(chosen) == 0 {
		return
	}
	table("Libraries", "library", "network trips", "latency (ms)", "commands that Redis runs",
		"Redis's CPU, proxied ÷ direct")
	for _, a := range chosen {
		s.within(func(s *scope) { compareLibrary(s, a) })
	}
}

// compareLibrary prints one row. The two routes take turns, since the machine's speed drifts.
func compareLibrary(s *scope, a app) {
	plain := s.deploy(a, direct)
	cached := s.deploy(a, proxied)

	var without, with waits
	for range *appRequests {
		plain.measureWait(&without)
		cached.measureWait(&with)
	}

	var costWithout, costWith redisCost
	var ratios []float64
	for second := range *appSeconds {
		plain.measureSecond(&costWithout)
		cached.measureSecond(&costWith)
		ratios = append(ratios, costWith.cpu[second]/costWithout.cpu[second])
	}

	fmt.Printf("| %s | %.0f → %.0f | %.1f → %.1f | %.1f → %.1f | %.2f |\n", a.title,
		median(without.trips), median(with.trips),
		median(without.millis), median(with.millis),
		median(costWithout.commands), median(costWith.commands),
		median(ratios))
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
	d.otherHost = s.logIn(d.backend.Addr)
	for i := range cachedValues {
		d.otherHost.Run(fmt.Sprintf("SET cache:%d %s", i, value))
	}
	d.network = s.network(d.backend.Addr, time.Millisecond)
	addrs := make([]string, a.hosts)
	for i := range addrs {
		addrs[i] = d.network.Addr
		if way == proxied {
			addrs[i] = s.nearside(":"+appPassword+"@"+d.network.Addr, a.settings...).addr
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
