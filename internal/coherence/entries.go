package coherence

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// Redis invalidates by key name, so the cache has one entry for each name, with that key's replies
// beneath it. A read's variant tells which of them is its own. The kinds of read are laid out so:
//
//	one key    its reply, under its key
//	EachKey    one GET reply under each key, from which MGET's reply is put together
//	ManyKeys   a tag and the reply under the first key, and the tag alone under each other key
//	TTL, PTTL  no reply: it is computed from the entry's expiry
//
// The tag is different for each fill. So a ManyKeys reply is lost as soon as any of its keys is
// invalidated, and a later fill of only some of its keys cannot bring it back.

const (
	// tagSize is the length of a ManyKeys tag, in bytes.
	tagSize = 8
	// maxAssembled bounds an MGET reply that is put together from entries, in bytes.
	maxAssembled = 16 << 20
)

// What TTL, PTTL and HPTTL reply in place of a time.
const (
	ttlNone   = -1 // the key or field exists, and does not expire
	ttlAbsent = -2 // it does not exist
)

// entries is a partition's cached replies. It finds a read's reply, and leaves it to the hit
// test whether that may be served.
type entries struct {
	part    *localcache.Part
	lastTag uint64

	// Neither of these is ever unset.
	anyStaleIfError bool // a key with stale-if-error has been stored
	anyFieldTTL     bool // a reply with a hash field that expires has been stored
}

// life returns the life of a key's entry, whichever replies it has. It is no access.
func (e *entries) life(key localcache.Key, now time.Duration) (life localcache.Life, cached bool) {
	return e.part.Has(key, nil, now)
}

// hasReply reports whether one of a read's keys has the read's reply under it. It is no access.
func (e *entries) hasReply(read *Read, key localcache.Key, now time.Duration) bool {
	_, cached := e.part.Has(key, read.variant, now)
	return cached
}

// has reports whether all of a read's entries are there. It is no access.
func (e *entries) has(read *Read, now time.Duration) bool {
	if read.isTTL() {
		life, cached := e.life(read.Keys[0], now)
		return cached && canAnswerTTL(life)
	}
	for _, key := range read.Keys {
		if !e.hasReply(read, key, now) {
			return false
		}
	}
	return true
}

// get appends a read's cached reply, and reports whether there is one. No invalidation is applied
// meanwhile, so a reply from several entries is one snapshot.
func (e *entries) get(dst []byte, read *Read, now time.Duration) ([]byte, localcache.Life, bool) {
	switch read.kind {
	case command.EachKey:
		return e.getEachKey(dst, read, now)
	case command.ManyKeys:
		return e.getManyKeys(dst, read, now)
	case command.Seconds, command.Millis:
		_, life, cached := e.access(nil, read, read.Keys[0], nil, now)
		return resp.AppendInt(dst, TimeToLive(life, read.kind, now)), life, cached && canAnswerTTL(life)
	default:
		return e.access(dst, read, read.Keys[0], read.variant, now)
	}
}

// access appends one of a key's replies, for a read.
func (e *entries) access(
	dst []byte, read *Read, key localcache.Key, variant []byte, now time.Duration,
) ([]byte, localcache.Life, bool) {
	if read.Reader != nil {
		return read.Reader.Get(e.part, dst, key, variant, now)
	}
	return e.part.Get(dst, key, variant, now)
}

// getEachKey puts MGET's reply together. The life is that of the last key.
func (e *entries) getEachKey(dst []byte, read *Read, now time.Duration) (out []byte, life localcache.Life, ok bool) {
	out = resp.AppendHeader(dst, resp.Array, len(read.Keys))
	for _, key := range read.Keys {
		out, life, ok = e.access(out, read, key, read.variant, now)
		if !ok || len(out)-len(dst) > maxAssembled {
			return out, life, false
		}
	}
	return out, life, true
}

// getManyKeys finds a reply under its first key, and checks that the other keys have its tag.
func (e *entries) getManyKeys(dst []byte, read *Read, now time.Duration) (out []byte, life localcache.Life, ok bool) {
	start := len(dst)
	out, life, ok = e.access(dst, read, read.Keys[0], read.variant, now)
	if !ok {
		return out, life, false
	}
	end := len(out)
	for _, key := range read.Keys[1:] {
		// The room after the reply serves as scratch, so that nothing is allocated.
		out, _, ok = e.access(out[:end], read, key, read.variant, now)
		if !ok || !bytes.Equal(out[end:end+tagSize], out[start:start+tagSize]) {
			return out, life, false
		}
	}
	return append(out[:start], out[start+tagSize:end]...), life, true
}

// tagged returns a copy of a ManyKeys reply, with a new tag ahead of it.
func (e *entries) tagged(reply resp.Reply) []byte {
	e.lastTag++
	return append(binary.LittleEndian.AppendUint64(nil, e.lastTag), reply...)
}

// getStale is get for stale-if-error. It finds the entries that were live at the last contact with
// Redis, so that max-age does not cut stale-if-error short. The keys' TTLs still run (promise 2).
func (e *entries) getStale(dst []byte, read *Read, lastContact, now time.Duration) ([]byte, localcache.Life, bool) {
	asOf := lastContact
	if read.isHash() && e.anyFieldTTL {
		asOf = now // the entry's deadline may be a field's TTL, which is not recorded apart
	}
	var life localcache.Life
	for _, key := range read.Keys {
		var cached bool
		life, cached = e.life(key, asOf)
		expired := life.Expiry != 0 && now >= life.Expiry
		if !cached || expired {
			return dst, life, false
		}
	}
	if read.isTTL() {
		return resp.AppendInt(dst, TimeToLive(life, read.kind, now)), life, canAnswerTTL(life)
	}
	return e.get(dst, read, asOf)
}

// keepForStale stops the cache from sweeping out the entries that getStale would find, if the
// connection were lost after this contact.
func (e *entries) keepForStale(lastContact time.Duration) {
	if e.anyStaleIfError {
		e.part.Keep(lastContact)
	}
}

// canAnswerTTL reports whether an entry knows its key's expiry well enough to answer TTL or PTTL.
func canAnswerTTL(life localcache.Life) bool { return life.Expiry == 0 || life.Exact }

// TimeToLive returns the reply to TTL if unit is command.Seconds, and else that to PTTL. It rounds
// as Redis does.
func TimeToLive(life localcache.Life, unit command.Cache, now time.Duration) int64 {
	millis := (life.Expiry - now).Milliseconds()
	switch {
	case life.Absent:
		return ttlAbsent
	case life.Expiry == 0:
		return ttlNone
	case unit == command.Seconds:
		return (millis + 500) / 1000
	}
	return millis
}
