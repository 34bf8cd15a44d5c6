package integration

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// What the proxy says of its gain, and of Redis's state.

func TestRoundTripsAreReportedAsTheNetworkCountsThem(t *testing.T) {
	t.Parallel()
	rows := []struct {
		script string
		// Of the script's steps, those that cache mode saves, and the reads among them.
		saved, reads int
	}{
		{"GET k | GET k; GET j | MGET " + repeated(20, "k#", " "), 3, 3},
		{"INCR n | GET k; INCR n; GET k | GET k | PING", 1, 1},
		{"WATCH n | GET n | MULTI; INCR n; EXEC | LPUSH jobs a | BRPOP jobs 0 | INFO server", 0, 0},
		{"AUTH secret | SELECT 0 | MULTI; GET k; GET j; EXEC", 3, 1},
	}
	for _, mode := range []string{"cache", "shadow"} {
		t.Run(mode, func(t *testing.T) {
			d := setUpFar(t, "mode: "+mode)
			_, s := d.stages(t)
			s.connect("")
			d.countTrips(s, "AUTH secret")
			for _, row := range rows {
				d.countTrips(s, row.script) // fills the cache and the pool
				var misreported, saved, inShadow []int
				for range tries {
					a := d.countTrips(s, row.script)
					misreported = append(misreported, max(a.reported-a.waited, a.waited-a.reported))
					saved = append(saved, a.saved+a.inShadow)
					inShadow = append(inShadow, a.inShadow)
				}
				equal(t, "the number of misreported trips of "+row.script, median(misreported), 0)
				equal(t, "the number of trips saved or in shadow of "+row.script, median(saved), row.saved)
				if mode == "cache" {
					equal(t, "the most trips in shadow of "+row.script, slices.Max(inShadow), 0)
				} else if median(inShadow) < row.reads {
					t.Errorf("%s: %v round trips are in shadow, want %d", row.script, inShadow, row.reads)
				}
			}
			// A database's first read has to open a shared connection.
			opening := d.countTrips(s, "SELECT 7; GET k")
			if opening.waited < 2 || opening.reported < 2 {
				t.Errorf("opening a shared connection took %d trips and %d are reported, want several of each", opening.waited, opening.reported)
			}
			all := d.Status()
			sum := all.SavedRoundTrips + all.ShadowRoundTrips
			for _, n := range all.Unsaved {
				sum += n
			}
			equal(t, "the sum of saved and unsaved round trips", sum, all.RoundTrips)
		})
	}
}

// tripCounts is the trips of one play of a script.
type tripCounts struct {
	waited int // by the client's clock
	// The rest is the proxy's report.
	reported int // one for each step, less those saved, plus those added
	saved    int
	inShadow int
}

// countTrips plays a script, and checks that the proxy counts each step as one round trip.
func (d *distant) countTrips(s *stage, script string) tripCounts {
	d.t.Helper()
	steps := strings.Count(script, "|") + 1
	before := d.Status()
	waited := d.trips(s, script)
	var after status.Snapshot
	soon(d.t, 1, "each step is counted", func() bool {
		after = d.Status()
		return int(after.RoundTrips-before.RoundTrips) >= steps
	})
	equal(d.t, "the number of round trips", int(after.RoundTrips-before.RoundTrips), steps)
	saved := int(after.SavedRoundTrips - before.SavedRoundTrips)
	added := int(after.AddedRoundTrips - before.AddedRoundTrips)
	return tripCounts{
		waited:   waited,
		reported: steps - saved + added,
		saved:    saved,
		inShadow: int(after.ShadowRoundTrips - before.ShadowRoundTrips),
	}
}

func TestEachRoundTripIsPutDownToWhatFirstNeededRedis(t *testing.T) {
	t.Parallel()
	for name, addr := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return redistest.Start(t).Addr },
		"a Cluster":  func(t *testing.T) string { return redistest.StartCluster(t, false).Primaries[0].Addr },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProxy(t, upstreamAt(addr(t)), cacheWith("rules: [{match: 'never:*', cache: false}]"))
			s, admin := &stage{t: t, addr: p.addr, clients: map[string]*conn{"": p.dial()}}, p.dial()
			admin.Run("MSET a 1 b 2 c 3")
			p.warm(s.client(""), "MGET a b c", "[1 2 3]")
			for _, row := range [][2]string{
				{"MGET a b c", "saved_round_trips"}, {"GET a; GET new", "unsaved_miss"}, {"SET k v; GET newer", "unsaved_write"},
				{"MULTI; INCR n; EXEC", "unsaved_transaction"}, {"BRPOP none 0.01", "unsaved_blocking"},
				{"HELLO 2 SETNAME fresh", "unsaved_handshake"}, {"DUMP k", "unsaved_command"}, {"GET never:1", "unsaved_excluded"},
			} {
				before := admin.Do("NEARSIDE", "INFO")
				s.play(row[0])
				after := admin.Do("NEARSIDE", "INFO")
				for _, field := range []string{"round_trips", row[1]} {
					equal(t, field+" for "+row[0], fieldOf(t, after, field)-fieldOf(t, before, field), 1)
				}
			}
		})
	}
}

func fieldOf(t *testing.T, info reply, name string) int {
	t.Helper()
	n, err := strconv.Atoi(info.Info(name))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

func TestAdviceStartsFromTheRoundTripsSaved(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		script string
		want   []string
	}{
		"reads":               {"GET page:1", []string{"Nearside saves", "Keep"}},
		"hits beside a write": {"INCR counter:1; GET page:1", []string{"off the proxy", "INCR counter:*"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, p := setUp(t)
			s := &stage{t: t, addr: p.addr, clients: map[string]*conn{"": p.dial()}}
			var advice string
			eventually(t, "there is traffic enough", func() bool {
				s.play(repeated(1000, row.script, " | "))
				advice = s.client("").Do("NEARSIDE", "ADVISE").Text()
				return !strings.Contains(advice, "Too little")
			})
			contains(t, advice, row.want...)
		})
	}
}

func TestTheStateOfRedisIsReported(t *testing.T) {
	t.Parallel()
	for want, cause := range map[status.State]func(*redistest.Server, *conn){
		status.StateUnreachable: func(s *redistest.Server, _ *conn) { s.Signal(syscall.SIGKILL) },
		status.StateSilent:      func(s *redistest.Server, _ *conn) { s.Signal(syscall.SIGSTOP) },
		status.StateBusy: func(_ *redistest.Server, c *conn) {
			c.Run("CONFIG SET lua-time-limit 10")
			c.SendBytes(resp.Command("EVAL", "while true do end", "0"))
		},
		status.StateLoading: func(_ *redistest.Server, c *conn) {
			// While it loads, Redis answers once in 2 MB.
			c.Run("DEBUG POPULATE 500 key 50000", "CONFIG SET rdbcompression no", "CONFIG SET key-load-delay 5000")
			c.Send("DEBUG RELOAD")
		},
		status.StateDenied: func(_ *redistest.Server, c *conn) { c.Run("CONFIG SET requirepass changed", "CLIENT KILL TYPE normal") },
	} {
		t.Run(want.String(), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "requirepass secret")
			p := startProxy(t, upstreamAt(server.Addr, "password: secret"), cacheWith("max-staleness: 1s"))
			p.warm(p.dial("AUTH secret"), "GET k", "nil")
			equal(t, "the state", p.Status().Nodes[0].State, status.StateServing)
			outsider := redistest.Dial(t, server.Addr)
			outsider.Run("AUTH secret")
			cause(server, outsider)
			eventually(t, "the state is reported", func() bool { return p.Status().Nodes[0].State == want })
		})
	}
}

func TestSilentSentinelsAreReportedWithWhatToDo(t *testing.T) {
	t.Parallel()
	nobody := redistest.Loopback(redistest.FreePort())
	p := startProxy(t, "upstream: {sentinel: {name: main, addresses: ['"+nobody+"']}}")
	eventually(t, "the cause is reported", func() bool { return strings.Contains(p.Status().Trouble, nobody) })
	contains(t, p.Status().Trouble, "no sentinel answers", "upstream.sentinel")
}
