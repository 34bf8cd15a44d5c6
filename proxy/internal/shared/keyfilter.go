package shared

import "github.com/nearside/nearside/localcache"

// keyFilter is a small Bloom filter of keys. It may hold a key that was never added.
type keyFilter [4]uint64

func (f *keyFilter) place(key localcache.Key) (word *uint64, bits uint64) {
	return &f[key.Hash%4], 1<<(key.Hash>>8%64) | 1<<(key.Hash>>16%64)
}

func (f *keyFilter) add(key localcache.Key) {
	word, bits := f.place(key)
	*word |= bits
}

func (f *keyFilter) hasAny(keys []localcache.Key) bool {
	for _, key := range keys {
		if word, bits := f.place(key); *word&bits == bits {
			return true
		}
	}
	return false
}
