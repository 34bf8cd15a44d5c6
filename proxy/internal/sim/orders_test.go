package sim

import (
	"flag"
	"maps"
	"slices"
	"testing"
)

var allPrograms = flag.Bool("programs", false, "TestEveryOrder runs the long programs too")

const warm = "GET a; GET b | GET a; GET b"

// Each client also reads both keys at the end.
var shortPrograms = map[string]Program{
	"a fill and a write":           {Roles: []Role{{1, "GET b", "GET a | GET a"}, {1, "", "SET a new | GET a"}}},
	"a fill and an outside TTL":    {Roles: []Role{{1, "GET b", "GET a | GET a"}, {0, "", "SET a new PX 1"}}, Ticks: 1},
	"a lock and its data":          {Roles: []Role{{1, warm, "SET b mine XX GET; GET a"}, {0, "", "SET a new | SET b free"}}},
	"a pipeline and outside MSETs": {Roles: []Role{{1, "GET a | GET a", "SET c 1; GET a; GET b"}, {0, "", "SET a new | MSET a last b last"}}},
	"half an MGET":                 {Roles: []Role{{1, "GET a | GET a", "MGET a b | MGET a b"}, {0, "", "MSET a new b new"}}},
	"strict reads":                 {Roles: []Role{{1, warm, "GET a | GET a"}, {0, "", "SET a new | SET a last"}}, Cache: []string{"consistency: strict"}},
}

var longPrograms = map[string]Program{
	"two proxies":             {Roles: []Role{{1, warm, "SET a one | GET b"}, {2, warm, "SET b two"}}},
	"a write by another user": {Roles: []Role{{1, warm, "GET a"}, {1, "AUTH alice pw | GET b", "SET a new"}}},
	"timed reads and a write": {Roles: []Role{{1, "GET b", "GET a | GET a"}, {1, "AUTH alice pw | GET b", "SET a new"}}, Cache: []string{"consistency: timed"}},
	"a transaction":           {Roles: []Role{{1, warm, "MULTI; GET a; GET b; EXEC | GET a"}, {1, "", "MULTI; SET a new; SET b new; EXEC | GET b"}}},
	"WATCH":                   {Roles: []Role{{1, "WATCH a | GET a", "MULTI; SET a one; EXEC"}, {1, warm, "GET a"}}},
	"a job and its data":      {Roles: []Role{{1, warm + " | BLPOP none 0.001", "BLPOP q 0 | GET a"}, {0, "", "SET a new | RPUSH q job"}}},
	"a TTL that is shortened": {Roles: []Role{{1, warm, "PEXPIRE a 1"}, {1, "", "GET a | PTTL a"}}, Ticks: 1},
	"a write and a cut":       {Roles: []Role{{1, warm, "INCR n | GET a"}, {0, "", "SET a new"}}, Cuts: 1},
	"a fill and a cut":        {Roles: []Role{{1, "GET b", "GET a | GET a"}, {1, "", "SET a new"}}, Cuts: 1},
}

func TestEveryOrderKeepsThePromises(t *testing.T) {
	programs := maps.Clone(shortPrograms)
	if *allPrograms {
		maps.Copy(programs, longPrograms)
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		t.Run(name, func(t *testing.T) {
			orders, err := programs[name].Explore(startHub)
			if t.Log(orders, "orders"); err != nil {
				t.Fatal(err)
			} else if orders < 2 {
				t.Error("there was no choice of order")
			}
		})
	}
}
