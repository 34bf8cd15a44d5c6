//go:build linux

package main

import (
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
	hosts    []host
	networks []*relay.Relay // one for each host, so that no host's trips count as another's
	served   int            // requests so far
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
		network := s.network(f.backend.Addr, time.Millisecond)
		addr := network.Addr
		if way == proxied {
			addr = s.nearside(":"+appPassword+"@"+addr, settings...).addr
		}
		f.networks = append(f.networks, network)
		f.hosts = append(f.hosts, site.start(s, addr))
	}
	return f
}

// visit has the next host serve a page, checks the page, and adds the request's figures to v.
func (f *fleet) visit(page int, v *visits) {
	next := f.served % len(f.hosts)
	f.served++
	commandsBefore := f.scope.commandsRun(f.observer)
	cpuBefore := cpu(f.backend.Process)
	tripsBefore := f.networks[next].Trips()

	got, took := f.hosts[next](page)
	v.trips = append(v.trips, float64(f.networks[next].Trips()-tripsBefore))
	v.millis = append(v.millis, took.Seconds()*1e3)

	time.Sleep(appPause) // what the request left in flight is part of its cost
	v.cpu = append(v.cpu, cpu(f.backend.Process)-cpuBefore)
	v.commands = append(v.commands, f.scope.commandsSince(f.observer, commandsBefore))
	f.site.verify(f.scope, page, got)
}
