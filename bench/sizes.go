//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/redistest"
)

// sizes are those of cached pages and objects, in bytes.
var sizes = []int{10_000, 100_000}

const (
	// sizedBytes is the size of all the values of one length together, which no processor's cache holds.
	sizedBytes = 40_000_000
	// uncachedRule has the proxy forward the reads of the keys that start with "put:".
	uncachedRule = "rules: [{match: 'put:*', mode: bypass}]"
)

// sizedLoad is a load on keys whose values have that size. Larger values get fewer requests, so
// that every run takes about as long.
func sizedLoad(command string, size int) load {
	return load{
		command:  command,
		depth:    1,
		clients:  50,
		keys:     sizedBytes / size,
		requests: max(*requests*5_000/(size+5_000), 1),
	}
}

// storeSized stores a value of that size under each of a sized load's keys.
func (s *scope) storeSized(addr, prefix string, size int) {
	value := strings.Repeat("v", size)
	c := redistest.Dial(s, addr)
	defer c.Close()
	for i := range sizedBytes / size {
		if reply := c.Do("SET", fmt.Sprintf("%s:%012d", prefix, i), value); reply.IsError() {
			s.Fatalf("%v", reply)
		}
	}
}

func compareLargeForwards(s *scope) {
	backend := redistest.Start(s)
	all := append(s.proxies(backend.Addr, uncachedRule), s.twemproxy(backend.Addr))
	for _, size := range sizes {
		s.storeSized(backend.Addr, "put", size)
		for _, command := range []string{"SET put:__rand_int__ " + strings.Repeat("v", size), "GET put:__rand_int__"} {
			measure := fmt.Sprintf("CPU of a forwarded %s of %d KB ÷ twemproxy's", command[:3], size/1000)
			if !isWanted(measure) {
				continue
			}
			r := s.compare(sizedLoad(command, size), all...)
			peerRow(measure, func(i int) string { return ratio(r[i].over(r[len(r)-1])) }, "", listedCPU(all, r))
		}
	}
}

func compareLargeHits(s *scope) {
	for _, size := range sizes {
		measure := fmt.Sprintf("CPU of a hit of %d KB ÷ the replica's GET", size/1000)
		if isWanted(measure) {
			s.within(func(s *scope) { compareHitsOfSize(s, measure, size) })
		}
	}
}

func compareHitsOfSize(s *scope, measure string, size int) {
	backend := redistest.Start(s)
	replicas := s.replicas(backend)
	s.storeSized(backend.Addr, "key", size)
	l := sizedLoad("GET key:__rand_int__", size)
	for _, replica := range replicas {
		c := redistest.Dial(s, replica.addr)
		redistest.Eventually(s, replica.name+" has the values", func() bool {
			return len(c.Do("GET", key(l.keys-1)).Text()) == size
		})
	}
	proxies := s.proxies(backend.Addr, lasting)
	for _, proxy := range proxies {
		c := redistest.Dial(s, proxy.addr)
		for i := range l.keys {
			c.Do("GET", key(i))
		}
	}
	r := s.compareHitting(l, proxies, replicas...)
	replica := cheaper(r[len(proxies):])
	peerRow(measure, func(i int) string { return ratio(r[i].over(replica)) }, "",
		listedCPU(slices.Concat(proxies, replicas), r))
}
