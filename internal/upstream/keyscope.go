package upstream

import (
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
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
	probing bool
	waiters []func()
}

// AccountOf returns the account of a user who has been let in, or nil.
func (n *Node) AccountOf(c Credentials) *Account { return n.accounts.byName[c.UserName()] }

// KeyScope returns what Redis last said of the user.
func (a *Account) KeyScope() KeyScope { return a.keyScope.scope }

// KnowsKeyScope reports whether that is recent.
func (a *Account) KnowsKeyScope(now time.Duration) bool {
	return a.keyScope.scope != UnknownScope && now-a.keyScope.sent < a.node.env.wordLife()
}

// ProbeKeyScope has the user read and overwrite a key that does not exist, and whose name only
// a pattern for all keys matches. That needs no grant but the two that are in question.
func (a *Account) ProbeKeyScope(done func()) {
	k, env := &a.keyScope, a.node.env
	k.waiters = append(k.waiters, done)
	timer := env.Host.After(scopePatience, k.tell)
	if k.probing {
		return
	}
	if env.unlikelyKey == "" {
		// It stays the same, so that Redis's ACL LOG counts its refusals as one entry.
		env.unlikelyKey = fmt.Sprintf("\x7f%016x\x7f", env.Host.Random())
	}
	k.probing = true
	requests := slices.Concat(resp.Command("GET", env.unlikelyKey), resp.Command("SET", env.unlikelyKey, "", "XX"))
	a.node.ask(&errand{login: Login{Credentials: a.credentials}, client: true, slow: true, requests: requests, count: 2}, func(o outcome) {
		k.probing = false
		switch {
		case Denied(o.err) || slices.ContainsFunc(o.replies, lasting):
			a.learnKeyScope(SomeKeys, o.sent)
		case o.err == nil: // Redis checks the ACL ahead of any redirect, READONLY, OOM or BUSY
			a.learnKeyScope(AllKeys, o.sent)
		}
		timer.Stop()
		k.tell()
	})
}

func (k *keyScope) tell() {
	waiters := k.waiters
	k.waiters = nil
	for _, done := range waiters {
		done()
	}
}

func (a *Account) learnKeyScope(scope KeyScope, sent time.Duration) {
	if scope == AllKeys && sent <= a.node.logins.forgotten {
		return // the ACL has changed since
	}
	a.keyScope.scope = scope
	a.keyScope.sent = sent
}

// isUnrestricted reports whether a reply to ACL GETUSER plainly allows every command and key.
func isUnrestricted(user resp.Reply) bool {
	keys := user.Field("keys")
	allKeys := string(keys.Text()) == "~*" || string(keys.At(0).Text()) == "*" // Redis 6.2 gives a list
	return allKeys && string(user.Field("commands").Text()) == "+@all"
}
