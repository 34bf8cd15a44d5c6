//go:build linux

package main

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// A recording holds what WordPress's object cache read from a warm Redis.
type recording struct {
	Keys     map[string]int // the size of each key that exists, in bytes
	Requests [][][][]string // each web request's round trips, each of which is a list of GETs and MGETs
}

// installWordPress replays the recording that -wordpress names. A page is one of its web requests.
// No PHP runs, so a page's time is all spent waiting for Redis.
func installWordPress(s *scope, redis string) installation {
	r := s.readRecording(*recorded)
	c := s.logIn(redis)
	for key := range r.Keys {
		c.Do("SET", key, r.value(key))
	}

	start := func(s *scope, redis string) host {
		return func(page int) (string, time.Duration) {
			begun := time.Now()
			replies := r.replay(s, redis, page)
			took := time.Since(begun)
			for i, command := range slices.Concat(r.Requests[page]...) {
				r.verify(s, command, replies[i])
			}
			return "", took // no page is made of the replies
		}
	}
	return installation{pages: len(r.Requests), start: start}
}

func (s *scope) readRecording(path string) *recording {
	file, err := os.Open(path)
	s.check(err)
	defer func() { _ = file.Close() }()

	r := new(recording)
	text, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(text).Decode(r)
	}
	if err != nil {
		s.Fatalf("%s is not gzipped JSON: %v", path, err)
	}
	if len(r.Requests) < seenPages {
		s.Fatalf("%s has fewer than %d requests", path, seenPages)
	}
	return r
}

// value returns a text of a key's recorded size, or none if the key does not exist. It is made from the end of
// the name, where the id is, so that another key's value does not pass for it.
func (r *recording) value(key string) string {
	size := r.Keys[key]
	text := strings.Repeat(key, size/len(key)+1)
	return text[len(text)-size:]
}

// replay sends one web request's commands as the drop-in does: on a new connection, after PING and INFO.
// It returns the replies to the recorded commands.
func (r *recording) replay(s *scope, redis string, page int) (replies []redistest.Reply) {
	c := s.logIn(redis)
	defer c.Close()
	c.Want("PING", "PONG")
	if c.Do("INFO").Info("redis_version") == "" {
		s.Fatalf("INFO gave no version")
	}
	for _, trip := range r.Requests[page] {
		var pipeline []byte
		for _, command := range trip {
			pipeline = resp.AppendCommand(pipeline, command...)
		}
		c.SendBytes(pipeline)
		for range trip {
			replies = append(replies, c.Next())
		}
	}
	return replies
}

// verify fails the benchmark unless a reply has the values of a command's keys.
func (r *recording) verify(s *scope, command []string, reply redistest.Reply) {
	keys := command[1:]
	values := []redistest.Reply{reply}
	if command[0] == "MGET" {
		values = reply.Elements()
	}
	if len(values) != len(keys) {
		s.Fatalf("%q gave %.200s", command, reply)
	}
	for i, key := range keys {
		want := "nil"
		if _, exists := r.Keys[key]; exists {
			want = r.value(key)
		}
		if values[i].String() != want {
			s.Fatalf("%q gave %.200s", command, reply)
		}
	}
}
