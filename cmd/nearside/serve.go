package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nearside/nearside/internal/admin"
	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/handover"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy"
)

// warmUp is how long an upgrade's new process looks for Redis before it takes the clients.
const warmUp = 2 * time.Second

// service is the proxy as a process.
type service struct {
	options
	level   zap.AtomicLevel
	log     *zap.Logger
	process *handover.Process
	srv     *proxy.Server
	web     *admin.Server // nil without admin.listen

	reloads, upgrades chan os.Signal
	attempt           <-chan *handover.Successor // while a new process starts; it yields nil if that fails
	reloaded          bool                       // SIGHUP has come since it began, maybe after it read the file
	successor         *handover.Successor
}

// serve runs the proxy until SIGTERM or SIGINT, or until SIGUSR2 has replaced it.
func serve(o options) error {
	s := &service{options: o, level: zap.NewAtomicLevel(), reloads: make(chan os.Signal, 1), upgrades: make(chan os.Signal, 1)}
	signal.Notify(s.reloads, syscall.SIGHUP)
	signal.Notify(s.upgrades, syscall.SIGUSR2)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	context.AfterFunc(ctx, stop) // a second one ends the process at once

	wire.BeforeHugeBuffer = runtime.GC
	file := watchFile(o.file)
	if err := s.start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { s.log.Info("asked to stop; a second signal ends the process at once") })()
	var looks <-chan time.Time
	if s.srv.Config().ReloadOnChange {
		looks = time.Tick(lookEvery)
	}
	for ctx.Err() == nil {
		upgrades := s.upgrades
		if s.attempt != nil {
			upgrades = nil // the signal waits for the outcome
		}
		select {
		case <-s.reloads:
			s.reloaded = true
			s.reload()
		case <-looks:
			if file.changed() {
				s.reload()
			}
		case <-upgrades:
			s.beginUpgrade(ctx)
		case s.successor = <-s.attempt:
			s.attempt = nil
			if s.successor == nil || ctx.Err() != nil {
				continue
			}
			if err := s.handOver(ctx); !s.carryOn(ctx, err) {
				s.shutDown()
				return err
			}
		case <-ctx.Done():
		}
	}
	s.notify(daemon.SdNotifyStopping)
	s.log.Info("shutting down")
	s.process.Close()
	s.cancelUpgrade()
	s.closeAdmin()
	s.shutDown()
	return nil
}

func (s *service) start() error {
	cfg, empty, err := s.load()
	if err != nil {
		return err
	}
	s.log = newLogger(cfg.Log.Format, s.level)
	tuneProcess(&cfg, s.level, s.log)
	if s.process, err = handover.Open(s.log); err != nil {
		return err
	}
	if err := s.admitFile(empty, !s.process.Inherits()); err != nil {
		return err
	}
	listeners, web, err := s.listen(&cfg)
	if err != nil {
		if !s.process.Inherits() { // or the Unix sockets are still in use
			s.process.Close()
		}
		return err
	}
	s.srv = proxy.New(cfg, s.log)
	for end := time.Now().Add(warmUp); s.process.Inherits() && !s.foundRedis() && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	parts := bridge.PartsOf(s.srv)
	parts.Driver.Do(func() { parts.Driver.SetCollector(runtime.GC) })
	if err := s.process.TakeOver(parts); err != nil {
		return err
	}
	for _, listener := range listeners {
		parts.Serve(listener)
	}
	if web != nil {
		s.serveAdmin(web)
	}
	// The package's postinst takes a status as the sign that SIGUSR2 is understood.
	s.notify(daemon.SdNotifyReady + "\nSTATUS=Serving, version " + buildVersion())
	s.log.Info("ready for clients", zap.Stringers("listen", s.srv.Addrs()), zap.String("version", buildVersion()),
		zap.Stringer("mode", s.srv.Config().Cache.Mode), zap.Int("pid", os.Getpid()))
	return nil
}

func (s *service) foundRedis() (found bool) {
	parts := bridge.PartsOf(s.srv)
	parts.Driver.Do(func() { found = parts.Frontend.Status().Ready && parts.Frontend.Router().Topology() != nil })
	return found
}

func (s *service) listen(cfg *config.Config) (clients []net.Listener, web net.Listener, err error) {
	for _, address := range cfg.Listen {
		listener, err := s.process.Listen(address.Network, address.Addr, cfg.SocketMode)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot listen on %s: %w", address, err)
		}
		clients = append(clients, listener)
	}
	if cfg.Admin.Listen != "" {
		if web, err = s.process.Listen("tcp", cfg.Admin.Listen, 0); err != nil {
			return nil, nil, fmt.Errorf("admin.listen: %w", err)
		}
	}
	return clients, web, nil
}

func (s *service) reload() {
	next, empty, err := s.load()
	if err == nil {
		err = s.admitFile(empty, false)
	}
	if err != nil {
		s.log.Error("the config was not reloaded, and nothing has changed", zap.Error(err))
		return
	}
	tuneProcess(&next, s.level, s.log)
	if needRestart := s.srv.Reload(next); needRestart != nil {
		s.log.Warn("these keys keep their old values until a restart", zap.Strings("keys", needRestart))
	}
	s.log.Info("the config was reloaded")
}

func (s *service) serveAdmin(web net.Listener) {
	s.web = admin.Serve(web, s.srv.Config().Admin, newAdminSource(s.srv), buildVersion(), s.log)
	s.log.Info("serving metrics and the status page", zap.Stringer("admin", web.Addr()))
}

func (s *service) closeAdmin() {
	if s.web != nil {
		s.web.Close()
	}
}

func (s *service) shutDown() {
	ctx, cancel := context.WithTimeout(context.Background(), s.srv.Config().ShutdownTimeout)
	defer cancel()
	s.srv.Shutdown(ctx)
}

// notify tells systemd, if that has started the process.
func (s *service) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.log.Warn("systemd cannot be notified", zap.Error(err))
	}
}

// tuneProcess applies what belongs to the process rather than the proxy.
func tuneProcess(cfg *config.Config, level zap.AtomicLevel, log *zap.Logger) {
	_ = level.UnmarshalText([]byte(cfg.Log.Level)) // the config allows only zap's names
	if cfg.Cache.FitMemory(cfg.MemoryLimit) {
		log.Warn("maxmemory was lowered to fit the container's memory limit",
			zap.Int64("maxmemory", cfg.Cache.MaxMemory), zap.Int64("limit", cfg.MemoryLimit))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // the heap holds only buffers, so collecting sooner costs little
	}
	if cfg.MemoryLimit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit((cfg.MemoryLimit - cfg.Cache.MaxMemory) / 4 * 3) // the cache lies outside Go's heap
	}
}

// newLogger writes to standard error, and thins out a message that repeats.
func newLogger(format string, level zap.AtomicLevel) *zap.Logger {
	settings := zap.NewProductionEncoderConfig()
	settings.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder := zapcore.NewConsoleEncoder(settings)
	if format == "json" {
		encoder = zapcore.NewJSONEncoder(settings)
	}
	const first, thereafter = 20, 1000 // in each second
	return zap.New(zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level), time.Second, first, thereafter))
}
