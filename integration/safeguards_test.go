package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// Each test here forces the race that one safeguard is for, by holding a shared connection's
// bytes in a relay. Heartbeats are too rare to get in the way unless it says so.
// Those that wait to see that nothing arrives are in proxy/internal/sim.

const invalidation = "invalidate\r\n"

func TestAFillIsDroppedIfItsKeyChangesBetweenItsReplies(t *testing.T) {
	server, network, p := setUpRelayed(t)
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	c := p.dial("SET k lasting")
	shared := sharedConnOf(t, network)
	shared.Hold()
	c.Send("GET k")
	shared.Requests.Pass(awaitHeld(t, shared.Requests, "PTTL\r\n$1\r\nk\r\n"))
	awaitHeld(t, shared.Replies, ":-1\r\n")
	server.Do("SET", "k", "brief", "PX", "400")
	deadline := time.Now().Add(400*time.Millisecond + lastMillisecond)
	shared.Release()
	c.Next()
	time.Sleep(time.Until(deadline))
	c.Want("GET k", "nil")
}

func TestAPipelinedReadIsDecidedAtItsPlaceInWireOrder(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("MSET data old other x")
	p.warm(c, "GET data", "old")
	p.warm(c, "GET other", "x")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	server.Do("SET", "data", "new") // by the lock's last holder
	awaitHeld(t, shared.Replies, invalidation)
	c.Send("SET lock me NX", "GET data", "GET other")
	awaitHeld(t, shared.Replies, "+OK\r\n")
	shared.Release()
	c.Expect("OK", "new", "x")
}

func TestReadsBehindOneThatIsFetchedAfterAllAreRedone(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("SET a 1", "SET b 1")
	p.warm(c, "GET a", "1")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	server.Do("SET", "a", "2")
	awaitHeld(t, shared.Replies, invalidation)
	c.Send("SET lock me", "GET a", "GET b") // a waits, and b is sent
	awaitHeld(t, shared.Replies, "$1\r\n1\r\n")
	server.Do("MSET", "a", "3", "b", "3")
	shared.Release()
	c.Expect("OK", "3", "3")
}

func TestWaitingReadsGoAheadOfALaterWrite(t *testing.T) {
	_, network, p := setUpRelayed(t)
	c := p.dial("SET k 1")
	p.warm(c, "GET k", "1")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	c.Send("SET k 2", "GET k", "INCR k", "GET k")
	awaitHeld(t, shared.Replies, ":3\r\n")
	shared.Release()
	c.Expect("OK", "2", "3", "3")
}

func TestAnErrorDoesNotRenewTheLease(t *testing.T) {
	server, p := setUp(t, "max-staleness: 200ms")
	c := p.dial("SET k v")
	p.warm(c, "GET k", "v")
	server.Do("CONFIG", "SET", "lua-time-limit", "10")
	redistest.Dial(t, server.Addr).SendBytes([]byte("EVAL 'while true do end' 0\r\n"))
	eventually(t, "BUSY passes through", func() bool { return c.Do("GET", "k").IsError() })
	c.Want("GET k", "-BUSY…")
}

func TestWritesThatSendNoInvalidationAreSeen(t *testing.T) {
	server, p := setUp(t)
	server.Do("ACL", "SETUSER", "other", "on", ">pw", "~*", "+@all")
	reader, direct := p.dial(), redistest.Dial(t, server.Addr)
	for i, writer := range []*conn{p.dial(), p.dial("AUTH other pw"), p.dial("WATCH w")} {
		bits, hash := numbered("bits", i), numbered("hash", i)
		p.warm(reader, "EXISTS "+bits, "0")
		p.warm(reader, "EXISTS "+hash, "0")
		writer.Want("BITFIELD "+bits+" OVERFLOW FAIL INCRBY u2 0 9", "[nil]")
		writer.Want("HINCRBYFLOAT "+hash+" f inf", "-ERR…")
		reader.Want("EXISTS "+bits, "1")
		reader.Want("EXISTS "+hash, direct.Do("EXISTS", hash).String())

		writer.Run("SET k v")
		p.warm(reader, "GET k", "v")
		writer.Run("SWAPDB 0 " + numbered("", i+1))
		reader.Want("GET k", "nil")
	}
}

func TestAnOutsideSwapOrFlushIsNoticed(t *testing.T) {
	server, p := setUp(t, "self-check: 0")
	c := p.dial()
	for _, change := range []string{"SWAPDB 0 1", "FLUSHDB", "FLUSHALL ASYNC"} {
		c.Run("SET k v")
		p.warm(c, "GET k", "v")
		redistest.Dial(t, server.Addr).Run(change)
		becomes(t, c, "GET k", "nil")
	}
}

func TestMGETNeverShowsHalfAnMSET(t *testing.T) {
	server, network, p := setUpRelayed(t)
	c := p.dial("MSET a 1 b 1")
	p.warm(c, "GET a", "1")
	shared := sharedConnOf(t, network)
	shared.Replies.Hold()
	server.Do("MSET", "a", "2", "b", "2")
	c.Send("MGET a b") // a is still cached
	awaitHeld(t, shared.Replies, "$1\r\n2\r\n")
	shared.Release()
	c.Expect("[2 2]")
	p.warm(c, "MGET a b", "[2 2]")
}

// The many keys between a and b leave time for an MSET and its refill to come between
// their look-ups.
func TestAnMGETThatIsPutTogetherLocallyIsOneSnapshot(t *testing.T) {
	_, p := setUp(t, "self-check: 0")
	reader, writer := p.dial("MSET a 0 b 0"), p.dial()
	args := slices.Concat([]string{"MGET", "a"}, slices.Repeat([]string{"between"}, 4000), []string{"b"})
	p.warm(reader, "MGET a between b", "[0 nil 0]")
	p.hit(reader, "GET between", "nil")
	for i := range 150 {
		value := numbered("", i+1)
		reader.Send(slices.Repeat([]string{strings.Join(args, " ")}, 2)...)
		writer.Send("MSET a "+value+" b "+value, "MGET a b")
		writer.Expect("OK", "["+value+" "+value+"]")
		for range 2 {
			values := reader.Next().Elements()
			equal(t, "b", values[len(values)-1].Text(), values[0].Text())
		}
		p.hit(writer, "MGET a b", "["+value+" "+value+"]")
	}
}

func TestAReplyForSeveralKeysGoesWithAnyOfThem(t *testing.T) {
	_, p := setUp(t)
	c := p.dial("SADD a 1", "SADD b 2")
	p.warm(c, "SUNION a b", "[1 2]")
	c.Run("SADD b 3", "SUNION b a", "SCARD b")
	p.miss(c, "SUNION a b", "[1 2 3]")
}
