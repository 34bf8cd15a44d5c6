package integration

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/nearside/nearside/internal/redistest"
)

// pair is the values of two keys. Each write has a value of its own, and 0 is absent.
type pair [2]int

const (
	untouched = -1 // in an access: it does not read, or write, that key
	unknown   = -2 // in the state: Redis has gone back to some earlier value
)

// access reads and then writes, in one step.
type access struct{ read, write pair }

var nothing = pair{untouched, untouched}

var pairModel = porcupine.Model{
	Init: func() any { return pair{} },
	Step: func(state, input, _ any) (bool, any) {
		p, a := state.(pair), input.(access)
		for i := range p {
			if a.read[i] != untouched {
				if p[i] != unknown && p[i] != a.read[i] {
					return false, state
				}
				p[i] = a.read[i]
			}
			if a.write[i] != untouched {
				p[i] = a.write[i]
			}
		}
		return true, p
	},
}

// request is an access before its outcome is known.
type request struct {
	commands []string
	write    pair
	reads    []int // the keys whose values the last reply holds
}

func drawRequest(c *client, keys [2]string, value int) request {
	i := c.rng.IntN(2)
	one := nothing
	one[i] = value
	switch n := c.rng.IntN(24); {
	case n == 0:
		return request{[]string{fmt.Sprint("SET ", keys[i], " ", value)}, one, nil}
	case n == 1:
		return request{[]string{fmt.Sprintf("MSET %s %d %s %[2]d", keys[0], value, keys[1])}, pair{value, value}, nil}
	case n == 2:
		const script = "redis.call('SET',KEYS[1],ARGV[1]);return(redis.call('GET',KEYS[2]))"
		return request{[]string{fmt.Sprintf("EVAL %s 2 %s %s %d", script, keys[i], keys[1-i], value)}, one, []int{1 - i}}
	case n == 3:
		return request{[]string{"MULTI", "GET " + keys[1-i], fmt.Sprint("SET ", keys[i], " ", value), "EXEC"}, one, []int{1 - i}}
	case n < 10:
		return request{[]string{"MGET " + keys[0] + " " + keys[1]}, nothing, []int{0, 1}}
	}
	return request{[]string{"GET " + keys[i]}, nothing, []int{i}}
}

// checkLinearizable gives each address a client on two keys.
func (r *round) checkLinearizable(checker, prefix string, addrs ...string) {
	var mu sync.Mutex
	var history []porcupine.Operation
	var values atomic.Int64
	keys := [2]string{prefix + "x", prefix + "y"}
	for _, addr := range addrs {
		r.repeat(checker+" "+prefix, addr, func(c *client) bool {
			var requests []request
			var commands []string
			for range 1 + c.rng.IntN(4)/3 {
				requests = append(requests, drawRequest(c, keys, int(values.Add(1))))
				commands = append(commands, requests[len(requests)-1].commands...)
			}
			call := r.now()
			replies := c.do(commands...)
			ok, returned := replies != nil, r.now()
			mu.Lock()
			defer mu.Unlock()
			for _, q := range requests {
				a := access{nothing, q.write}
				if ok {
					last := replies[len(q.commands)-1]
					got := append(last.Elements(), last)
					for j, key := range q.reads {
						a.read[key] = got[j].Int()
					}
					replies = replies[len(q.commands):]
				} else {
					returned = math.MaxInt64
				}
				history = append(history, porcupine.Operation{Input: a, Call: int64(call), Return: int64(returned)})
			}
			return ok
		})
	}
	r.finalChecks = append(r.finalChecks, func() {
		if result := judge(history, r.losses); result != porcupine.Ok {
			r.note(&r.violations, "%s: a history of %d operations is %s", checker, len(history), result)
		}
	})
}

func judge(history []porcupine.Operation, losses []loss) porcupine.CheckResult {
	seen := map[int]bool{}
	for _, op := range history {
		read := op.Input.(access).read
		seen[read[0]], seen[read[1]] = true, true
	}
	// An unanswered write that nobody saw may as well not have happened.
	history = slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool {
		value := max(op.Input.(access).write[0], op.Input.(access).write[1])
		return op.Return == math.MaxInt64 && (value == untouched || !seen[value])
	})
	for _, l := range losses {
		a := access{nothing, pair{unknown, unknown}}
		if l.total {
			a.write = pair{}
		}
		history = append(history, porcupine.Operation{Input: a, Call: int64(l.from), Return: int64(l.to)})
	}
	return porcupine.CheckOperationsTimeout(pairModel, history, time.Minute)
}

func TestTheCheckerRejectsAStaleRead(t *testing.T) {
	history := []porcupine.Operation{
		{Input: access{nothing, pair{1, untouched}}, Call: 1, Return: 2},
		{Input: access{pair{0, untouched}, nothing}, Call: 5, Return: 6},
	}
	equal(t, "the result", judge(history, nil), porcupine.Illegal)
	equal(t, "the result after a flush", judge(history, []loss{{3, 4, true}}), porcupine.Ok)
}

func TestTheContractHoldsAcrossTwoProxiesAndAJitteryNetwork(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	network := startRelay(t, server.Addr)
	network.Delay(0, 4*time.Millisecond)
	a, b := startProxy(t, upstreamAt(network.Addr), cacheWith(strictRule)), startProxy(t, upstreamAt(network.Addr), cacheWith(strictRule))
	r := &round{t: t, a: a.addr, b: b.addr, outside: server.Addr, tags: []string{""}}
	r.run(func() {
		r.advance(100)
		eventually(t, "the lock has changed hands", func() bool { return r.locked.Load() >= 100 })
	})
	for _, p := range []*nearside{a, b} {
		if s := p.Status(); s.Hits < 100 || s.Mismatches > 0 || s.DroppedClients > 0 {
			t.Errorf("%d hits, %d mismatches, %d clients dropped", s.Hits, s.Mismatches, s.DroppedClients)
		}
	}
}
