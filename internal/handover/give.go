package handover

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/wire"
)

const (
	// offerEvery is how often the clients are looked at, which is about how long one waits.
	offerEvery = time.Millisecond
	// lastCall is how long a client that has been accepted gets to reach the hub.
	lastCall = 50 * time.Millisecond
	// overtime is how long the new process gets to take a message once the time is up.
	overtime = time.Second
	// confirmWithin is how long it gets to take in the last clients.
	confirmWithin = 10 * time.Second
)

// Successor is a new process that is ready, and waits for Give.
type Successor struct {
	PID      int
	process  *os.Process
	channel  *channel
	nodeKeys []string
	confirms bool
}

// ErrDied is why Give fails if the new process has ended without having been asked to.
var ErrDied = errors.New("the new process has died")

// Signal sends the new process a signal, unless it has ended.
func (s *Successor) Signal(signal syscall.Signal) { _ = s.process.Signal(signal) }

// Dismiss stops the new process, in place of Give.
func (s *Successor) Dismiss() {
	s.Signal(syscall.SIGTERM)
	s.channel.close()
}

// Give has the new process accept the clients from now on, and sends it each of this
// one's when that can move. It returns when none is left, or when ctx has ended and none
// can move at once. The new process serves no hit until this one has exited.
func (s *Successor) Give(ctx context.Context, proxy bridge.Parts) (moved, left int, err error) {
	ctx, died := context.WithCancel(ctx)
	defer died()
	answer := make(chan error, 1)
	go func() {
		_, _, err := s.channel.receive()
		if err != nil {
			died()
		}
		answer <- err
	}()
	moved, left, err = s.sendClients(ctx, proxy)
	return moved, left, s.awaitConfirmation(answer, err)
}

// awaitConfirmation returns how the hand-over has ended, given the error in sending, if any.
func (s *Successor) awaitConfirmation(answer <-chan error, unsent error) error {
	_ = s.channel.conn.CloseWrite() // which tells the new process that no more will come
	patience := confirmWithin
	if unsent != nil || !s.confirms {
		patience = lastCall // for the channel to show a death
	}
	select {
	case err := <-answer:
		if err != nil {
			return ErrDied
		}
	case <-time.After(patience):
		if unsent == nil && s.confirms {
			return errors.New("the new process has not confirmed that it has the clients")
		}
	}
	return unsent
}

func (s *Successor) sendClients(ctx context.Context, proxy bridge.Parts) (moved, left int, err error) {
	proxy.Driver.Do(func() { proxy.Frontend.Pause(true) })
	proxy.StopAccepting()
	defer proxy.Driver.Do(proxy.Frontend.Resume)
	allowOvertime := func() { _ = s.channel.conn.SetWriteDeadline(time.Now().Add(overtime)) }
	defer context.AfterFunc(ctx, allowOvertime)()
	var sent []override
	for first, busy := true, time.Now(); left > 0 || time.Since(busy) < lastCall; first = false {
		var m message
		var sockets []*os.File
		var full bool
		take := func(state clientstate.Client, conns ...wire.Conn) bool {
			if len(sockets)+len(conns) > maxSockets {
				full = true
				return false
			}
			detached := proxy.Driver.Detach(conns...)
			if detached != nil {
				m.Clients, sockets = append(m.Clients, state), append(sockets, detached...)
			}
			return detached != nil
		}
		proxy.Driver.Do(func() {
			m.LastID, m.Overrides = proxy.Frontend.LastID(), overrides(proxy)
			m.Outage = proxy.Frontend.InOutage()
			proxy.Frontend.ExportWithConnections(s.nodeKeys, func(client, redis wire.Conn, state clientstate.Client) bool { return take(state, client, redis) })
			left = proxy.Frontend.Export(func(client wire.Conn, state clientstate.Client) bool { return take(state, client) })
		})
		if ctx.Err() != nil {
			allowOvertime()
		}
		if first || sockets != nil || !slices.Equal(m.Overrides, sent) {
			if err := s.channel.send(m, sockets); err != nil {
				return moved, left, err
			}
			moved, sent = moved+len(m.Clients), m.Overrides
		}
		if left > 0 {
			busy = time.Now()
		}
		if full {
			continue
		}
		if ctx.Err() != nil {
			break
		}
		time.Sleep(offerEvery * time.Duration(1+left/maxSockets)) // looking at many takes longer
	}
	return moved, left, nil
}

func overrides(proxy bridge.Parts) (changed []override) {
	file := proxy.FromFile()
	inFile := file.Settings()
	for i, s := range proxy.Frontend.Config().Cache.Settings() {
		if s != inFile[i] {
			changed = append(changed, override{s.Name, inFile[i].Value, s.Value})
		}
	}
	return changed
}
