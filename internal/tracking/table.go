// Package tracking keeps Redis's tracking table within a share of its memory, which is
// promise 10.
//
// Redis remembers each key that a tracking connection has read until that key is next
// written, even if the key does not exist and the connection has closed. The table counts
// against maxmemory, so left alone it evicts the data and then refuses writes. Table
// estimates its size from INFO, and Budget decides which keys may join it.
//
// The package touches no socket and reads no clock. Asking INFO, and having Redis track
// only the reads that were admitted, is left to package upstream.
package tracking

import (
	"fmt"
	"strings"

	"github.com/nearside/nearside/internal/dialect"
)

// What the table costs Redis, in bytes. These are a little above the most that was
// measured on Redis 6.2, 7.0 and 8.8 and on Valkey 9.1.
const (
	keyCost  = 64
	itemCost = 72 // for each connection that tracks a key
	// nameCost is for each byte of a key's name, with the allocator's rounding.
	nameCost = 1.3
)

const (
	// DefaultMaxKeys is Redis's tracking-table-max-keys, for a server that refuses CONFIG GET.
	DefaultMaxKeys = 1_000_000
	// UsualNameSize stands for the length of names that have not been seen.
	UsualNameSize = 32

	// tightFrom is the fullness from which a key must be found present before it is tracked.
	tightFrom = 0.5
	// spentFrom is the fullness from which so few keys are admitted that users are told.
	spentFrom = 0.9
	// highWater is the share of maxmemory past which the table takes nothing from a Redis
	// that cannot evict.
	highWater = 0.9
)

// Table is what Redis says of its tracking table and its memory. It covers all proxies.
type Table struct {
	Keys    int64 // in the table
	Items   int64 // each is one connection's interest in one key
	Clients int64 // connections that track
	MaxKeys int64 // tracking-table-max-keys; 0 is no limit

	// These are in bytes.
	MaxMemory    int64 // 0 is no limit
	UsedMemory   int64
	SystemMemory int64
	Evicts       bool // Redis can make room when it is full
}

// TableOf reads the table's figures from INFO, and reports whether INFO has them. maxKeys is
// tracking-table-max-keys, which only CONFIG GET shows.
func TableOf(info dialect.Info, maxKeys int64) (table Table, described bool) {
	table = Table{
		Keys:         info.Int("tracking_total_keys"),
		Items:        info.Int("tracking_total_items"),
		Clients:      info.Int("tracking_clients"),
		MaxKeys:      maxKeys,
		MaxMemory:    info.Int("maxmemory"),
		UsedMemory:   info.Int("used_memory"),
		SystemMemory: info.Int("total_system_memory"),
		Evicts:       canEvict(info),
	}
	return table, info.Text("tracking_total_keys") != "" && table.memory() > 0
}

// canEvict reports whether Redis can make room when it is full. A volatile policy evicts only
// keys that have a TTL, so it counts only if most keys have one.
func canEvict(info dialect.Info) bool {
	policy := info.Text("maxmemory_policy")
	if !strings.HasPrefix(policy, "volatile-") {
		return strings.HasPrefix(policy, "allkeys-")
	}
	var keys, keysWithTTL int64
	for name, value := range info.Fields() {
		if strings.HasPrefix(name, "db") {
			keys += value.Part("keys").Int()
			keysWithTTL += value.Part("expires").Int()
		}
	}
	return 2*keysWithTTL > keys
}

// memory returns what the budget is a share of.
func (t Table) memory() int64 {
	if t.MaxMemory > 0 {
		return t.MaxMemory
	}
	return t.SystemMemory
}

// Usage is a table's size against its budget.
type Usage struct {
	Bytes  int64 // the table's estimated size
	Budget int64 // the size that it may reach, in bytes
	// Share is Bytes as a share of Redis's maxmemory, or without one of its machine's memory.
	Share float64
	// Fullness is the part of the budget that is used, so 1 when it is gone. Until the budget is nearly
	// spent, it leaves out the keys if keysAreBounded, and counts only their further items.
	Fullness float64

	table       Table
	lowOnMemory bool // the budget is less than its share, because Redis is nearly full
}

// cost returns the bytes that one key takes in the table, with its first item.
func cost(nameSize float64) float64 { return keyCost + itemCost + nameCost*nameSize }

// Usage estimates the table's size from the mean length of its names, which INFO does not give.
// share is tracking-share: the part of Redis's memory that the table may take.
func (t Table) Usage(share, nameSize float64) Usage {
	// Each key has one item. The others are of further proxies, or left by closed connections.
	extraItems := float64(max(t.Items-t.Keys, 0)) * itemCost
	bytes := float64(t.Keys)*cost(nameSize) + extraItems
	budget := share * float64(t.memory())
	u := Usage{Bytes: int64(bytes), Share: bytes / float64(t.memory()), table: t}
	if t.MaxMemory > 0 && !t.Evicts {
		// A full Redis that cannot evict refuses writes, so the table must never take its last room.
		room := max(highWater*float64(t.MaxMemory)-float64(t.UsedMemory), 0)
		u.lowOnMemory = bytes+room < budget
		budget = min(budget, bytes+room)
	}
	u.Budget = int64(budget)
	u.Fullness = (bytes + 1) / (budget + 1) // an empty budget is full, even with an empty table
	if u.Fullness < spentFrom && t.keysAreBounded(budget, nameSize) {
		u.Fullness = extraItems / budget
	}
	return u
}

// keysAreBounded reports whether keys may join freely until the budget is spent. Without
// maxmemory they evict nothing, and a low enough tracking-table-max-keys keeps them within it.
func (t Table) keysAreBounded(budget, nameSize float64) bool {
	if t.MaxMemory == 0 {
		return true
	}
	return t.MaxKeys > 0 && float64(t.MaxKeys)*cost(nameSize) <= budget
}

// Tight reports whether a key has to be found present before it is tracked.
func (u Usage) Tight() bool { return u.Fullness >= tightFrom }

// Spent reports whether hardly any key is admitted.
func (u Usage) Spent() bool {
	return u.Fullness >= spentFrom || u.allowance() < cost(UsualNameSize)
}

// allowance returns how many bytes one proxy may add before it asks INFO again. That is a small part of
// what is left, because the other proxies add keys too, and more of them may have started since.
func (u Usage) allowance() float64 {
	const leastParts, partsPerClient = 32, 4
	return float64(u.Budget-u.Bytes) / float64(max(leastParts, partsPerClient*u.table.Clients))
}

// NearMaxKeys reports whether Redis is about to invalidate unchanged keys to keep to its own
// limit, although the budget has room for a higher one.
func (u Usage) NearMaxKeys() bool {
	t := u.table
	nearLimit := t.MaxKeys > 0 && t.Keys >= t.MaxKeys-t.MaxKeys/5
	budgetHasRoom := u.Bytes < u.Budget/4
	return nearLimit && budgetHasRoom
}

// Remedy names the one setting on Redis that mends a budget which is tight or spent.
func (u Usage) Remedy() string {
	if u.lowOnMemory {
		return "Redis is nearly full and cannot evict, so raise its maxmemory"
	}
	// Half of the budget is left for the items of further connections.
	perKey := max(float64(u.Bytes)/float64(max(u.table.Keys, 1)), cost(0))
	keys := max(int64(float64(u.Budget)/2/perKey), 1)
	return fmt.Sprintf("on Redis, set tracking-table-max-keys to %d, so that it drops old keys from the table", keys)
}
