package discovery

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// replicasRetry is how long SENTINEL REPLICAS is left alone after a refusal, each of
// which goes into the sentinel's ACL LOG.
const replicasRetry = time.Minute

// sentinelClient asks one sentinel for its view. That takes three commands, each sent after
// the reply to the one before, and their order matters:
//
//  1. SENTINEL REPLICAS. If it came later and the sentinel learnt of a failover in between, the
//     old primary would be paired with a list of replicas that lacks its successor.
//  2. SENTINEL MASTER, for the epoch. A sentinel raises the epoch at the moment when it starts
//     to give out the new address, so an address that is read later is never older than it.
//  3. SENTINEL GET-MASTER-ADDR-BY-NAME, for the address.
type sentinelClient struct {
	host    wire.Host
	address string
	client  *client

	skipReplicasUntil time.Duration // when SENTINEL REPLICAS may be tried again

	// These belong to the poll that is outstanding.
	settings *config.Upstream
	view     SentinelView // as far as it is known
	state    resp.Reply   // the reply to SENTINEL MASTER
	done     func(SentinelView, error)
}

func newSentinelClient(host wire.Host, address string) *sentinelClient {
	return &sentinelClient{host: host, address: address, client: newClient(host)}
}

// AskSentinel asks one sentinel once, on a connection of its own, and calls done later.
func AskSentinel(host wire.Host, settings *config.Upstream, address string, done func(SentinelView, error)) {
	c := newSentinelClient(host, address)
	c.poll(settings, func(view SentinelView, err error) {
		c.close()
		done(view, err)
	})
}

func sentinelLogins(settings *config.Upstream) []Login {
	return []Login{{User: settings.Sentinel.Username, Password: settings.Sentinel.Password}}
}

// poll calls done later, unless close comes first.
func (c *sentinelClient) poll(settings *config.Upstream, done func(SentinelView, error)) {
	c.settings = settings
	c.view = SentinelView{Sentinel: c.address}
	c.done = done
	if c.host.Now() < c.skipReplicasUntil {
		c.view.ReplicasRefused = true
		c.ask("MASTER", c.takeState)
		return
	}
	c.ask("REPLICAS", c.takeReplicas)
}

// askAddress is the last step of a poll on its own. done gets an empty address if there is an error.
func (c *sentinelClient) askAddress(settings *config.Upstream, done func(primary string)) {
	c.settings = settings
	c.ask("GET-MASTER-ADDR-BY-NAME", func(hostAndPort resp.Reply, err error) {
		if err != nil {
			done("")
		} else {
			done(joinAddress(hostAndPort))
		}
	})
}

func (c *sentinelClient) ask(subcommand string, done replyFunc) {
	target := c.settings.SentinelTarget(c.address)
	c.client.ask(target, sentinelLogins(c.settings), done, "SENTINEL", subcommand, c.settings.Sentinel.Name)
}

func (c *sentinelClient) takeReplicas(replicas resp.Reply, err error) {
	switch {
	case err == nil:
		for replica := range replicas.Elements() {
			c.view.Replicas = append(c.view.Replicas, addressIn(replica))
		}
	case isLasting(err) && !isUnknownName(err):
		c.skipReplicasUntil = c.host.Now() + replicasRetry
		c.view.ReplicasRefused = true
	default:
		c.fail(err)
		return
	}
	c.ask("MASTER", c.takeState)
}

func (c *sentinelClient) takeState(state resp.Reply, err error) {
	if err != nil {
		c.fail(err)
		return
	}
	c.state = state
	c.ask("GET-MASTER-ADDR-BY-NAME", c.takeAddress)
}

func (c *sentinelClient) takeAddress(hostAndPort resp.Reply, err error) {
	if err != nil {
		c.fail(err)
		return
	}
	c.view.Epoch, err = strconv.ParseInt(string(c.state.Field("config-epoch").Text()), 10, 64)
	if err != nil || hostAndPort.Len() != 2 {
		c.fail(fmt.Errorf("unexpected answer about %q", c.settings.Sentinel.Name))
		return
	}
	c.view.Primary = joinAddress(hostAndPort)
	c.view.Down = showsDown(c.state, c.view.Primary)
	c.done(c.view, nil)
}

func (c *sentinelClient) fail(err error) {
	c.skipReplicasUntil = 0 // what was refused may have been the login or the name, and not the command
	c.done(SentinelView{}, err)
}

func (c *sentinelClient) close() { c.client.close() }

// showsDown reports whether a reply to SENTINEL MASTER finds fault with the server.
func showsDown(state resp.Reply, server string) bool {
	if addressIn(state) != server {
		return false // a failover's leader describes the old primary until it has finished
	}
	flags := strings.Split(string(state.Field("flags").Text()), ",")
	role := string(state.Field("role-reported").Text())
	return slices.Contains(flags, "s_down") || role == "slave"
}

func joinAddress(hostAndPort resp.Reply) string {
	return net.JoinHostPort(string(hostAndPort.At(0).Text()), string(hostAndPort.At(1).Text()))
}

// addressIn returns the address in a sentinel's description of a server.
func addressIn(server resp.Reply) string {
	return net.JoinHostPort(string(server.Field("ip").Text()), string(server.Field("port").Text()))
}
