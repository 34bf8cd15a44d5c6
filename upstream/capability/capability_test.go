package capability_test

import (
	"testing"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/capability"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/redisconn"
)

func acl(keys, commands string, selectors ...string) capability.ACL {
	reply := []byte("%3\r\n")
	for _, word := range []string{"keys", keys, "commands", commands, "selectors"} {
		reply = resp.AppendBulk(reply, word)
	}
	return resp.AppendCommand(reply, selectors...)
}

func TestOnlyWhatTheRulesPlainlyAllowIsConcluded(t *testing.T) {
	cases := []struct {
		name      string
		acl       capability.ACL
		scope     capability.KeyScope
		gets, ttl bool
	}{
		{"everything", acl("~*", "+@all"), capability.AllKeys, true, true},
		{"some keys", acl("~app:*", "+@all"), capability.SomeKeys, true, true},
		{"a later rule takes one away", acl("~*", "+@all -mget"), capability.UnknownScope, false, true},
		{"a later rule gives them back", acl("~*", "-@all -get +@string"), capability.UnknownScope, true, false},
		{"a selector", acl("~app:*", "+@all", "another"), capability.UnknownScope, false, false},
	}
	for _, c := range cases {
		if c.acl.KeyScope() != c.scope || c.acl.AllowsGetAndMGet() != c.gets || c.acl.AllowsTTL() != c.ttl {
			t.Errorf("%s: scope %d, GET and MGET %t, TTL %t",
				c.name, c.acl.KeyScope(), c.acl.AllowsGetAndMGet(), c.acl.AllowsTTL())
		}
	}
}

// asker keeps the batch that a probe has sent, until the test answers it.
type asker struct {
	asked int
	done  func(redisconn.Answer)
}

func (a *asker) ask(_ redisconn.Batch, done func(redisconn.Answer)) {
	a.asked++
	a.done = done
}

func (a *asker) answer(frames ...string) {
	a.done(redisconn.Answer{Replies: scripted.Frames(frames...)})
}

func TestScriptsAreSharedOnlyWhereTheirErrorsLoseTheirLineBreaks(t *testing.T) {
	for reply, want := range map[string]capability.Ability{
		"-ERR nearside probe":  capability.Able,
		"-ERR nearside\rprobe": capability.Unable,
		"-NOPERM no":           capability.Unable,
		"-BUSY wait":           capability.Untried,
	} {
		var scripts capability.Scripts
		var server asker
		told := 0
		scripts.Probe(false, server.ask, func() { told++ })
		scripts.Probe(false, server.ask, func() { told++ })
		server.answer(reply)
		if scripts.Ability() != want || server.asked != 1 || told != 2 {
			t.Errorf("%q: ability %d after %d probes, with %d told", reply, scripts.Ability(), server.asked, told)
		}
	}
}

func TestAUserUnblocksItselfIfTheProxysCredentialsMayNot(t *testing.T) {
	var unblock capability.Unblock
	var server asker
	told := false
	unblock.Probe(capability.ByProxy, server.ask, func() { told = true })
	server.answer("_", "-NOPERM no")
	if told || unblock.By() != capability.ByUser {
		t.Fatal("the user's own credentials are not tried")
	}
	server.answer("_", ":0")
	if !told || unblock.Ability() != capability.Able {
		t.Errorf("the ability is %d, with the waiter told: %t", unblock.Ability(), told)
	}
}

func TestAllKeysIsNotBelievedFromBeforeAChangeOfTheACL(t *testing.T) {
	const sent, aclChanged = 1, 2
	var keys capability.Keys
	keys.Learn(capability.AllKeys, sent, aclChanged)
	if keys.Scope() != capability.UnknownScope {
		t.Errorf("the scope is %d", keys.Scope())
	}
}
