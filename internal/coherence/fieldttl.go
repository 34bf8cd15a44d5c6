package coherence

import (
	"slices"
	"strconv"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// Newer servers can expire the fields of a hash. A field's TTL does not show in PTTL, and an expired
// field is left out of replies before any invalidation is sent. So to keep promise 2, the fill of a
// hash also asks HPTTL, and its entry ends with the field that expires first.
//
//	a read that names its fields  PTTL h, HPTTL h FIELDS 1 a, HGET h a
//	a read of the whole hash      PTTL h, HKEYS h, HGETALL h; and a trip later, HPTTL for those names
//
// The client gets its reply after the first trip. A whole hash is stored only after the second, and
// only if its key was not invalidated in between.

// maxFieldsReply bounds the reply to HKEYS or HPTTL in a fill, and so the second request, in bytes.
const maxFieldsReply = 512 << 10

// fieldTTLs is what a fill learns of its hash's fields. It is zero for any other fill.
type fieldTTLs struct {
	asked    bool          // the fill has HKEYS or HPTTL right ahead of its read
	reply    resp.Reply    // to that request; the caller's memory, like Fill.Reply
	deadline time.Duration // of the field that expires first; zero if none does

	// Of a whole hash's second request:
	sent          time.Duration
	invalidations int // of the key, as pendingFills had counted them by then
}

// appendFieldsRequest appends the request that goes right ahead of the read of a hash.
func appendFieldsRequest(dst []byte, read *Read) []byte {
	key := read.Args[1]
	if read.kind == command.WholeHash {
		return resp.AppendCommand(dst, []byte("HKEYS"), key)
	}
	fields := read.Args[2:]
	dst = appendHPTTL(dst, key, len(fields))
	for _, field := range fields {
		dst = resp.AppendBulk(dst, field)
	}
	return dst
}

// appendHPTTL appends all of a request for that many fields' TTLs, but for their names.
func appendHPTTL(dst, key []byte, fields int) []byte {
	dst = resp.AppendHeader(dst, resp.Array, 4+fields)
	dst = resp.AppendBulk(dst, "HPTTL")
	dst = resp.AppendBulk(dst, key)
	dst = resp.AppendBulk(dst, "FIELDS")
	return resp.AppendBulk(dst, strconv.Itoa(fields))
}

// lowerDeadline takes in the reply to an HPTTL that was sent at that moment. It returns whether
// every field exists.
func (f *fieldTTLs) lowerDeadline(ttls resp.Reply, sent time.Duration) (allExist bool) {
	allExist = true
	for ttl := range ttls.Elements() {
		millis, _ := ttl.Int()
		if millis == ttlAbsent {
			allExist = false
		}
		if millis < 0 {
			continue
		}
		expiry := expiryAt(sent, millis)
		if f.deadline == 0 || expiry < f.deadline {
			f.deadline = expiry
		}
	}
	return allExist
}

// showsExpiredField reports whether the reply to a read of named fields shows one that does not
// exist according to HPTTL. The two disagree in a field's last millisecond.
func showsExpiredField(reply, ttls resp.Reply) bool {
	values := []resp.Reply{reply}
	if reply[0] == resp.Array {
		values = slices.Collect(reply.Elements())
	}
	i := 0
	for ttl := range ttls.Elements() {
		millis, _ := ttl.Int()
		if millis == ttlAbsent && !saysAbsent(values[i]) {
			return true
		}
		i++
	}
	return false
}

// saysAbsent reports whether a value is what a read gives for a field that does not exist: a null
// from HGET and HMGET, or zero from HEXISTS and HSTRLEN.
func saysAbsent(value resp.Reply) bool { return value.IsNull() || string(value) == ":0\r\n" }
