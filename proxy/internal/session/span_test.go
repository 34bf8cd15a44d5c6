package session

import (
	"slices"
	"testing"

	"github.com/nearside/nearside/internal/redistest"
)

// placesOf returns how many commands each place in the queue holds, once a pipeline has been parsed.
func (r *rig) placesOf(client *redistest.Conn, s *Session, pipeline ...string) (places []int) {
	r.driver.Do(func() {
		s.Receive(redistest.Requests(pipeline...))
		for req := s.queue.Head(); req != nil; req = req.Next() {
			places = append(places, req.Count())
		}
	})
	for range pipeline {
		client.Next()
	}
	return places
}

func TestARunOfPlainWritesTakesOnePlace(t *testing.T) {
	r := start(t, at(redistest.Start(t)), "")
	for name, c := range map[string]struct {
		pipeline []string
		want     []int
	}{
		"of any kind":            {[]string{"SET k v EX 9", "INCR n", "HSET h f v", "DEL a b"}, []int{4}},
		"around a read":          {[]string{"SET a 1", "SET b 2", "GET a", "SET c 3", "SET d 4"}, []int{2, 1, 2}},
		"around a large reply":   {[]string{"SET a 1", "SET b 2", "SET a 2 GET", "LPOP l"}, []int{2, 1, 1}},
		"around a slow command":  {[]string{"SET a 1", "SUNIONSTORE u s", "SET b 2"}, []int{1, 1, 1}},
		"around a silent change": {[]string{"SET a 1", "BITFIELD f OVERFLOW FAIL", "SET b 2"}, []int{1, 1, 1}},
		"up to a bound":          {slices.Repeat([]string{"INCR n"}, 300), []int{128, 128, 44}},
		"ahead of a transaction": {[]string{"INCR n", "INCR n", "MULTI", "INCR n", "INCR n", "EXEC"}, []int{2, 1}},
	} {
		client, s := r.dial()
		client.Run("INCR n")
		if got := r.placesOf(client, s, c.pipeline...); !slices.Equal(got, c.want) {
			t.Errorf("%s: the places hold %v, want %v", name, got, c.want)
		}
	}
}
