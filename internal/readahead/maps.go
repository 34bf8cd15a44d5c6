package readahead

// recent is a map that forgets. It keeps at least the values of its latest limit puts, and at most
// twice as many. Its memory grows only with its use.
type recent[V comparable] struct {
	limit      int
	puts       int // into newer
	newer, old map[uint64]V
}

// get returns the value for a hash, or the zero value.
func (r *recent[V]) get(hash uint64) V {
	value, found := r.newer[hash]
	if found {
		return value
	}
	return r.old[hash]
}

// renew is get that counts as a put if the value would otherwise be forgotten soon.
func (r *recent[V]) renew(hash uint64) V {
	value, found := r.newer[hash]
	if found {
		return value
	}
	value, found = r.old[hash]
	if found {
		r.put(hash, value)
	}
	return value
}

func (r *recent[V]) put(hash uint64, value V) {
	if r.puts >= r.limit {
		spare := r.old
		clear(spare)
		r.old = r.newer
		r.newer = spare
		r.puts = 0
	}
	if r.newer == nil {
		r.newer = map[uint64]V{}
	}
	r.newer[hash] = value
	r.puts++
}

// combine makes one hash of two. Their order matters.
func combine(first, second uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	mixed := (first*odd + second) * odd
	return mixed ^ mixed>>32
}

// table is a map of fixed size, in which a new value displaces the oldest of its bucket. It is for what each
// miss writes, which would cost several times as much in a recent. It takes its memory when it is first used.
type table[V comparable] struct {
	size  int // at least bucketCells
	cells []cell[V]
}

// bucketCells is enough that a table with room to spare all but never forgets.
const bucketCells = 4

type cell[V comparable] struct {
	hash  uint64
	value V
}

// get returns the value for a hash, or the zero value.
func (t *table[V]) get(hash uint64) (value V) {
	if t.cells == nil {
		return value
	}
	for _, c := range t.bucket(hash) {
		if c.hash == hash {
			return c.value
		}
	}
	return value
}

// take returns the place of the value for a hash, which is zero if it is new. The place holds until the next take.
func (t *table[V]) take(hash uint64) *V {
	if t.cells == nil {
		t.cells = make([]cell[V], t.size)
	}
	bucket := t.bucket(hash)
	taken := cell[V]{hash: hash}
	vacated := bucketCells - 1
	for i := range bucket {
		if bucket[i].hash == hash {
			taken = bucket[i]
			vacated = i
			break
		}
	}
	copy(bucket[1:], bucket[:vacated])
	bucket[0] = taken
	return &bucket[0].value
}

// bucket returns the cells that a hash may have, with the latest to be taken first.
func (t *table[V]) bucket(hash uint64) []cell[V] {
	start := hash % uint64(t.size/bucketCells) * bucketCells
	return t.cells[start : start+bucketCells]
}
