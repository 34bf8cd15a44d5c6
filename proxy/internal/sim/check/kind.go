package check

import "github.com/nearside/nearside/internal/config"

// kind says how a request's reply is checked.
type kind uint8

const (
	other kind = iota // any reply but an error will do

	// The reads, which isRead expects to lie together.
	get
	mget
	exists // of one key
	llen
	ttl
	pttl
	hget
	hgetall

	plainWrite // any write but these two
	retime     // a write that only gives its key a TTL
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
	info
	subscribe   // to one channel
	unsubscribe // from one channel
	setName

	pubSubMessage // which answers no request
)

var kindByName = map[string]kind{
	"GET": get, "MGET": mget, "EXISTS": exists, "LLEN": llen, "TTL": ttl, "PTTL": pttl,
	"HGET": hget, "HGETALL": hgetall,

	"SET": plainWrite, "SETEX": plainWrite, "MSET": plainWrite, "INCR": plainWrite, "INCRBY": plainWrite,
	"DEL": plainWrite, "GETEX": retime,
	"EXPIRE": retime, "PEXPIRE": retime, "EXPIREAT": retime, "PEXPIREAT": retime,
	"RPUSH": plainWrite, "LPOP": plainWrite, "BLPOP": blpop,
	"HSET": plainWrite, "HEXPIRE": plainWrite, "HPEXPIRE": plainWrite,
	"FLUSHALL": plainWrite, "FLUSHDB": plainWrite, "SWAPDB": plainWrite, "EVAL": plainWrite, "PUBLISH": plainWrite,

	"MULTI": multi, "EXEC": exec, "DISCARD": discard, "WATCH": watch, "UNWATCH": unwatch,
	"AUTH": auth, "HELLO": hello, "SELECT": selectDB, "ECHO": echo, "PING": ping, "INFO": info,
	"SUBSCRIBE": subscribe, "UNSUBSCRIBE": unsubscribe,
}

func kindOf(args [][]byte) kind {
	switch {
	case string(args[0]) == "ACL" && string(args[1]) == "SETUSER":
		return plainWrite
	case string(args[0]) == "CLIENT" && string(args[1]) == "SETNAME":
		return setName
	}
	return kindByName[string(args[0])]
}

func (k kind) isRead() bool  { return k >= get && k <= hgetall }
func (k kind) isWrite() bool { return k == plainWrite || k == retime || k == blpop }
func (k kind) isLogin() bool { return k == auth || k == hello }

// endsMulti reports whether a request ends a transaction, and so is not queued in it.
func (k kind) endsMulti() bool { return k == exec || k == discard }

// mayBeLocal reports whether a proxy may answer such a request itself, or has no reason to wait for anything
// once Redis has. Its reply then shows nothing of Redis's history.
func (k kind) mayBeLocal(settings config.Local) bool {
	switch k {
	case auth, hello, selectDB, setName, echo:
		return true
	case multi, discard, unwatch, unsubscribe:
		return true
	case ping:
		return settings&config.LocalPing != 0
	case info:
		return settings&config.LocalInfo != 0
	}
	return false
}

// String names the delivery that answers such a request, for the text of a failure.
func (k kind) String() string {
	switch {
	case k.isRead():
		return "a read's reply"
	case k.isWrite():
		return "a write's reply"
	case k == pubSubMessage:
		return "a message"
	case k == watch:
		return "WATCH's reply"
	case k == exec:
		return "EXEC's reply"
	}
	return "a reply"
}
