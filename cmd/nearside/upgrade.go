package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/handover"
)

// beginUpgrade starts a new process in the background.
func (s *service) beginUpgrade(ctx context.Context) {
	s.log.Info("starting the binary now on disk")
	outcome := make(chan *handover.Successor, 1)
	s.attempt = outcome
	s.reloaded = false
	go func() {
		successor, err := s.process.Upgrade(ctx)
		outcome <- successor
		if err != nil {
			s.log.Error("the upgrade failed, and this process carries on", zap.Error(err))
		} else {
			s.log.Info("the new process is ready", zap.Int("pid", successor.PID))
		}
	}()
}

// cancelUpgrade stops a new process that is ready. Process.Close, which must come first, has
// stopped one that was not.
func (s *service) cancelUpgrade() {
	if s.attempt != nil {
		s.successor = <-s.attempt
	}
	if s.successor != nil {
		s.successor.Dismiss()
	}
}

// forwardSignals passes on what would otherwise end with this process.
func (s *service) forwardSignals(to *handover.Successor, until <-chan struct{}) {
	for {
		select {
		case <-s.reloads:
			to.Signal(syscall.SIGHUP)
		case <-s.upgrades:
			to.Signal(syscall.SIGUSR2)
		case <-until:
			return
		}
	}
}

func (s *service) handOver(ctx context.Context) error {
	to := s.successor
	s.notify(fmt.Sprint("MAINPID=", to.PID))
	if s.reloaded {
		to.Signal(syscall.SIGHUP)
	}
	failed := make(chan struct{})
	go s.forwardSignals(to, failed)
	s.closeAdmin()
	ctx, cancel := context.WithTimeout(ctx, s.srv.Config().ShutdownTimeout)
	defer cancel()
	moved, left, err := to.Give(ctx, bridge.PartsOf(s.srv))
	if err != nil {
		close(failed)
		return fmt.Errorf("the hand-over broke off: %w", err)
	}
	s.log.Info("the new process has taken over", zap.Int("pid", to.PID), zap.Int("moved", moved), zap.Int("closing", left))
	return nil
}

// carryOn has this process serve again, if its hand-over has failed by the death of the new
// one. It reports whether it does. The clients that had moved have to reconnect.
func (s *service) carryOn(ctx context.Context, failure error) bool {
	if !errors.Is(failure, handover.ErrDied) || ctx.Err() != nil {
		return false
	}
	s.successor = nil
	if err := retryBind(s.srv.Start); err != nil {
		s.log.Error("this process cannot listen again", zap.Error(err))
		return false
	}
	parts := bridge.PartsOf(s.srv)
	parts.Driver.Do(func() { parts.Frontend.Pause(false) })
	if address := s.srv.Config().Admin.Listen; address != "" {
		err := retryBind(func() error {
			web, err := net.Listen("tcp", address)
			if err == nil {
				s.serveAdmin(web)
			}
			return err
		})
		if err != nil {
			s.log.Error("the admin port cannot be opened again", zap.Error(err))
		}
	}
	s.notify(fmt.Sprint("MAINPID=", os.Getpid()))
	s.log.Error("the upgrade failed, and this process carries on; it cannot hand over again, so restart it to upgrade", zap.Error(failure))
	return true
}

// retryBind binds again for a moment, since a dying process closes its sockets one by one.
func retryBind(bind func() error) error {
	err := bind()
	for end := time.Now().Add(time.Second); errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
		err = bind()
	}
	return err
}
