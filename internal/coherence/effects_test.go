package coherence

import (
	"fmt"
	"testing"

	"github.com/nearside/nearside/internal/command"
)

func TestOnlyACommandThatSendsNoInvalidationAlwaysHasEffects(t *testing.T) {
	for request, want := range map[string]bool{
		"GET a":                 false,
		"SET a 1":               false,
		"HINCRBYFLOAT h f 1":    false,
		"SWAPDB 0":              false, // Redis will refuse it
		"SWAPDB 0 1":            true,
		"HINCRBYFLOAT h f inf":  true,
		"ACL SETUSER alice off": true,
	} {
		args := argsOf(request)
		effects := EffectsOf(command.Lookup(args), args, UnannouncedOnly)
		if effects.Any() != want {
			t.Errorf("%s has the effects %+v", request, effects)
		}
	}
}

func TestACommandThatSendsNoInvalidationDropsWhatItMayChange(t *testing.T) {
	c := newConn(t)
	apply := func(request string) {
		args := argsOf(request)
		effects := EffectsOf(command.Lookup(args), args, UnannouncedOnly)
		c.state.Apply(&effects, c.partitions, c.now)
	}
	c.cache("a", "1")
	c.cache("b", "2")
	apply("BITFIELD a OVERFLOW FAIL INCRBY u8 0 300")
	c.wantMiss("GET a")
	c.wantHit("GET b", bulk("2"))
	apply("ACL SETUSER alice off")
	c.wantMiss("GET b")
}

func TestEffectsOnTooManyKeysCoverEveryKey(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	var effects Effects
	for i := range maxEffectKeys {
		effects.Add(*effectsOf(fmt.Sprint("DEL other:", i)))
	}
	c.state.Apply(&effects, c.partitions, c.now)
	c.wantHit("GET a", bulk("1"))
	effects.Add(*effectsOf("DEL one-more"))
	c.state.Apply(&effects, c.partitions, c.now)
	c.wantMiss("GET a")
}
