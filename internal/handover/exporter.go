package handover

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/overlap"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// exportInterval is how often the clients are looked at, which is about how long one waits.
	exportInterval = time.Millisecond
	// quietPeriod is how long the proxy must have had no client before the export ends. A client
	// that has just been accepted needs a moment to be counted.
	quietPeriod = 50 * time.Millisecond
	// sendGrace is how long the new process gets to take a message once the time is up.
	sendGrace = time.Second
)

// exporter sends the old process's clients to the new one.
type exporter struct {
	proxy    bridge.Parts
	channel  *channel
	nodeKeys []string        // the servers to which the new process can adopt connections
	counts   *overlap.Counts // nil if the new process has none

	moved int // how many clients have been sent
	left  int // how many could not move when they were last looked at

	sentAny       bool       // the first message has left, for which the new process is waiting
	sentOverrides []override // those of the last message
}

// run stops hits and accepting, and sends clients until none is left. Once ctx has ended, it
// sends only those that can move at once.
func (e *exporter) run(ctx context.Context) error {
	driver := e.proxy.Driver
	next := &shipment{driver: driver}
	driver.Do(func() {
		e.proxy.Frontend.Pause(true)
		next.message.HotKeys = e.proxy.Frontend.Retire(e.counts)
		next.message.Counts = e.counts != nil
	})
	e.proxy.StopAccepting()
	defer driver.Do(e.proxy.Frontend.Resume)
	stopWatching := context.AfterFunc(ctx, e.limitSend) // for a send that is waiting by then
	defer stopWatching()

	lastHadClients := time.Now()
	for ; ; next = (&shipment{driver: driver}) {
		driver.Do(func() { e.fill(next) })
		if ctx.Err() != nil {
			e.limitSend()
		}
		err := e.send(next)
		if err != nil {
			return err
		}
		if e.left > 0 {
			lastHadClients = time.Now()
		}
		if next.full {
			continue // more can move at once
		}
		if ctx.Err() != nil {
			return nil
		}
		time.Sleep(exportInterval * time.Duration(1+e.left/maxSockets)) // looking at many takes longer
		if e.left == 0 && time.Since(lastHadClients) >= quietPeriod {
			return nil
		}
	}
}

// limitSend keeps a new process that has stopped reading from holding up this one's exit.
func (e *exporter) limitSend() {
	_ = e.channel.conn.SetWriteDeadline(time.Now().Add(sendGrace))
}

// fill puts the proxy's settings in a shipment, and the clients that can move now. It is a callback.
func (e *exporter) fill(s *shipment) {
	frontend := e.proxy.Frontend
	s.message.LastID = frontend.LastID()
	s.message.Overrides = overridesOf(e.proxy)
	s.message.Outage = frontend.InOutage()
	frontend.ExportWithConnections(e.nodeKeys, func(client, redis wire.Conn, state clientstate.Client) bool {
		return s.add(state, client, redis)
	})
	e.left = frontend.Export(func(client wire.Conn, state clientstate.Client) bool {
		return s.add(state, client)
	})
}

// send sends a shipment, unless it would tell the new process nothing.
func (e *exporter) send(s *shipment) error {
	sameOverrides := slices.Equal(s.message.Overrides, e.sentOverrides)
	if e.sentAny && len(s.sockets) == 0 && sameOverrides {
		return nil
	}
	err := e.channel.send(s.message, s.sockets)
	if err != nil {
		return err
	}
	e.moved += len(s.message.Clients)
	e.sentAny = true
	e.sentOverrides = s.message.Overrides
	return nil
}

// overridesOf returns the settings whose values in force are not the file's. It is called in a callback.
func overridesOf(proxy bridge.Parts) (overrides []override) {
	file := proxy.FromFile()
	inFile := file.Settings()
	for i, inForce := range proxy.Frontend.Config().Cache.Settings() {
		if inForce != inFile[i] {
			overrides = append(overrides, override{Name: inForce.Name, InFile: inFile[i].Value, InForce: inForce.Value})
		}
	}
	return overrides
}

// shipment is one message to the new process, with its sockets.
type shipment struct {
	driver  *netio.Driver
	message message
	sockets []*os.File
	full    bool // a client has been refused for lack of room
}

// add detaches a client's connections and takes them along. It returns false, and the client stays,
// if they do not fit or cannot move now. It is called in a callback.
func (s *shipment) add(state clientstate.Client, conns ...wire.Conn) bool {
	if len(s.sockets)+len(conns) > maxSockets {
		s.full = true
		return false
	}
	detached := s.driver.Detach(conns...)
	if detached == nil {
		return false
	}
	s.message.Clients = append(s.message.Clients, state)
	s.sockets = append(s.sockets, detached...)
	return true
}
