package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/status"
)

// withFieldTTLs runs the body of a test against a server whose hash fields can expire.
func withFieldTTLs(t *testing.T, body func()) {
	t.Helper()
	if redistest.AtLeast(7, 4) {
		body()
	} else {
		rerunOn(t, "8.8.0")
	}
}

// withoutFieldTTLs runs the body of a test against a server whose hash fields cannot expire.
func withoutFieldTTLs(t *testing.T, body func()) {
	t.Helper()
	if redistest.AtLeast(7, 4) {
		rerunOn(t, "6.2.6")
	} else {
		body()
	}
}

// installing keeps two tests from installing a server at once.
var installing sync.Mutex

// rerunOn runs a top-level test in another process, with that version of Redis as the server
// under test. It installs the version if need be, and fails the test if it cannot.
func rerunOn(t *testing.T, version string) {
	t.Helper()
	t.Parallel()
	const isRerun = "NEARSIDE_TEST_RERUN"
	if os.Getenv(isRerun) != "" {
		t.Fatalf("the server that was installed as Redis %s is of another version", version)
	}
	withRedis := func(command ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "../scripts/with.sh", append([]string{"redis-server=" + version}, command...)...)
	}
	installing.Lock()
	output, err := withRedis("true").CombinedOutput()
	installing.Unlock()
	if err != nil {
		t.Fatalf("this test needs Redis %s: %v\n%s", version, err, output)
	}

	rerun := withRedis(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	rerun.Env = append(os.Environ(), isRerun+"=1", "NEARSIDE_TEST_SERVER=redis-server")
	output, err = rerun.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("on Redis %s: %v\n%s", version, err, output)
	}
}

func TestNoHashFieldIsServedPastItsDeadline(t *testing.T) {
	withFieldTTLs(t, func() {
		server, p := setUp(t, "self-check: 0")
		server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
		c := p.dial()
		for i, read := range [][3]string{
			{"HGET %s brief", "1", "nil"}, {"HMGET %s brief lasting", "[1 1]", "[nil 1]"}, {"HEXISTS %s brief", "1", "0"},
			{"HVALS %s", "[1 1]", "[1]"},
		} {
			key := numbered("h", i)
			eventually(t, "a field is hit before it expires", func() bool {
				c.Run("HSET "+key+" brief 1 lasting 1", fmt.Sprintf("HPEXPIRE %s %d FIELDS 1 brief", key, lifetime.Milliseconds()))
				return p.neverAfter(time.Now().Add(lifetime+lastMillisecond), c, fmt.Sprintf(read[0], key), read[1], read[2])
			})
			p.warm(c, fmt.Sprintf(read[0], key), read[2])

			// Some of these fills fall in the field's last millisecond.
			const fills = 50
			for n := range fills {
				key := numbered(key+"-", n)
				c.Run("HSET "+key+" brief 1 lasting 1", "HPEXPIRE "+key+" 1 FIELDS 1 brief")
				time.Sleep(time.Duration(n) * time.Millisecond / fills)
				c.Run(fmt.Sprintf(read[0], key))
			}
			time.Sleep(lastMillisecond)
			for n := range fills {
				c.Want(fmt.Sprintf(read[0], numbered(key+"-", n)), read[2])
			}
		}
	})
}

func TestAFieldIsNotServedStalePastItsTTL(t *testing.T) {
	withFieldTTLs(t, func() {
		server, p := setUp(t, staleForLong)
		c := p.dial("HSET lasting f v", "HPEXPIRE lasting 100000 FIELDS 1 f", "HSET brief f v", "HPEXPIRE brief 1000 FIELDS 1 f")
		p.warm(c, "HGET brief f", "v")
		p.warm(c, "HGET lasting f", "v")
		server.Kill()
		time.Sleep(time.Second)
		p.stale(c, "HGET lasting f", "v") // so it is only the TTL that holds the other field back
		c.Want("HGET brief f", unreachable)
	})
}

func TestHashesAreNotCachedWhereFieldsExpireUnseen(t *testing.T) {
	withFieldTTLs(t, func() {
		t.Parallel()
		p := startProxy(t, upstreamAt(redistest.Start(t, `rename-command HPTTL ""`).Addr), cacheWith())
		c := p.dial("SET k v", "HSET h f v")
		p.warm(c, "GET k", "v")
		c.Run("HEXPIRE h 1000 FIELDS 1 f")
		p.onlyForwards(c, "HGET h f", "v")
		p.onlyForwards(c, "HGETALL h", "[f v]")
	})
}

func TestHashesAreCachedAndServedStaleWhereFieldsCannotExpire(t *testing.T) {
	withoutFieldTTLs(t, func() {
		server, p := setUp(t, staleForLong)
		c := p.dial("HSET h f v")
		c.Want("HPEXPIRE h 100 FIELDS 1 f", "-ERR unknown command…")
		p.warm(c, "HGET h f", "v")
		server.Kill()
		p.finds(status.StateUnreachable)
		p.stale(c, "HGET h f", "v")
	})
}
