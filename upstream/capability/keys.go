package capability

import (
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/waitlist"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/redisconn"
)

// KeyScope is which keys a user may both read and write.
type KeyScope uint8

// The scopes.
const (
	UnknownScope KeyScope = iota
	SomeKeys              // or none
	AllKeys
)

const (
	// scopeTimeout is how long a client waits for the probe, which a pause of writes holds up.
	scopeTimeout = time.Second
	// scopeWantedFor is how long after a probe the polls of the ACL go on covering the user.
	scopeWantedFor = 10 * time.Second
)

// Keys is what Redis last said of a user's KeyScope.
type Keys struct {
	scope  KeyScope
	sent   time.Duration // when the request that showed it was sent
	wanted time.Duration // when Probe was last called; 0 if never

	probing bool
	waiters waitlist.List[func()]
	timer   wire.Timer // tells the waiters if Redis is slow; the probe goes on
}

// KeysSource is where a probe of Keys gets its answers.
type KeysSource interface {
	// AfterPoll calls done at the end of a new poll of the ACL, which may have called Learn.
	AfterPoll(done func())
	// IsKnown reports whether the scope is known, and recent enough.
	IsKnown() bool
	// Rounds returns KeyRounds for the server.
	Rounds() []redisconn.Batch
	// Ask is an Ask for the user.
	Ask(batch redisconn.Batch, done func(redisconn.Answer))
	// ACLChanged returns when the ACL was last changed through the proxy.
	ACLChanged() time.Duration
}

// Scope returns what Redis last said.
func (k *Keys) Scope() KeyScope { return k.scope }

// KnownSince reports whether the scope is known from a request that was sent after a moment.
func (k *Keys) KnownSince(moment time.Duration) bool {
	return k.scope != UnknownScope && k.sent > moment
}

// Wanted reports whether a client has needed the scope lately.
func (k *Keys) Wanted(now time.Duration) bool { return k.wanted != 0 && now-k.wanted < scopeWantedFor }

// Learn takes in a scope that a request has shown. AllKeys does not count if the ACL has changed since
// the request was sent.
func (k *Keys) Learn(scope KeyScope, sent, aclChanged time.Duration) {
	if scope == AllKeys && sent <= aclChanged {
		return
	}
	k.scope = scope
	k.sent = sent
}

// Probe asks Redis, and calls done when that has ended or taken too long. ACL GETUSER settles most
// users, if anybody may run it. Any other user tries to read and write keys itself.
func (k *Keys) Probe(host wire.Host, source KeysSource, done func()) {
	k.wanted = host.Now()
	k.waiters.Add(done)
	if k.waiters.Len() == 1 {
		k.timer = host.After(scopeTimeout, k.tellWaiters)
	}
	if k.probing {
		return
	}
	k.probing = true
	source.AfterPoll(func() {
		if source.IsKnown() {
			k.endProbe()
		} else {
			k.try(source, source.Rounds())
		}
	})
}

// try sends the rounds in turn, until one is refused.
func (k *Keys) try(source KeysSource, rounds []redisconn.Batch) {
	source.Ask(rounds[0], func(answer redisconn.Answer) {
		switch {
		case isRefused(answer):
			k.Learn(SomeKeys, answer.Sent, source.ACLChanged())
		case answer.Err != nil:
		case len(rounds) > 1:
			k.try(source, rounds[1:])
			return
		default: // Redis checks the ACL ahead of any redirect, READONLY, OOM or BUSY
			k.Learn(AllKeys, answer.Sent, source.ACLChanged())
		}
		k.endProbe()
	})
}

func (k *Keys) endProbe() {
	k.probing = false
	k.timer.Stop()
	k.tellWaiters()
}

func (k *Keys) tellWaiters() {
	for _, done := range k.waiters.Take() {
		done()
	}
}

// KeyRounds returns rounds of requests that only a user with all keys may run, and that change nothing.
// A user who has only some keys nearly always fails the first, which is one entry in Redis's ACL LOG.
// The keys are made from a name that no key is likely to have. The databases are those in use.
func KeyRounds(unlikelyName string, databases []int) []redisconn.Batch {
	readAndWrite := func(edge byte) redisconn.Batch {
		key := string(edge) + unlikelyName + string(edge)
		batch := redisconn.Command("GET", key)
		batch.Add("SET", key, "", "XX")
		return batch
	}
	var thorough redisconn.Batch
	for edge := byte('!'); edge <= '~'; edge++ { // for a pattern such as [^_]*
		thorough.Append(readAndWrite(edge))
	}
	// Valkey can keep a user to some databases.
	if slices.ContainsFunc(databases, func(db int) bool { return db != 0 }) {
		for _, db := range databases {
			thorough.Add("SELECT", strconv.Itoa(db))
		}
	}
	return []redisconn.Batch{readAndWrite(0x7f), thorough}
}
