package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/clock"
)

// sentinelPoll is how often each sentinel is asked, in case its announcement is lost.
const sentinelPoll = 250 * time.Millisecond

// sentinel follows the primary that a group of sentinels names.
type sentinel struct {
	upstream *Upstream
	found    chan struct{} // closed once there is a primary

	mu      sync.Mutex
	epoch   int64 // of the configuration that named the primary
	primary string
	named   time.Duration // when a sentinel last named it
	err     error         // why there is none yet
}

func watchSentinels(u *Upstream) *sentinel {
	s := &sentinel{upstream: u, found: make(chan struct{}), epoch: -1, err: errors.New("no sentinel has answered yet")}
	for _, address := range u.config.Load().Upstream.Sentinel.Addresses {
		go s.watch(address)
	}
	return s
}

// await waits a moment for the first primary.
func (s *sentinel) await() (*Topology, error) {
	select {
	case <-s.found:
		return s.upstream.topology.Load(), nil
	case <-time.After(2 * outageWait):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return nil, fmt.Errorf("no primary is known: %w", s.err)
}

// watch asks one sentinel whenever it announces a switch, and on a timer.
func (s *sentinel) watch(address string) {
	u := s.upstream
	settings := u.config.Load().Upstream.Sentinel
	login := Login{Credentials: Credentials{User: settings.Username, Password: settings.Password}}
	options := u.discoveryOptions(address, login, true)
	options.PoolSize = 2
	client := redis.NewSentinelClient(options)
	defer func() { _ = client.Close() }()
	switches := client.Subscribe(u.ctx, "+switch-master")
	defer func() { _ = switches.Close() }()
	announced := switches.Channel()
	for {
		if err := s.ask(client, settings.Name); err != nil && u.ctx.Err() == nil {
			s.mu.Lock()
			s.err = fmt.Errorf("sentinel %s: %w", address, err)
			s.mu.Unlock()
			u.log.Debug("a sentinel gave no usable primary", zap.String("sentinel", address), zap.Error(err))
		}
		select {
		case <-announced:
		case <-time.After(sentinelPoll):
		case <-u.ctx.Done():
			return
		}
	}
}

func (s *sentinel) ask(client *redis.SentinelClient, name string) error {
	u := s.upstream
	ctx, cancel := context.WithTimeout(u.ctx, u.config.Load().Upstream.Timeout)
	defer cancel()
	// The epoch comes first. A sentinel raises it at the moment when it starts to
	// give out the new address, so the address is never older than the epoch.
	state, err := client.Master(ctx, name).Result()
	if err != nil {
		return err
	}
	hostPort, err := client.GetMasterAddrByName(ctx, name).Result()
	if err != nil {
		return err
	}
	epoch, err := strconv.ParseInt(state["config-epoch"], 10, 64)
	if err != nil || len(hostPort) != 2 {
		return fmt.Errorf("unexpected answer about %q", name)
	}
	address := net.JoinHostPort(hostPort[0], hostPort[1])
	return s.consider(ctx, epoch, address)
}

// consider follows a sentinel that knows better than the proxy. One that lags
// behind a failover does not. Epochs can also start over, when the sentinels are
// set up anew; then none names the present primary, and that is gone or demoted.
func (s *sentinel) consider(ctx context.Context, epoch int64, address string) error {
	s.mu.Lock()
	current, known, named := s.primary, s.epoch, s.named
	if address == current {
		s.epoch, s.named = max(known, epoch), clock.Now()
	}
	s.mu.Unlock()
	brief, cancel := context.WithTimeout(ctx, sentinelPoll)
	defer cancel()
	switch {
	case address == current:
		return nil
	case current != "" && epoch > known:
		// The old primary is deposed, whether or not the new one can be reached.
		if err := s.checkRole(brief, address); errors.Is(err, errNotPrimary) {
			return err
		}
	case current != "" && (clock.Now()-named < 4*sentinelPoll || !s.isGone(brief, current)):
		return nil
	default:
		if err := s.checkRole(ctx, address); err != nil {
			return err
		}
	}
	s.follow(current, epoch, address)
	return nil
}

func (s *sentinel) isGone(ctx context.Context, address string) bool {
	err := s.checkRole(ctx, address)
	t := s.upstream.topology.Load()
	return errors.Is(err, errNotPrimary) || (err != nil && t.Primaries[0].outage.Load() != nil)
}

var errNotPrimary = errors.New("it is not a primary")

// checkRole takes the sentinels' word if the server will not tell its role to the
// housekeeping credentials.
func (s *sentinel) checkRole(ctx context.Context, address string) error {
	client := redis.NewClient(s.upstream.discoveryOptions(address, s.upstream.housekeeper(), false))
	defer func() { _ = client.Close() }()
	reply, err := client.Do(ctx, "ROLE").Slice()
	var refused redis.Error
	switch {
	case errors.As(err, &refused):
		s.upstream.warnOnce("the primary's role cannot be checked: put credentials with +role under upstream")
		return nil
	case err != nil:
		return fmt.Errorf("%s: %w", address, err)
	case len(reply) == 0 || reply[0] != "master":
		return fmt.Errorf("%s: %w", address, errNotPrimary)
	}
	return nil
}

// follow makes the server the primary, and closes every connection to the old one.
func (s *sentinel) follow(from string, epoch int64, address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if from != s.primary {
		return // another sentinel was quicker
	}
	u := s.upstream
	s.primary, s.epoch, s.named = address, epoch, clock.Now()
	old := u.topology.Swap(&Topology{Primaries: []*Node{u.node(tcp(address))}})
	if old == nil {
		close(s.found)
	} else {
		u.forget(old.Primaries[0])
	}
	u.log.Info("following the primary that the sentinels name", zap.String("node", address))
}
