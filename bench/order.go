//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

const (
	orderRoundTrip  = time.Millisecond
	orderWarmUp     = 300 * time.Millisecond
	orderSpell      = 3 * time.Second
	readsPerSecond  = 2000
	othersPerSecond = 1000
	keysPerNode     = 100

	releaseScript = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"
)

// measureOrder reports how many reads of warm keys stay immediate beside other traffic.
func measureOrder(s *scope) {
	if !isChosen("order") {
		return
	}
	cluster, clusterAddr := s.distantCluster()
	everywhere := slices.Concat(keysOn(cluster, 0), keysOn(cluster, 1), keysOn(cluster, 2))
	elsewhere := everywhere[keysPerNode:]
	first := cluster.Tag(0)
	singleAddr := s.away(redistest.Start(s).Addr, orderRoundTrip)

	table("Reads of warm keys that wait for no trip, with Redis 1 ms away", "beside", "`order: all`", "`order: node`")
	row := func(name, upstream string, keys []string, other stream) {
		all := s.immediateShare(upstream, "all", keys, other)
		node := s.immediateShare(upstream, "node", keys, other)
		fmt.Printf("| %s | %.1f%% | %.1f%% |\n", name, 100*all, 100*node)
	}
	row("a Cluster: 20 locks a second", clusterAddr, everywhere, locks(20))
	row("100 locks a second", clusterAddr, everywhere, locks(100))
	row("1,000 locks a second", clusterAddr, everywhere, locks(1000))
	row("1,000 plain writes a second on another node", clusterAddr, elsewhere, plainWrites(first))
	row("1,000 misses a second on another node", clusterAddr, elsewhere, misses(first))
	row("one server: 1,000 misses a second in another database", singleAddr, everywhere, misses("", "SELECT 1"))
}

// distantCluster returns a Cluster, and an address from which all its nodes are a round trip away.
func (s *scope) distantCluster() (cluster *redistest.Cluster, addr string) {
	cluster = redistest.StartClusterBehind(s, func(node string) string {
		addr = s.away(node, orderRoundTrip)
		return addr
	})
	return cluster, addr
}

func keysOn(cluster *redistest.Cluster, primary int) []string {
	keys := make([]string, keysPerNode)
	for i := range keys {
		keys[i] = cluster.Tag(primary) + key(i)
	}
	return keys
}

// locks are taken on any node, uncontended, and released at once.
func locks(perSecond float64) stream {
	return stream{perSecond: perSecond, work: func(c *redistest.Conn) {
		token := strconv.Itoa(rand.Int())
		name := "lock:" + token
		c.Want("SET "+name+" "+token+" NX PX 30000", "OK")
		c.Do("EVAL", releaseScript, "1", name, token)
	}}
}

// plainWrites go to keys that nobody reads.
func plainWrites(tag string) stream {
	return stream{perSecond: othersPerSecond, work: func(c *redistest.Conn) {
		c.Want(fmt.Sprint("SET ", tag, "written:", rand.IntN(keysPerNode), " ", value), "OK")
	}}
}

func misses(tag string, setUp ...string) stream {
	return stream{perSecond: othersPerSecond, setUp: setUp, work: func(c *redistest.Conn) {
		c.Want(fmt.Sprint("GET ", tag, "new:", rand.Int()), "nil")
	}}
}

// immediateShare reads keys through a new proxy beside another stream, all of which needs
// Redis. So every round trip that the proxy saves is a read that waited for nothing.
func (s *scope) immediateShare(upstream, order string, keys []string, other stream) (share float64) {
	reads := stream{perSecond: readsPerSecond, work: func(c *redistest.Conn) {
		c.Want("GET "+keys[rand.IntN(len(keys))], value)
	}}
	s.within(func(s *scope) {
		proxy := s.nearside(upstream, "order: "+order)
		s.each(proxy.addr, len(keys), func(i int) []string { return []string{"SET", keys[i], value} })
		s.each(proxy.addr, len(keys), func(i int) []string { return []string{"GET", keys[i]} })
		readers := s.poolFor(reads, proxy.addr)
		others := s.poolFor(other, proxy.addr)
		play := func(length time.Duration) (read int, savedSoFar float64) {
			var beside sync.WaitGroup
			beside.Go(func() { others.run(other, length, 1) })
			read = readers.run(reads, length, 2)
			beside.Wait()
			readers.settle()
			others.settle()
			return read, s.counter(proxy, "saved_round_trips")
		}
		_, before := play(orderWarmUp)
		read, after := play(orderSpell)
		share = (after - before) / float64(read)
	})
	return share
}
