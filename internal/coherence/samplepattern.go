package coherence

import (
	"bytes"

	"github.com/nearside/nearside/localcache"
)

// samplePattern groups the reads that an ACL is likely to treat alike: those of one command, on keys
// whose names differ only in their ids. It has hashes of the command with parts of the name. The
// examples are for tenant7:post:42:title.
//
// Package keypattern also takes the ids out of key names, but for people to read, and its patterns would
// not do here. It splits fields only at colons, and looks no further than the first id in a field or the
// first 200 bytes. So to it, app/7/public and app/7/secret are one pattern, and a grant that is revoked
// for one of them would go unsampled (promise 7). It also builds a string, where this is computed for each
// fill and allocates nothing.
type samplePattern struct {
	namespace uint64 // tenant7: the first segment as it stands, since grants often differ by tenant
	parent    uint64 // *:post:*
	whole     uint64 // *:post:*:title
}

// patternOf returns the pattern of a command's read of a key.
func patternOf(commandID uint8, name []byte) samplePattern {
	const anyID = 1 // stands for the hash of every id
	pattern := samplePattern{whole: uint64(commandID)}
	for segment := range bytes.FieldsFuncSeq(name, isSeparator) {
		hash := localcache.NewKey(segment).Hash
		if pattern.namespace == 0 {
			pattern.namespace = hash + uint64(commandID)
		}
		if isID(segment) {
			hash = anyID
		}
		pattern.parent = pattern.whole
		pattern.whole = pattern.whole*31 + hash
	}
	return pattern
}

func isSeparator(r rune) bool { return r == ':' || r == '/' || r == '.' || r == '|' }

// isID takes a segment for an id if it is long, or has a digit.
func isID(segment []byte) bool {
	const longestWord = 16
	return len(segment) > longestWord || bytes.ContainsAny(segment, "0123456789")
}
