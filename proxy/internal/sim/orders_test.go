package sim

import (
	"flag"
	"maps"
	"slices"
	"testing"
)

var allPrograms = flag.Bool("programs", false, "TestEveryOrder runs the long programs too")

const (
	// warm leaves both keys in the cache.
	warm = "GET a; GET b | GET a; GET b"
	// noProxy is for a client of Redis itself.
	noProxy = 0
)

// shortPrograms run with every test. In all programs, each client also reads both keys at the end.
var shortPrograms = map[string]Program{
	"a fill and a write": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET b", Requests: "GET a | GET a"},
			{Proxy: 1, Requests: "SET a new | GET a"},
		},
	},
	"a fill and an outside TTL": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET b", Requests: "GET a | GET a"},
			{Proxy: noProxy, Requests: "SET a new PX 1"},
		},
		Ticks: 1,
	},
	"a lock and its data": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "SET b mine XX GET; GET a"},
			{Proxy: noProxy, Requests: "SET a new | SET b free"},
		},
	},
	"a pipeline and outside MSETs": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET a | GET a", Requests: "SET c 1; GET a; GET b"},
			{Proxy: noProxy, Requests: "SET a new | MSET a last b last"},
		},
	},
	"half an MGET": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET a | GET a", Requests: "MGET a b | MGET a b"},
			{Proxy: noProxy, Requests: "MSET a new b new"},
		},
	},
	"half a transaction": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET a | GET a", Requests: "MULTI; GET a; GET b; EXEC"},
			{Proxy: noProxy, Requests: "MSET a new b new"},
		},
	},
	"strict reads": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "GET a | GET a"},
			{Proxy: noProxy, Requests: "SET a new | SET a last"},
		},
		Cache: []string{"consistency: strict"},
	},
}

// longPrograms have too many orders for that.
var longPrograms = map[string]Program{
	"two proxies": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "SET a one | GET b"},
			{Proxy: 2, Before: warm, Requests: "SET b two"},
		},
	},
	"a write by another user": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "GET a"},
			{Proxy: 1, Before: "AUTH alice pw | GET b", Requests: "SET a new"},
		},
	},
	"timed reads and a write": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET b", Requests: "GET a | GET a"},
			{Proxy: 1, Before: "AUTH alice pw | GET b", Requests: "SET a new"},
		},
		Cache: []string{"consistency: timed"},
	},
	"a transaction": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "MULTI; GET a; GET b; EXEC | GET a"},
			{Proxy: 1, Requests: "MULTI; SET a new; SET b new; EXEC | GET b"},
		},
	},
	"half a transaction, and a write through its proxy": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET a | GET a", Requests: "MULTI; GET b; PTTL a; GET a; EXEC; GET b"},
			{Proxy: 1, Requests: "MSET a new b new"},
		},
	},
	"half a transaction, and an outside TTL": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET a | GET a", Requests: "MULTI; PTTL a; GET b; EXEC"},
			{Proxy: noProxy, Requests: "SET a new PX 1"},
		},
		Ticks: 1,
	},
	"a spared EXPIRE and an outside TTL": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "EXPIRE a 1000 | GET a | GET a", Requests: "GET b; EXPIRE a 1001"},
			{Proxy: noProxy, Requests: "EXPIRE a 2000 | SET b new"},
		},
		Cache: []string{"rules: [{match: a, ttl-slack: 10s}]"},
	},
	"WATCH": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "WATCH a | GET a", Requests: "MULTI; SET a one; EXEC"},
			{Proxy: 1, Before: warm, Requests: "GET a"},
		},
	},
	"a job and its data": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm + " | BLPOP none 0.001", Requests: "BLPOP q 0 | GET a"},
			{Proxy: noProxy, Requests: "SET a new | RPUSH q job"},
		},
	},
	"a TTL that is shortened": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "PEXPIRE a 1"},
			{Proxy: 1, Requests: "GET a | PTTL a"},
		},
		Ticks: 1,
	},
	"a write and a cut": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: warm, Requests: "INCR n | GET a"},
			{Proxy: noProxy, Requests: "SET a new"},
		},
		Cuts: 1,
	},
	"a fill and a cut": {
		Clients: []ProgramClient{
			{Proxy: 1, Before: "GET b", Requests: "GET a | GET a"},
			{Proxy: 1, Requests: "SET a new"},
		},
		Cuts: 1,
	},
}

func TestEveryOrderKeepsThePromises(t *testing.T) {
	programs := maps.Clone(shortPrograms)
	if *allPrograms {
		maps.Copy(programs, longPrograms)
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		t.Run(name, func(t *testing.T) {
			orders, err := programs[name].Explore(startRealProxy)
			t.Log(orders, "orders")
			if err != nil {
				t.Fatal(err)
			}
			if orders < 2 {
				t.Error("there was no choice of order")
			}
		})
	}
}
