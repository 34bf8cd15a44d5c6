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

func newClusterScript(t *testing.T, cache ...string) *script {
	setting := scriptSetting(cache)
	setting.Cluster = true
	return newScriptIn(t, setting)
}

// keyOn returns a key with that name in it, whose slot starts on a node.
func keyOn(node int, name string) string {
	return hashslot.Tag(func(slot int) bool { return model.Home(slot, len(shardAddresses)) == node }) + name
}

// holdInvalidations holds the replies on all of a server's connections that track keys by now.
func (s *script) holdInvalidations(srv *server) (held []*world.Pipe) {
	s.sleep(time.Millisecond)
	for _, c := range s.world.Conns() {
		if srv.Tracks(c.Peer()) {
			c.In().Hold()
			held = append(held, c.In())
		}
	}
	return held
}

// wantOnceReleased sends a read while pipes are held, and takes its reply when they no longer are.
func (c *conn) wantOnceReleased(held []*world.Pipe, read, want string) {
	c.s.t.Helper()
	c.send(read)
	c.s.sleep(10 * time.Millisecond)
	for _, pipe := range held {
		pipe.Release()
	}
	c.expect(want)
}

func TestAReadAfterWATCHOnAnotherConnectionIsNoOlder(t *testing.T) {
	s := newScript(t)
	reader := s.dial("SET k 1")
	watcher := s.dial()
	reader.warm("GET k", "1")
	held := s.holdInvalidations(s.primary)
	s.do("INCR k")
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
			s := newClusterScript(t)
			reader := s.dial("SET " + data + " old")
			locker := s.dial()
			reader.warm("GET "+data, "old")
			held := s.holdInvalidations(s.shards[1])
			s.doOn(s.shards[1], "SET "+data+" new")
			locker.want(request, reply)
			reader.wantOnceReleased(held, "GET "+data, "new")
		})
	}
}

func TestAFlagInAnotherDatabaseOrOfAnotherUserOrdersItsData(t *testing.T) {
	for _, greeting := range []string{"SELECT 1", "AUTH alice pw"} {
		t.Run(greeting, func(t *testing.T) {
			s := newScript(t)
			reader := s.dial("SET k old")
			reader.warm("GET k", "old")
			held := s.holdInvalidations(s.primary)
			s.do("SET k new")
			newCast(s, s.direct).play(greeting + " | SET flag up")
			s.dial(greeting).want("GET flag", "up")
			reader.wantOnceReleased(held, "GET k", "new")
		})
	}
}

func TestAnAbsentKeyIsNotServedOnceItsSlotMoves(t *testing.T) {
	jobs := keyOn(0, "jobs")
	data := keyOn(0, "data")
	s := newClusterScript(t)
	c := s.dial("RPUSH " + jobs + " first")
	for range 3 {
		c.want("GET "+data, "nil")
	}
	s.beginMigration(data, 1).open()
	// The data is written on the new node, and the job on the old one, where its queue still is.
	newCast(s, s.direct).play("SET " + data + " new | RPUSH " + jobs + " second")
	c.want("LPOP "+jobs, "first")
	c.want("GET "+data, "new")
}

func TestAStrictReadSeesAKeyThatAppearsInAMovingSlotUnderOrderNone(t *testing.T) {
	key := keyOn(0, "k")
	s := newClusterScript(t, "order: none", "consistency: strict")
	c := s.dial()
	for range 3 {
		c.want("GET "+key, "nil")
	}
	s.beginMigration(key, 1).open()
	newCast(s, s.direct).play("SET " + key + " new")
	c.want("GET "+key, "new")
}
