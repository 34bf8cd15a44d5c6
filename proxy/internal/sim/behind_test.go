package sim

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/proxy/internal/sim/model"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// Promise 4 across connections, databases, users and a Cluster's nodes. In each test a key
// is cached, its invalidation is held up, and some other reply shows that Redis has moved on.

func newClusterFixture(t *testing.T, cache ...string) *fixture {
	s := fixtureSetup(cache...)
	s.Cluster = true
	return newFixtureWith(t, s)
}

// keyOn returns a key with that name in it, whose slot starts on a node.
func keyOn(node int, name string) string {
	return hashslot.Tag(func(slot int) bool { return model.Home(slot, len(shardAddresses)) == node }) + name
}

// beginMigration has a node import the slot of a key, and its owner redirect the commands for keys that it lacks.
func (f *fixture) beginMigration(key string, to int) {
	m := newMigration(f.system, key, to)
	for m.next != moveKeys {
		m.takeStep()
	}
}

// holdInvalidations holds the replies on all of a server's connections that track keys by now.
func (f *fixture) holdInvalidations(srv *server) (held []*world.Pipe) {
	f.sleep(time.Millisecond)
	for _, c := range f.world.Conns() {
		if srv.Tracks(c.Peer()) {
			c.In().Hold()
			held = append(held, c.In())
		}
	}
	return held
}

// wantOnceReleased sends a read while pipes are held, and takes its reply when they no longer are.
func (c *testClient) wantOnceReleased(held []*world.Pipe, read, want string) {
	c.fixture.t.Helper()
	c.send(read)
	c.fixture.sleep(10 * time.Millisecond)
	for _, pipe := range held {
		pipe.Release()
	}
	c.expect(want)
}

func TestAReadAfterWATCHOnAnotherConnectionIsNoOlder(t *testing.T) {
	f := newFixture(t)
	reader := f.dial("SET k 1")
	watcher := f.dial()
	reader.warm("GET k", "1")
	held := f.holdInvalidations(f.primary)
	f.runCommand("INCR k")
	watcher.want("WATCH k", "OK")
	reader.wantOnceReleased(held, "GET k", "2")
}

func TestALockOnOneNodeOrdersTheDataOnAnother(t *testing.T) {
	lock := keyOn(0, "lock")
	jobs := keyOn(0, "jobs")
	data := keyOn(1, "data")
	for request, reply := range map[string]string{
		"SET " + lock + " mine NX": "OK",
		"SET " + lock + " mine XX": "nil",
		"LPOP " + jobs:             "nil",
		"WATCH " + lock:            "OK",
	} {
		t.Run(request, func(t *testing.T) {
			f := newClusterFixture(t)
			reader := f.dial("SET " + data + " old")
			locker := f.dial()
			reader.warm("GET "+data, "old")
			held := f.holdInvalidations(f.shards[1])
			f.runCommandOn(f.shards[1], "SET "+data+" new")
			locker.want(request, reply)
			reader.wantOnceReleased(held, "GET "+data, "new")
		})
	}
}

func TestAFlagInAnotherDatabaseOrOfAnotherUserOrdersItsData(t *testing.T) {
	for _, handshake := range []string{"SELECT 1", "AUTH alice pw"} {
		t.Run(handshake, func(t *testing.T) {
			f := newFixture(t)
			reader := f.dial("SET k old")
			reader.warm("GET k", "old")
			held := f.holdInvalidations(f.primary)
			f.runCommand("SET k new")
			newClientGroup(f, f.direct).run(handshake + " | SET flag up")
			f.dial(handshake).want("GET flag", "up")
			reader.wantOnceReleased(held, "GET k", "new")
		})
	}
}

func TestAnAbsentKeyIsNotServedOnceItsSlotMoves(t *testing.T) {
	jobs := keyOn(0, "jobs")
	data := keyOn(0, "data")
	f := newClusterFixture(t)
	c := f.dial("RPUSH " + jobs + " first")
	for range 3 {
		c.want("GET "+data, "nil")
	}
	f.beginMigration(data, 1)
	// The data is written on the new node, and the job on the old one, where its queue still is.
	newClientGroup(f, f.direct).run("SET " + data + " new | RPUSH " + jobs + " second")
	c.want("LPOP "+jobs, "first")
	c.want("GET "+data, "new")
}

func TestAStrictReadSeesAKeyThatAppearsInAMovingSlotUnderOrderNone(t *testing.T) {
	key := keyOn(0, "k")
	f := newClusterFixture(t, "order: none", "consistency: strict")
	c := f.dial()
	for range 3 {
		c.want("GET "+key, "nil")
	}
	f.beginMigration(key, 1)
	newClientGroup(f, f.direct).run("SET " + key + " new")
	c.want("GET "+key, "new")
}
