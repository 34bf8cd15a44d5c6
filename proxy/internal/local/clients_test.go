package local

import (
	"bytes"
	"net"
	"testing"
	"time"

	"github.com/nearside/nearside/upstream"
)

func TestAClientMatchesOnlyIfItMeetsEveryFilter(t *testing.T) {
	client := &Client{
		ID:        7,
		Addr:      &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 5000},
		LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 6380},
		Age:       time.Minute,
		Login:     new(upstream.Login),
	}
	for filter, want := range map[string]bool{
		"":                             true,
		"ID 7":                         true,
		"id 5 6 7 user default":        true,
		"id 5 6 user default":          false,
		"id 7 8 user ann":              false,
		"addr 127.0.0.1:5000":          true,
		"laddr 127.0.0.1:5000":         false,
		"type NORMAL skipme no":        true,
		"type pubsub":                  false,
		"maxage 60":                    true,
		"maxage 61":                    false,
		"user default somethingnew on": false,
	} {
		if got := clientFilter(bytes.Fields([]byte(filter))).matches(client); got != want {
			t.Errorf("%q matches: %v", filter, got)
		}
	}
}
