package discovery

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/clock"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
)

// replicasRetry is how long SENTINEL REPLICAS is left alone after a refusal, each of
// which goes into the sentinel's ACL LOG.
const replicasRetry = time.Minute

// sentinelLink asks one sentinel for its opinion.
type sentinelLink struct {
	link
	address       string
	withheldUntil time.Duration // when SENTINEL REPLICAS may be tried again
}

// Answer is the primary that one sentinel names, or why it names none.
type Answer struct {
	Sentinel, Primary string
	Err               error
}

// AskSentinels asks each sentinel once. It also returns the primary that a proxy would
// follow if it started now, or nothing if no sentinel names one.
func AskSentinels(ctx context.Context, u *config.Upstream) (answers []Answer, primary string) {
	var opinions []opinion
	for _, address := range u.Sentinel.Addresses {
		l := sentinelLink{address: address}
		o, err := l.askOpinion(ctx, u)
		l.close()
		answers = append(answers, Answer{Sentinel: address, Primary: o.primary, Err: err})
		if err == nil {
			opinions = append(opinions, o)
		}
	}
	if candidates := rank(opinions, len(answers), candidate{}); len(candidates) > 0 {
		primary = candidates[0].address
	}
	return answers, primary
}

func (l *sentinelLink) askOpinion(ctx context.Context, u *config.Upstream) (opinion, error) {
	// The replicas come first. If the sentinel learnt of a failover between the questions,
	// the other order would pair the old primary with a list that lacks its successor.
	replicas, err := l.askReplicas(ctx, u)
	if err != nil {
		return opinion{}, err
	}
	o, err := l.askPrimary(ctx, u)
	if err != nil {
		l.withheldUntil = 0 // the refusal may have been of the login or the name
		return opinion{}, err
	}
	o.replicas = replicas
	return o, nil
}

func (l *sentinelLink) askReplicas(ctx context.Context, u *config.Upstream) (replicaList, error) {
	if clock.Now() < l.withheldUntil {
		return replicaList{withheld: true}, nil
	}
	reply, err := l.askSentinel(ctx, u, l.address, "SENTINEL", "REPLICAS", u.Sentinel.Name)
	switch {
	case isUnknownName(err):
		return replicaList{}, err
	case lasting(err):
		l.withheldUntil = clock.Now() + replicasRetry
		return replicaList{withheld: true}, nil
	case err != nil:
		return replicaList{}, err
	}
	var list replicaList
	for replica := range reply.Elements() {
		list.addresses = append(list.addresses, addressIn(replica))
	}
	return list, nil
}

// askPrimary returns an opinion without its replicas.
func (l *sentinelLink) askPrimary(ctx context.Context, u *config.Upstream) (opinion, error) {
	// The epoch comes first. A sentinel raises it at the moment when it starts to
	// give out the new address, so the address is never older than the epoch.
	state, err := l.askSentinel(ctx, u, l.address, "SENTINEL", "MASTER", u.Sentinel.Name)
	if err != nil {
		return opinion{}, err
	}
	hostPort, err := l.askSentinel(ctx, u, l.address, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", u.Sentinel.Name)
	if err != nil {
		return opinion{}, err
	}
	epoch, err := strconv.ParseInt(string(state.Field("config-epoch").Text()), 10, 64)
	if err != nil || hostPort.Len() != 2 {
		return opinion{}, fmt.Errorf("unexpected answer about %q", u.Sentinel.Name)
	}
	primary := net.JoinHostPort(string(hostPort.At(0).Text()), string(hostPort.At(1).Text()))
	return opinion{sentinel: l.address, primary: primary, epoch: epoch, down: showsDown(state, primary)}, nil
}

// showsDown reports whether a reply to SENTINEL MASTER finds fault with the server.
func showsDown(state resp.Reply, server string) bool {
	if addressIn(state) != server {
		return false // a failover's leader describes the old primary until it has finished
	}
	flags := strings.Split(string(state.Field("flags").Text()), ",")
	role := string(state.Field("role-reported").Text())
	return slices.Contains(flags, "s_down") || role == "slave"
}

// addressIn returns the address in a sentinel's description of a server.
func addressIn(server resp.Reply) string {
	return net.JoinHostPort(string(server.Field("ip").Text()), string(server.Field("port").Text()))
}

func isUnknownName(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "ERR No such master")
}

func (l *link) askSentinel(ctx context.Context, u *config.Upstream, address string, args ...string) (resp.Reply, error) {
	return l.ask(ctx, u.SentinelTarget(address), []Login{{u.Sentinel.Username, u.Sentinel.Password}}, args...)
}
