package check

import (
	"slices"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// kind says how a request's reply is judged.
type kind uint8

const (
	other kind = iota // any reply but an error will do
	get
	mget
	exists // of one key
	llen
	ttl
	pttl
	hget
	hgetall
	change // a write
	blpop
	multi
	exec
	discard
	watch
	unwatch
	auth
	hello
	selectDB
	echo
	ping
	subscribe // to one channel, and likewise
	unsubscribe
	setName
	heard // a message, which answers no request
)

var kinds = map[string]kind{
	"GET": get, "MGET": mget, "EXISTS": exists, "LLEN": llen, "TTL": ttl, "PTTL": pttl, "HGET": hget, "HGETALL": hgetall,
	"SET": change, "SETEX": change, "MSET": change, "INCR": change, "INCRBY": change, "DEL": change,
	"EXPIRE": change, "PEXPIRE": change, "RPUSH": change, "LPOP": change, "BLPOP": blpop, "PUBLISH": change,
	"FLUSHALL": change, "FLUSHDB": change, "SWAPDB": change, "EVAL": change, "HSET": change, "HEXPIRE": change, "HPEXPIRE": change,
	"MULTI": multi, "EXEC": exec, "DISCARD": discard, "WATCH": watch, "UNWATCH": unwatch,
	"AUTH": auth, "HELLO": hello, "SELECT": selectDB, "ECHO": echo, "PING": ping,
	"SUBSCRIBE": subscribe, "UNSUBSCRIBE": unsubscribe,
}

func kindOf(args [][]byte) kind {
	if string(args[0]) == "ACL" && string(args[1]) == "SETUSER" {
		return change
	}
	if string(args[0]) == "CLIENT" && string(args[1]) == "SETNAME" {
		return setName
	}
	return kinds[string(args[0])]
}

func (k kind) reads() bool  { return k >= get && k <= hgetall }
func (k kind) writes() bool { return k == change || k == blpop }

// mayBeLocal reports whether a proxy may answer such a request itself, or has no reason to
// wait for anything once Redis has. Its reply then shows nothing of Redis's history.
func (k kind) mayBeLocal(settings config.Local) bool {
	switch k {
	case auth, hello, selectDB, setName, echo:
		return true
	case multi, discard, unwatch, unsubscribe:
		return true
	case ping:
		return settings&config.LocalPing != 0
	}
	return false
}

func (k kind) String() string {
	switch {
	case k.reads():
		return "a read's reply"
	case k.writes():
		return "a write's reply"
	case k == heard:
		return "a message"
	case k == watch:
		return "WATCH's reply"
	case k == exec:
		return "EXEC's reply"
	}
	return "a reply"
}

// request is one that awaits its reply.
type request struct {
	session *Session
	raw     []byte
	args    [][]byte
	kind    kind
	queued  bool // inside MULTI
	sent    time.Duration

	shown horizon  // by its proxy, when it was sent
	run   sighting // if it neither reads nor writes data

	writes []*write   // one for each part, if it changes something
	body   []*request // of an EXEC
}

// keys returns the request's keys, or for EXEC its transaction's.
func (r *request) keys() [][]byte {
	keys := model.Keys(r.args)
	for _, q := range r.body {
		keys = append(keys, model.Keys(q.args)...)
	}
	return keys
}

// ran reports whether it is a write, and Redis has run all of its parts.
func (r *request) ran() bool {
	return len(r.writes) > 0 && !slices.ContainsFunc(r.writes, func(w *write) bool { return !w.ran })
}

// Describe words requests or replies for a person.
func Describe(p []byte) string {
	const most = 160
	var text strings.Builder
	for line := range strings.SplitSeq(string(p), "\r\n") {
		if line == "" || (line[0] == resp.Bulk && line != "$-1") {
			continue
		}
		if len(line) > 40 && line[0] != resp.Error {
			line = line[:20] + "…"
		}
		if text.WriteString(" " + line); text.Len() > most {
			text.WriteString(" …")
			break
		}
	}
	return strings.TrimPrefix(text.String(), " ")
}
