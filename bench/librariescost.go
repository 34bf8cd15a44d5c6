//go:build linux

package main

import (
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// appRate is how many requests a second an application serves while its cost to Redis is measured.
const appRate = 100

// redisCost is what a request costs Redis, with its share of all that the proxy does in the
// background. There is a figure for each second.
type redisCost struct {
	cpu      []float64 // in microseconds
	commands []float64
}

// measureSecond serves one second's requests, evenly spaced.
func (d *deployment) measureSecond(c *redisCost) {
	d.request() // the app has been resting
	time.Sleep(appPause)
	before := d.scope.commandsRun(d.otherHost)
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
	c.commands = append(c.commands, d.scope.commandsSince(d.otherHost, before)/appRate)
}

// commandsRun returns how many commands a Redis has run.
func (s *scope) commandsRun(redis *redistest.Conn) float64 {
	return s.field(redis.Do("INFO", "stats"), "total_commands_processed")
}

// commandsSince returns how many commands a Redis has run since commandsRun gave a count.
func (s *scope) commandsSince(redis *redistest.Conn, count float64) float64 {
	const info = 1 // which gave that count
	return s.commandsRun(redis) - count - info
}
