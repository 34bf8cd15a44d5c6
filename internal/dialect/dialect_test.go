package dialect

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
)

func hello(fields string) resp.Reply { return resp.Command(strings.Fields(fields)...) }

func info(lines string) resp.Reply {
	return resp.AppendBulk(nil, "# Server\r\n"+strings.Join(strings.Fields(lines), "\r\n")+"\r\n")
}

func TestOnlyRedisAndValkeyAreKnown(t *testing.T) {
	const redis = "server redis version 7.2.0 "
	for _, c := range []struct {
		hello, info resp.Reply
		name        string
		known       bool
	}{
		{hello(redis), info("redis_version:7.2.0 gcc_version:12"), "redis", true},
		{hello(redis), resp.Reply("-NOPERM no\r\n"), "redis", true},
		{hello("server valkey version 9.1.0 availability_zone a"), info("valkey_version:9.1.0"), "valkey", true},
		{hello(redis + "dragonfly_version df-v1"), nil, "dragonfly", false},
		{hello(redis + "garnet_version 1.0"), nil, "garnet", false},
		{hello(redis), info("redis_version:4.0.0 kvrocks_version:2.14.0"), "kvrocks", false},
		{hello(redis + "path /enterprise-managed"), nil, "Redis Enterprise", false},
		{hello(redis), info("executable:/usr/bin/keydb-server"), "keydb", false},
		{hello("server redis version 4.0.0"), nil, "redis", false},
		{hello("server other version 7.0.0"), nil, "other", false},
		{resp.Reply("-ERR unknown command 'HELLO'\r\n"), nil, "", false},
	} {
		if name, known := Identify(c.hello, c.info); name != c.name || known != c.known {
			t.Errorf("%q with %q is %q, known: %v", c.hello, c.info, name, known)
		}
	}
}

func TestTheProbeOutweighsWhatAServerSays(t *testing.T) {
	if hashslot.Of([]byte(TopologyProbe[1])) == hashslot.Of([]byte(TopologyProbe[2])) {
		t.Fatal("the probe's keys share a slot")
	}
	for _, c := range []struct {
		probe       string
		hello, info resp.Reply
		want        bool
	}{
		{":0\r\n", hello("mode cluster"), nil, false},
		{"-CROSSSLOT no\r\n", hello("mode standalone"), nil, true},
		{"-CLUSTERDOWN no\r\n", nil, nil, true},
		{"-NOPERM no\r\n", hello("mode cluster"), nil, true},
		{"-NOPERM no\r\n", nil, info("redis_mode:cluster"), true},
		{"-NOPERM no\r\n", nil, nil, false},
	} {
		if got := InCluster(resp.Reply(c.probe), c.hello, c.info); got != c.want {
			t.Errorf("%q with %q and %q gives %v", c.probe, c.hello, c.info, got)
		}
	}
}
