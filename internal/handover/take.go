package handover

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/config"
)

// TakeOver returns when the proxy may accept clients. After an upgrade, it goes on to
// adopt the old process's in the background, and allows hits once that has gone. Whatever
// can fail must come before it, since the old process cannot carry on afterwards.
func (p *Process) TakeOver(proxy bridge.Parts) error {
	c := p.predecessor
	if c == nil {
		return p.upgrader.Ready()
	}
	ready := message{PID: p.pid, Confirms: true}
	proxy.Driver.Do(func() {
		proxy.Frontend.Pause(true)
		ready.NodeKeys = proxy.Frontend.NodeKeys()
	})
	if err := c.send(ready, nil); err != nil {
		return err
	}
	if err := p.upgrader.Ready(); err != nil {
		return err
	}
	p.confirm = sync.OnceFunc(func() { _ = c.send(message{}, nil) }) // the old process may have gone
	h := &heir{log: p.log, proxy: proxy, channel: c}
	err := h.takeNext()
	go func() {
		for err == nil {
			err = h.takeNext()
		}
		if errors.Is(err, io.EOF) {
			p.confirm()
		} else {
			p.log.Error("the hand-over broke off, and the clients that had yet to move will be closed", zap.Error(err))
		}
		c.abandon()
		_ = p.upgrader.WaitForParent(context.Background()) // an error also means that it has gone
		proxy.Driver.Do(func() { proxy.Frontend.Pause(false) })
		p.log.Info("the old process has gone, and hits are served again", zap.Int("clients", h.adopted))
	}()
	return nil
}

// heir takes in what the old process sends.
type heir struct {
	log       *zap.Logger
	proxy     bridge.Parts
	channel   *channel
	overrides []override // the latest to have come
	adopted   int
}

func (h *heir) takeNext() error {
	m, sockets, err := h.channel.receive()
	if err != nil {
		return err
	}
	h.proxy.Driver.Do(func() {
		h.proxy.Frontend.SkipIDs(m.LastID)
		h.configure(m.Overrides)
		if m.Outage {
			h.proxy.Frontend.InheritOutage()
		}
	})
	driver, frontend := h.proxy.Driver, h.proxy.Frontend
	for _, state := range m.Clients {
		if state.Tether == nil {
			err, sockets = driver.Adopt(sockets[0], frontend.Import(state)), sockets[1:]
		} else {
			arrival := frontend.ImportWithConnection(state)
			err, sockets = errors.Join(driver.Adopt(sockets[0], arrival.Client), driver.Adopt(sockets[1], arrival.Redis)), sockets[2:]
			driver.Do(arrival.Finish)
		}
		if err != nil {
			h.log.Info("a client left during the hand-over", zap.Error(err))
			continue
		}
		h.adopted++
	}
	return nil
}

// configure follows the old process's overrides. As in a reload, a setting that the
// file has changed since takes the file's value.
func (h *heir) configure(overrides []override) {
	if slices.Equal(overrides, h.overrides) {
		return
	}
	next, file := *h.proxy.Frontend.Config(), h.proxy.FromFile()
	set := func(o override, value string) {
		if !slices.Contains(file.Settings(), config.Setting{Name: o.Name, Value: o.InFile}) {
			return
		}
		if err := next.Cache.Set(o.Name, value); err != nil {
			h.log.Warn("a value from NEARSIDE CONFIG SET does not suit this release", zap.Error(err))
		}
	}
	for _, o := range h.overrides {
		set(o, o.InFile)
	}
	for _, o := range overrides {
		set(o, o.InForce)
	}
	h.overrides = overrides
	h.proxy.Frontend.Configure(next)
}
