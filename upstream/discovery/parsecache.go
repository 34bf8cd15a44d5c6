package discovery

import (
	"bytes"
	"hash/maphash"

	"github.com/nearside/nearside/internal/resp"
)

// parseCache saves reading one node's description of the Cluster again while it is unchanged.
// Each of n nodes describes all n in every round, and no hit is served during a callback, so
// on a large Cluster the reading would take a noticeable share of the clients' time.
type parseCache struct {
	hash   maphash.Hash
	digest uint64 // of the replies that parsed was read from
	parsed []member
}

// members is parseMembers, always for the same address. The caller must not change the result.
func (c *parseCache) members(nodes, slots resp.Reply, polled string) []member {
	c.hash.Reset()
	_, _ = c.hash.Write(slots) // a Hash never fails
	for line := range bytes.Lines(nodes.Text()) {
		// The times of the latest ping and pong change all the time, and are not read.
		times := skipFields(line, pingField)
		_, _ = c.hash.Write(line[:len(line)-len(times)])
		_, _ = c.hash.Write(skipFields(times, epochField-pingField))
	}
	digest := c.hash.Sum64()
	if c.parsed == nil || digest != c.digest {
		c.digest = digest
		c.parsed = parseMembers(nodes, slots, polled)
	}
	return c.parsed
}

// skipFields returns the rest of a line after so many fields.
func skipFields(line []byte, count int) []byte {
	for range count {
		_, line, _ = bytes.Cut(line, []byte(" "))
	}
	return line
}
