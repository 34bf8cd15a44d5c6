package handover

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/overlap"
)

const (
	// confirmTimeout is how long the new process gets to take in the last clients.
	confirmTimeout = 10 * time.Second
	// deathNotice is how long the channel gets to show that the new process has died, when no
	// confirmation is expected.
	deathNotice = 50 * time.Millisecond
)

// ErrDied is why HandOver fails if the new process has ended without having been asked to.
var ErrDied = errors.New("the new process has died")

// Successor is a new process that is ready, as the old one sees it. It waits for HandOver or Stop.
type Successor struct {
	PID int

	process     *os.Process
	channel     *channel
	nodeKeys    []string        // the servers to which it can adopt connections
	willConfirm bool            // it will say when it has all the clients
	counts      *overlap.Counts // of the replies that this process sends meanwhile; may be nil
}

// Signal sends the new process a signal, unless it has ended.
func (s *Successor) Signal(signal syscall.Signal) { _ = s.process.Signal(signal) }

// Stop ends the new process, in place of HandOver.
func (s *Successor) Stop() {
	s.Signal(syscall.SIGTERM)
	s.channel.close()
}

// HandOver has the new process accept the clients from now on, and sends it each of this one's
// as soon as that can move. It returns when none is left, or when ctx has ended and none can move
// at once.
func (s *Successor) HandOver(ctx context.Context, proxy bridge.Parts) (moved, left int, err error) {
	ctx, stopExporting := context.WithCancel(ctx)
	defer stopExporting()
	confirmation := make(chan error, 1)
	go func() {
		_, _, err := s.channel.receive()
		if err != nil {
			stopExporting() // the new process has died
		}
		confirmation <- err
	}()
	export := exporter{proxy: proxy, channel: s.channel, nodeKeys: s.nodeKeys, counts: s.counts}
	sendErr := export.run(ctx)
	return export.moved, export.left, s.awaitConfirmation(confirmation, sendErr)
}

// awaitConfirmation returns how the hand-over has ended, given the error in sending, if any.
func (s *Successor) awaitConfirmation(confirmation <-chan error, sendErr error) error {
	_ = s.channel.conn.CloseWrite() // which tells the new process that no more will come
	expected := sendErr == nil && s.willConfirm
	timeout := deathNotice
	if expected {
		timeout = confirmTimeout
	}
	select {
	case err := <-confirmation:
		if err != nil {
			return ErrDied
		}
	case <-time.After(timeout):
		if expected {
			return errors.New("the new process has not confirmed that it has the clients")
		}
	}
	return sendErr
}
