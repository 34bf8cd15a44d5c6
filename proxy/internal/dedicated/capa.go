package dedicated

import (
	"slices"

	"github.com/nearside/nearside/upstream"
)

// followCapabilities follows a CLIENT CAPA that Redis has accepted, or may have.
func (c *Conn) followCapabilities(args [][]byte) {
	switch {
	case !AsksOnlyForRedirects(args):
		c.redis.set(sticky, true) // nothing is known of what another capability does
	case !c.Node().InCluster(): // where it changes nothing
		c.redirects = true
	}
}

// AsksOnlyForRedirects reports whether a CLIENT CAPA names no other capability than redirect.
func AsksOnlyForRedirects(args [][]byte) bool {
	isOther := func(arg []byte) bool { return !upstream.Is(arg, "redirect") }
	return !slices.ContainsFunc(args[2:], isOther)
}
