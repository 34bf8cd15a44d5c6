//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

const (
	appPassword = "secret"
	appWarmUp   = 50                   // requests that are not measured
	appPause    = 3 * time.Millisecond // for what a request leaves in flight to land
)

// An app is a program in the apps directory. For each line that it reads, it serves
// one request, checks the replies, and prints the microseconds that it took.
type app struct {
	title, command string
	hosts          int  // each with a proxy of its own
	changing       bool // another host rewrites cache:0 before each measured request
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

// cost is each request's trips and milliseconds, and the mean number of commands, the
// proxy's own among them.
type cost struct {
	trips, millis []float64
	commands      float64
}

// compareApps reports what a request of each real application costs, with the proxy and without.
func compareApps(s *scope) {
	table("Each request, with Redis 1 ms away", "application", "trips, direct", "proxied",
		"Redis's commands, direct", "proxied", "latency (ms), direct", "proxied")
	for _, a := range apps {
		var without, with cost
		s.within(func(s *scope) {
			measureDirect := s.setUpApp(a, direct)
			measureProxied := s.setUpApp(a, proxied)
			for range *appRequests { // in turns, since the machine's speed drifts
				measureDirect(&without)
				measureProxied(&with)
			}
		})
		fmt.Printf("| %s | %.0f | %.0f | %.1f | %.1f | %.1f | %.1f |\n", a.title,
			median(without.trips), median(with.trips),
			without.commands, with.commands,
			median(without.millis), median(with.millis))
	}
}

// setUpApp returns a function that measures one request.
func (s *scope) setUpApp(a app, way route) (measure func(*cost)) {
	backend := redistest.Start(s, "requirepass "+appPassword)
	otherHost := redistest.Dial(s, backend.Addr)
	otherHost.Run("AUTH "+appPassword, "SELECT 1")
	for i := range 20 {
		otherHost.Run(fmt.Sprintf("SET cache:%d %s", i, value))
	}
	network := s.network(backend.Addr, time.Millisecond)
	addrs := make([]string, a.hosts)
	for i := range addrs {
		addrs[i] = network.Addr
		if way == proxied {
			addrs[i] = s.nearside(":" + appPassword + "@" + network.Addr).addr
		}
	}
	request := s.startApp(a, addrs)
	for range appWarmUp {
		request()
		time.Sleep(appPause)
	}

	commands := func() float64 { return s.field(otherHost.Do("INFO", "stats"), "total_commands_processed") }
	return func(c *cost) {
		ours := 1.0 // the benchmark's own commands, of which one is the INFO
		if a.changing {
			for range 10 { // which keeps the key hot
				request()
			}
		}
		before := commands()
		if a.changing {
			otherHost.Run("SET cache:0 " + value)
			ours++
			time.Sleep(appPause)
		}
		first := network.Trips()
		c.millis = append(c.millis, request()/1e3)
		c.trips = append(c.trips, float64(network.Trips()-first))
		time.Sleep(appPause)
		c.commands += (commands() - before - ours) / float64(*appRequests)
	}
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
