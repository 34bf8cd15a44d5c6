package upstream

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/wire"
)

// KeyScope is which keys a user may both read and write.
type KeyScope uint8

// The scopes.
const (
	UnknownScope KeyScope = iota
	SomeKeys              // or none
	AllKeys
)

// scopePatience is how long a client waits for the probe, which a pause of writes holds up.
const scopePatience = time.Second

// keyScope is what Redis last said of a user's.
type keyScope struct {
	scope   KeyScope
	sent    time.Duration
	wanted  time.Duration // when it was last asked for, so that the audits cover the user for a while
	probing bool
	waiters []func()
	timer   wire.Timer // tells those, if Redis is slow
}

// KeyScope returns what Redis last said of the user.
func (a *UserPool) KeyScope() KeyScope {
	password := a.node.keyOf(a.credentials).password
	if password != "" && password != a.node.env.OwnCredentials().Password {
		return SomeKeys // the password may choose a tenant, all of whose keys are still only some
	}
	return a.keyScope.scope
}

// KnowsKeyScope reports whether that is recent.
func (a *UserPool) KnowsKeyScope(now time.Duration) bool {
	return a.keyScope.scope != UnknownScope && now-a.keyScope.sent < a.node.env.wordLife()
}

// ProbeKeyScope asks Redis. ACL GETUSER settles most users, if anybody may run it. Any other
// user tries to read and write keys itself.
func (a *UserPool) ProbeKeyScope(done func()) {
	k, host := &a.keyScope, a.node.env.Host
	k.wanted = host.Now()
	k.waiters = append(k.waiters, done)
	if len(k.waiters) == 1 {
		k.timer = host.After(scopePatience, k.tell)
	}
	if k.probing {
		return
	}
	k.probing = true
	finish := func() {
		k.probing = false
		k.timer.Stop()
		k.tell()
	}
	a.node.auditor.after(func() {
		if a.KnowsKeyScope(host.Now()) {
			finish()
		} else {
			a.tryKeys(a.node.scopeProbes(), finish)
		}
	})
}

func (k *keyScope) isWanted(now time.Duration) bool { return k.wanted != 0 && now-k.wanted < inUseFor }

// scopeProbes returns rounds of requests that only a user with all keys may run, and that change
// nothing. A user who has only some fails the first, which is one entry in Redis's ACL LOG.
func (n *Node) scopeProbes() [][][]byte {
	if n.env.unlikelyName == "" {
		n.env.unlikelyName = fmt.Sprintf("%016x", n.env.Host.Random())
	}
	access := func(edge byte) [][]byte {
		key := string(edge) + n.env.unlikelyName + string(edge)
		return [][]byte{resp.Command("GET", key), resp.Command("SET", key, "", "XX")}
	}
	var thorough [][]byte
	for edge := byte('!'); edge <= '~'; edge++ { // for a pattern such as [^_]*
		thorough = append(thorough, access(edge)...)
	}
	if slices.ContainsFunc(n.lines, func(l *SharedConn) bool { return l.db != 0 }) { // Valkey can keep a user to some databases
		for _, l := range n.lines {
			thorough = append(thorough, resp.Command("SELECT", strconv.Itoa(l.db)))
		}
	}
	return [][][]byte{access(0x7f), thorough}
}

// tryKeys sends the rounds in turn, until one is refused.
func (a *UserPool) tryKeys(rounds [][][]byte, done func()) {
	e := &errand{login: Login{Credentials: a.credentials}, client: true, slow: true, requests: slices.Concat(rounds[0]...), count: len(rounds[0])}
	a.node.ask(e, func(o outcome) {
		switch {
		case Denied(o.err) || slices.ContainsFunc(o.replies, lasting):
			a.learnKeyScope(SomeKeys, o.sent)
		case o.err != nil:
		case len(rounds) > 1:
			a.tryKeys(rounds[1:], done)
			return
		default: // Redis checks the ACL ahead of any redirect, READONLY, OOM or BUSY
			a.learnKeyScope(AllKeys, o.sent)
		}
		done()
	})
}

func (k *keyScope) tell() {
	waiters := k.waiters
	k.waiters = nil
	for _, done := range waiters {
		done()
	}
}

func (a *UserPool) learnKeyScope(scope KeyScope, sent time.Duration) {
	if scope == AllKeys && sent <= a.node.logins.forgotten {
		return // the ACL has changed since
	}
	a.keyScope.scope = scope
	a.keyScope.sent = sent
}

// scopeIn returns what a reply to ACL GETUSER plainly says, which may be nothing.
func scopeIn(user resp.Reply) KeyScope {
	keys, databases := user.Field("keys"), user.Field("databases")
	allKeys := slices.Contains(strings.Fields(string(keys.Text())), "~*") || string(keys.At(0).Text()) == "*" // Redis 6.2 gives a list
	allDatabases := databases.IsNull() || string(databases.Text()) == "alldbs"
	switch {
	case allKeys && allDatabases && string(user.Field("commands").Text()) == "+@all":
		return AllKeys
	case allKeys && allDatabases:
		return UnknownScope // it depends on the commands' categories
	case user.Field("selectors").Len() > 0:
		return UnknownScope
	}
	return SomeKeys
}
