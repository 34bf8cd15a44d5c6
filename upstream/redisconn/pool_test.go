package redisconn_test

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/redisconn"
)

// poolOf returns a pool with a connection in each database, put back at 1 s, 2 s and so on.
func poolOf(databases ...int) (*redisconn.Pool[*redisconn.Conn], []*redisconn.Conn) {
	host := scripted.NewHost()
	pool := new(redisconn.Pool[*redisconn.Conn])
	var conns []*redisconn.Conn
	for i, db := range databases {
		conn := redisconn.Dial(host, wire.Target{}, redisconn.Options{})
		conn.Login.DB = db
		pool.Put(conn, time.Duration(i+1)*time.Second)
		conns = append(conns, conn)
	}
	return pool, conns
}

func TestAPoolHandsOutEachConnectionOnceAndTheNewestFirst(t *testing.T) {
	pool, conns := poolOf(0, 0, 1)
	inFirstDB := func(conn *redisconn.Conn) bool { return conn.Login.DB == 0 }
	for i, want := range []*redisconn.Conn{conns[1], conns[0], nil} {
		if pool.TakeNewest(inFirstDB) != want {
			t.Fatalf("take %d gave the wrong connection", i+1)
		}
	}
	if pool.TakeOldest() != conns[2] || pool.Len() != 0 {
		t.Error("the connection in the other database was not the one left")
	}
}

func TestAPoolClosesOnlyOldConnectionsBeyondThoseThatItKeeps(t *testing.T) {
	pool, conns := poolOf(0, 0, 0, 0)
	expectClosed := func(count int) {
		t.Helper()
		for i, conn := range conns {
			if conn.Closed() != (i < count) {
				t.Fatalf("connection %d is closed: %t", i, conn.Closed())
			}
		}
	}
	pool.CloseUnused(2*time.Second, 2)
	expectClosed(1)
	pool.CloseUnused(time.Minute, 2)
	expectClosed(2)
	pool.CloseAll()
	expectClosed(4)
}

func TestAPoolOfThousandsIsSearchedOnlyAtItsNewEnd(t *testing.T) {
	pool, _ := poolOf(make([]int, 4000)...)
	looks := 0
	none := func(*redisconn.Conn) bool {
		looks++
		return false
	}
	pool.TakeNewest(none)
	pool.Has(none)
	if looks > 200 {
		t.Errorf("two searches looked at %d connections", looks)
	}
}
