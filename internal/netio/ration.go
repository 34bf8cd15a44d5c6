package netio

import "github.com/nearside/nearside/internal/wire"

// rationedRead is the most bytes that one read takes from a client while reads are rationed. Under
// TLS a read is one record all the same, since that is decrypted whole.
const rationedRead = 4 << 10

var _ wire.Rationer = (*Driver)(nil)

// RationReads implements wire.Rationer.
func (d *Driver) RationReads(on bool) {
	if on {
		d.rations.Add(1)
	} else {
		d.rations.Add(-1)
	}
}

// readLimit returns how many bytes the conn's next read may take, given the usual number. It is safe
// from any goroutine.
func (c *conn) readLimit(usual int) int {
	if c.peer == clientPeer && c.driver.rations.Load() > 0 {
		return rationedRead
	}
	return usual
}
