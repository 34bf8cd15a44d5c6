//go:build linux

package main

import (
	"fmt"
	"time"
)

// appRate is how many requests a second an application serves while its cost to Redis is measured.
const appRate = 100

// redisCost is what a request costs Redis, with its share of all that the proxy does in the
// background. There is a figure for each second.
type redisCost struct {
	cpu      []float64 // in microseconds
	commands []float64
	reads    []float64 // from its sockets, for each of which it wakes up
}

// compareRedisCost reports what a request of each real application costs Redis, with the proxy and without.
func compareRedisCost(s *scope) {
	table(fmt.Sprintf("Redis's cost for each request, at %d a second", appRate), "application",
		"commands, direct", "proxied", "socket reads, direct", "proxied", "CPU (µs), direct", "proxied", "ratio")
	for _, a := range chosenApps() {
		var without, with redisCost
		var ratios []float64
		s.within(func(s *scope) {
			plain := s.deploy(a, direct)
			cached := s.deploy(a, proxied)
			for second := range *appSeconds { // in turns, since the machine's speed drifts
				plain.measureSecond(&without)
				cached.measureSecond(&with)
				ratios = append(ratios, with.cpu[second]/without.cpu[second])
			}
		})
		fmt.Printf("| %s | %.1f | %.1f | %.1f | %.1f | %.0f | %.0f | %.2f |\n", a.title,
			median(without.commands), median(with.commands), median(without.reads), median(with.reads),
			median(without.cpu), median(with.cpu), median(ratios))
	}
}

// measureSecond serves one second's requests, evenly spaced.
func (d *deployment) measureSecond(c *redisCost) {
	d.request() // the app has been resting
	time.Sleep(appPause)
	before := d.otherHost.Do("INFO", "stats")
	cpuBefore := cpu(d.backend.Process)
	pace := time.NewTicker(time.Second / appRate)
	defer pace.Stop()
	for i := range appRate {
		if d.changing && i%readsPerChange == 0 {
			d.changeHotKey()
		}
		d.request()
		<-pace.C
	}
	c.cpu = append(c.cpu, (cpu(d.backend.Process)-cpuBefore)/appRate)

	after := d.otherHost.Do("INFO", "stats")
	perRequest := func(field string) float64 {
		const info = 1 // the benchmark's own
		return (d.scope.field(after, field) - d.scope.field(before, field) - info) / appRate
	}
	c.commands = append(c.commands, perRequest("total_commands_processed"))
	c.reads = append(c.reads, perRequest("total_reads_processed"))
}
