package policy

// HistoryBits is how many of a History's low bits are used.
const HistoryBits = 24

// History remembers, for allkeys-adaptive, the last two keys that were removed
// from one bucket of a hash table. The zero value is empty. About two buckets for
// each entry are enough.
//
// It knows a key by the top nine bits of its hash, so choose the bucket by the
// low bits. One new key in 256 is mistaken for an old one, which costs a little
// room and nothing else.
type History uint32

// A trace is a key's fingerprint, and then the uses that it will come back with.
const (
	traceBits = HistoryBits / 2
	traceMask = 1<<traceBits - 1
)

func fingerprint(hash uint32) History { return max(History(hash>>(32-traceBits+usesBits)), 1) }

// Remember adds a key that is being removed, in place of the older of the two.
func (h History) Remember(hash uint32, s Stamp) History {
	var uses History
	if s&returned != 0 {
		uses = History(s.used() & usesMask / oneUse)
	}
	return h&traceMask<<traceBits | fingerprint(hash)<<usesBits | uses
}

// Recall takes the stamp of a new entry. If the key is remembered, it returns
// the stamp of one that has come back, and the history without it.
func (h History) Recall(hash uint32, s Stamp) (History, Stamp) {
	trace := h & traceMask
	other := h >> traceBits
	if trace>>usesBits != fingerprint(hash) {
		trace, other = other, trace
	}
	if trace>>usesBits != fingerprint(hash) {
		return h, s
	}
	return other, s | returned | Stamp(trace)*oneUse&usesMask
}
