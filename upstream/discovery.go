package upstream

import (
	"context"
	"net"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// go-redis would print each failed dial to standard error. Its callers here log
// what matters.
func init() { logging.Disable() }

// discoveryOptions describes a plain go-redis client for asking a sentinel or a
// server about the topology. It does not retry: the next poll does.
func (u *Upstream) discoveryOptions(address string, login Login, isSentinel bool) *redis.Options {
	timeout := u.config.Load().Upstream.Timeout
	return &redis.Options{
		Addr: address, Username: login.User, Password: login.Password,
		Dialer: func(ctx context.Context, _, addr string) (net.Conn, error) {
			settings := u.config.Load().Upstream // for certificates that were reloaded
			if isSentinel {
				return dial(ctx, tcp(addr), settings.Sentinel.TLS)
			}
			if addr == settings.Address.Addr {
				return dial(ctx, settings.Address, settings.TLS) // which may be a Unix socket
			}
			return dial(ctx, tcp(addr), settings.TLS)
		},
		Protocol: 2, DisableIdentity: true, PoolSize: 1, MaxRetries: -1, DialerRetries: 1,
		DialTimeout: timeout, ReadTimeout: timeout, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}
