// Package discovery finds the primaries: the one that a group of sentinels names,
// or those of a Cluster. It asks from goroutines and connections of its own, and
// tells what it learns to a callback, one call at a time. Addresses are reported as
// they are announced. What a change means for the cache is left to the caller.
package discovery

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// maxReply is far more than CLUSTER NODES takes for the largest Cluster.
const maxReply = 16 << 20

// Client is a connection used in lockstep: one command, then its reply.
type Client struct {
	net.Conn
	to      wire.Target
	detach  func() bool // from the context
	in      []byte
	scanner resp.Scanner
}

// Refusal is an error reply, without any argument or user's name that it quoted.
type Refusal string

var quoted = regexp.MustCompile(`(?s), with args beginning.*|(User) \S+( has )`)

func (r Refusal) Error() string { return string(r) }

// Lasting reports whether the login or the command is at fault, and not a state of
// the server such as BUSY.
func (r Refusal) Lasting() bool {
	code, text, _ := strings.Cut(string(r), " ")
	return slices.Contains([]string{"NOPERM", "NOAUTH", "WRONGPASS", "ERR"}, code) && !strings.HasPrefix(text, "max number")
}

// Dial connects. The connection is closed when ctx ends.
func Dial(ctx context.Context, to wire.Target) (*Client, error) {
	dialling, cancel := context.WithTimeout(ctx, to.Timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(dialling, to.Network, to.Addr)
	if err != nil {
		return nil, err
	}
	if to.TLS != nil {
		secured := tls.Client(conn, to.TLS)
		if err := secured.HandshakeContext(dialling); err != nil {
			if _ = conn.Close(); config.TLSRemedy(err) == "" {
				err = fmt.Errorf("%w: %s", config.ErrNoHandshake, cause(err))
			}
			return nil, err
		}
		conn = secured
	}
	return &Client{Conn: conn, to: to, detach: context.AfterFunc(ctx, func() { _ = conn.Close() })}, nil
}

// Close closes the connection.
func (c *Client) Close() {
	c.detach()
	_ = c.Conn.Close()
}

// LogIn sends AUTH, unless the login is the zero one.
func (c *Client) LogIn(l Login) (err error) {
	if l.User != "" {
		_, err = c.Do("AUTH", l.User, l.Password)
	} else if l.Password != "" {
		_, err = c.Do("AUTH", l.Password)
	}
	return err
}

// Do sends a command, and waits for the target's timeout at most. After any error
// but a Refusal, the Client is of no more use.
func (c *Client) Do(args ...string) (resp.Reply, error) {
	_ = c.SetDeadline(time.Now().Add(c.to.Timeout))
	if _, err := c.Write(resp.Command(args...)); err != nil {
		return nil, err
	}
	return c.next()
}

// next reads a reply, passing over pushes.
func (c *Client) next() (resp.Reply, error) {
	for {
		n, err := c.scanner.Next(c.in)
		reply := resp.Reply(c.in[:n:n])
		switch c.in = c.in[n:]; {
		case err != nil:
			return nil, err
		case n == 0 && max(len(c.in), c.scanner.Need()) > maxReply:
			return nil, fmt.Errorf("a reply is longer than %d bytes", maxReply)
		case n == 0:
			c.in = slices.Grow(c.in, 4096)
			if n, err = c.Read(c.in[len(c.in):cap(c.in)]); n == 0 && err != nil {
				return nil, err
			}
			c.in = c.in[:len(c.in)+n]
		case reply.IsError():
			return nil, Refusal(quoted.ReplaceAllString(string(reply.Text()), "$1$2"))
		case reply[0] != resp.Push:
			return reply, nil
		}
	}
}
