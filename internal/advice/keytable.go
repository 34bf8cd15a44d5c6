package advice

import (
	"math/rand/v2"
	"time"
)

// keyTable stores the keys of the key sample, once for all the models.
type keyTable struct {
	shift int      // one key in 2^shift is sampled
	rng   rand.PCG // for the models' random choices among the keys

	ids   map[uint64]keyID    // by hash
	pages []*[keysPerPage]key // the keys by id, in pages so that growing copies none
	due   []time.Duration     // by id: no model's deadline is earlier
	free  []keyID             // ids that are not in use
	bytes int64               // the cost of all the keys
}

func (t *keyTable) key(id keyID) *key { return &t.pages[id/keysPerPage][id%keysPerPage] }

// add takes in a key that no model has yet.
func (t *keyTable) add(r *Read) keyID {
	id := t.newID()
	k := t.key(id)
	k.hash = r.Hash
	k.cost = entryCost(len(r.Key), r.Size)
	t.ids[r.Hash] = id
	t.bytes += k.cost
	return id
}

func (t *keyTable) newID() keyID {
	if last := len(t.free) - 1; last >= 0 {
		id := t.free[last]
		t.free = t.free[:last]
		return id
	}
	id := keyID(len(t.due))
	t.due = append(t.due, never)
	if id%keysPerPage == 0 {
		t.pages = append(t.pages, new([keysPerPage]key))
	}
	return id
}

func (t *keyTable) releaseIfUnheld(id keyID) {
	if t.key(id).held == 0 {
		t.release(id)
	}
}

// release forgets a key. If models have it, the caller must empty them.
func (t *keyTable) release(id keyID) {
	k := t.key(id)
	k.held = 0
	delete(t.ids, k.hash)
	t.bytes -= k.cost
	t.due[id] = never
	t.free = append(t.free, id)
}
