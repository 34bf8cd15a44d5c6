package config

// A container's memory is shared by Go's runtime, the cache and the clients' buffers. The
// last two need a quarter more than they hold, for garbage. All amounts are in bytes.
const (
	runtimeMemory         = 40 << 20
	leastClientMemory     = 32 << 20
	unlimitedClientMemory = 2 << 30 // what the clients get where no container sets a limit
)

// usable returns how much so much memory can hold, once garbage is allowed for.
func usable(memory int64) int64 { return memory / 5 * 4 }

// FitMemory lowers MaxMemory, if need be, to what a process that is limited to so
// many bytes can afford. A limit of 0 is none.
func (c *Cache) FitMemory(limit int64) (lowered bool) {
	if limit <= 0 {
		return false
	}
	const reserve = runtimeMemory + leastClientMemory/4*5
	most := max(usable(limit-reserve), limit/4) // even a tiny container gets a cache
	if c.MaxMemory != 0 && c.MaxMemory <= most {
		return false
	}
	c.MaxMemory = most
	return true
}

// ClientMemory returns the bytes that all clients' buffers may hold together: the
// setting, or else what the cache leaves of the container's memory.
func (c *Config) ClientMemory() int64 {
	switch {
	case c.Limits.MaxClientMemory > 0:
		return c.Limits.MaxClientMemory
	case c.MemoryLimit == 0:
		return unlimitedClientMemory
	}
	cache := c.Cache
	cache.FitMemory(c.MemoryLimit)
	return max(usable(c.MemoryLimit-runtimeMemory)-cache.MaxMemory, leastClientMemory)
}
