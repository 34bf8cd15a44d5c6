package command

import (
	"errors"
	"slices"
	"strings"
)

// A module's commands have no rows in the table. Those that cache.module-reads names get theirs while
// the proxy runs, once the server has described them.
//
// A module may answer the two protocols as it likes, so a reply that is right for a RESP3 client need not
// convert to the right one for RESP2. Such a read therefore has a row for each protocol, and the
// two share no cached reply.

const (
	// MaxModuleReads is how many module reads there are IDs for.
	MaxModuleReads = 32
	firstModuleID  = 256 - 2*MaxModuleReads
	maxModuleName  = 64
)

// moduleRows is the two rows of a module read.
type moduleRows struct{ resp3, resp2 Spec }

// NewModuleRead returns the RESP3 row of a module's read, whose first argument is its one key. Its
// place in the list of module reads decides its IDs.
func NewModuleRead(name string, place, arity int) *Spec {
	const leastArity = -2 // a module need not declare one, and a call without a key is no read of a key
	if arity == -1 {
		arity = leastArity
	}
	rows := new(moduleRows)
	rows.resp3 = cached(strings.ToUpper(name), arity)
	rows.resp3.module = rows
	rows.resp3.ID = uint8(firstModuleID + 2*place)
	rows.resp2 = rows.resp3
	rows.resp2.ID++
	return &rows.resp3
}

// IsModuleRead reports whether the row has come from NewModuleRead. ByID does not know such a row.
func (s *Spec) IsModuleRead() bool { return s.module != nil }

// IsModuleReadInRESP2 reports whether it is a module read's row for RESP2.
func (s *Spec) IsModuleReadInRESP2() bool { return s.module != nil && s == &s.module.resp2 }

// InProtocol returns the command's row for a client of RESP3, or else of RESP2.
func (s *Spec) InProtocol(resp3 bool) *Spec {
	switch {
	case s.module == nil:
		return s
	case resp3:
		return &s.module.resp3
	}
	return &s.module.resp2
}

// IsNamed reports whether an argument spells a name, in any letter case.
func IsNamed(arg []byte, name string) bool { return sameWord(arg, strings.ToUpper(name)) }

var errNotByType = errors.New("its RESP2 reply is not its RESP3 reply converted")

// uncacheable is the module commands that a server calls read-only, with why they cannot be cached.
var uncacheable = map[string]error{
	"JSON.MGET": errors.New("it declares only its first key, so no change of the others would be announced"),
	"JSON.TYPE": errNotByType,
	"TS.GET":    errNotByType,
}

// CheckModuleRead returns why a command cannot be a module read, whatever a server says of it, or nil.
func CheckModuleRead(name string) error {
	name = strings.ToUpper(name)
	isOdd := func(c byte) bool { return c <= ' ' || c > '~' || strings.IndexByte(`[],|"'`, c) >= 0 }
	switch {
	case name == "" || len(name) > maxModuleName || slices.ContainsFunc([]byte(name), isOdd):
		return errors.New("it is not the name of a command")
	case table.find(hash(0, []byte(name)), []byte(name), nil) != nil:
		return errors.New("it is no module's command, and is cached already if that is safe")
	case strings.HasPrefix(name, "FT."):
		return errors.New("it reads an index, whose changes Redis does not announce")
	case slices.Contains([]string{"TS.MGET", "TS.MRANGE", "TS.MREVRANGE", "TS.QUERYINDEX"}, name):
		return errors.New("it finds its keys by their labels, so their changes would not be announced")
	}
	return uncacheable[name]
}
