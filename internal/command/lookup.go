package command

import (
	"slices"
	"strings"
)

// unknown stands for every command that has no row. It may be a module's, so it
// may block.
var unknown = Spec{Name: "unknown", Arity: -1, Route: Dedicated, Flags: Blocks, changes: anyKeys}

// index is a hash table of the rows by name, with open addressing. Unlike a map it
// takes a name in any letter case without copying it.
type index struct {
	cells [2048]*Spec // several times as many as there are rows, so a search soon meets an empty one
	byID  []*Spec     // the cached commands; no command has the ID 0
	rows  []*Spec     // in the table's order
}

var table = newIndex(slices.Concat(dataCommands(), connectionCommands(), serverCommands(), plainSubcommands()))

// Get is the row of GET, whose replies MGET shares.
var Get = Lookup([][]byte{[]byte("GET")})

func newIndex(rows []Spec) *index {
	x := &index{byID: []*Spec{nil}}
	for i := range rows {
		s := &rows[i]
		if s.Cache != Never {
			s.ID = uint8(len(x.byID))
			x.byID = append(x.byID, s)
		}
		x.rows = append(x.rows, s)
		x.insert(s)
	}
	for _, s := range x.rows {
		name, _, isSub := strings.Cut(s.Name, " ")
		if !isSub {
			continue
		}
		container := x.find(hash(0, []byte(name)), []byte(name), nil)
		if container == nil {
			// This is no row, and only leads to the subcommands. Lookup knows it by its arity of 0.
			container = &Spec{Name: name}
			x.insert(container)
		}
		container.hasSubs = true
	}
	return x
}

func (x *index) insert(s *Spec) {
	i := hash(0, []byte(s.Name))
	for x.cells[i%uint(len(x.cells))] != nil {
		i++
	}
	x.cells[i%uint(len(x.cells))] = s
}

// hash extends the hash h by a word, whatever its letter case.
func hash(h uint, word []byte) uint {
	for _, c := range word {
		h = h*37 + uint(c|0x20)
	}
	return h
}

// find returns the row of a command, or with sub that of its subcommand, or nil. h is the hash of the
// row's whole name.
func (x *index) find(h uint, name, sub []byte) *Spec {
	for ; ; h++ {
		s := x.cells[h%uint(len(x.cells))]
		switch {
		case s == nil:
			return nil
		case sub == nil && sameWord(name, s.Name):
			return s
		case sub != nil && namesSubcommand(name, sub, s.Name):
			return s
		}
	}
}

// findSubcommand returns the row of a subcommand, or nil. nameHash is the hash of the command's name.
func (x *index) findSubcommand(nameHash uint, name, sub []byte) *Spec {
	if len(sub) == 0 || len(sub) > maxName {
		return nil
	}
	h := hash(nameHash, []byte{' '})
	return x.find(hash(h, sub), name, sub)
}

// namesSubcommand reports whether two arguments spell a row's name, such as "CLIENT SETNAME".
func namesSubcommand(name, sub []byte, rowName string) bool {
	space := len(name)
	if space >= len(rowName) || rowName[space] != ' ' {
		return false
	}
	return sameWord(name, rowName[:space]) && sameWord(sub, rowName[space+1:])
}

// sameWord compares an argument in any letter case with an upper-case word. A space
// matches nothing, so that one argument cannot pass for a command and its subcommand.
func sameWord(arg []byte, word string) bool {
	if len(arg) != len(word) {
		return false
	}
	for i, c := range arg {
		if 'a' <= c && c <= 'z' {
			c -= 'a' - 'A'
		}
		if c != word[i] || c == ' ' {
			return false
		}
	}
	return true
}

// maxName is longer than any name in the table.
const maxName = 32

// Lookup returns the row for a request, which has at least one argument. It never
// returns nil, and allocates nothing.
func Lookup(args [][]byte) *Spec {
	name := args[0]
	if len(name) > maxName {
		return &unknown
	}
	h := hash(0, name)
	s := table.find(h, name, nil)
	if s == nil {
		return &unknown
	}
	if s.hasSubs && len(args) > 1 {
		if sub := table.findSubcommand(h, name, args[1]); sub != nil {
			return sub
		}
	}
	if s.Arity == 0 {
		return &unknown // only its subcommands have rows, and this is none of them
	}
	return s
}

// ByID returns the cached command that has an ID, or nil if the table has none.
func ByID(id uint8) *Spec {
	if int(id) >= len(table.byID) {
		return nil
	}
	return table.byID[id]
}

// All returns every row, in the table's order.
func All() []*Spec { return slices.Clone(table.rows) }
