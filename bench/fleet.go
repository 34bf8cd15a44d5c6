//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/relay"
)

// A fleet is hosts that serve one site in turn. It has its own copy of the site's warm Redis, so that its
// writes invalidate nothing in another fleet, and all of that Redis's work is for it.
type fleet struct {
	scope    *scope
	site     *warmSite
	backend  *redistest.Server
	observer *redistest.Conn // straight to the backend
	hosts    []*member
	served   int // requests so far
}

// A member is one host of a fleet, with its way to Redis.
type member struct {
	serve   host
	network *relay.Relay // its own, so that no other host's trips count as its
	admin   string       // its proxy's HTTP address, or empty if it has no proxy
	waits   float64      // that its proxy had counted by the end of its last request
}

// visits has a figure for each request.
type visits struct {
	waits
	redisCost
}

// startFleet starts the hosts. If they are proxied, each has a new proxy with the given cache settings.
func (s *scope) startFleet(site *warmSite, hosts int, way route, settings ...string) *fleet {
	f := &fleet{scope: s, site: site, backend: site.startRedis(s)}
	f.observer = s.logIn(f.backend.Addr)
	for range hosts {
		m := &member{network: s.network(f.backend.Addr, time.Millisecond)}
		addr := m.network.Addr
		if way == proxied {
			proxy := s.nearside(":"+appPassword+"@"+addr, settings...)
			addr = proxy.addr
			m.admin = proxy.admin
		}
		m.serve = site.start(s, addr)
		f.hosts = append(f.hosts, m)
	}
	return f
}

// visit has the next host serve a page, checks the page, and adds the request's figures to v.
func (f *fleet) visit(page int, v *visits) {
	m := f.hosts[f.served%len(f.hosts)]
	f.served++
	commandsBefore := f.scope.commandsRun(f.observer)
	cpuBefore := cpu(f.backend.Process)
	tripsBefore := m.network.Trips()

	got, took := m.serve(page)
	trips := float64(m.network.Trips() - tripsBefore)
	v.millis = append(v.millis, took.Seconds()*1e3)

	time.Sleep(appPause) // what the request left in flight is part of its cost
	v.cpu = append(v.cpu, cpu(f.backend.Process)-cpuBefore)
	v.commands = append(v.commands, f.scope.commandsSince(f.observer, commandsBefore))
	f.site.verify(f.scope, page, got)

	// The relay also counts trips that nobody waited for, such as heartbeats and the checks of logins. The proxy
	// does not, but it adds up the waits of connections that work side by side. So the lower count is the truer.
	if m.admin != "" {
		waits := f.scope.waitsCounted(m.admin)
		trips = min(trips, waits-m.waits)
		m.waits = waits
	}
	v.trips = append(v.trips, trips)
}

// waitsCounted returns how often a proxy's clients have waited for Redis. It asks for the metrics,
// since NEARSIDE INFO would need a client, whose login would add to Redis's work.
func (s *scope) waitsCounted(admin string) float64 {
	response, err := http.Get("http://" + admin + "/metrics")
	s.check(err)
	defer func() { _ = response.Body.Close() }()
	metrics, err := io.ReadAll(response.Body)
	s.check(err)

	metric := func(name string) (count float64) {
		_, rest, _ := strings.Cut(string(metrics), "\n"+name+" ")
		_, err := fmt.Sscan(rest, &count)
		if err != nil {
			s.Fatalf("the proxy has no metric %s", name)
		}
		return count
	}
	unsaved := metric("nearside_round_trips_total") - metric("nearside_saved_round_trips_total")
	return unsaved + metric("nearside_added_round_trips_total")
}
