package config

import (
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// Local is a set of the values of cache.answer-locally.
type Local uint8

// The kinds of request that may be answered without Redis, beside hits.
const (
	LocalHandshakes Local = 1 << iota
	LocalTransactions
	LocalPing
	LocalInfo
)

// localNames are in the order of Local's bits.
var localNames = []string{"handshakes", "transactions", "ping", "info"}

// String returns the set as a YAML list.
func (l Local) String() string {
	var names []string
	for bit, name := range localNames {
		if l&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// add takes names between commas, spaces or brackets, as a client types a list.
func (l *Local) add(names string) error {
	for name := range strings.FieldsFuncSeq(names, isListSeparator) {
		bit := slices.Index(localNames, strings.ToLower(name))
		if bit < 0 {
			return notLocal(name)
		}
		*l |= 1 << bit
	}
	return nil
}

func isListSeparator(r rune) bool { return strings.ContainsRune("[], ", r) }

func notLocal(text string) error {
	return notAllowed(text, "a list of any of "+strings.Join(localNames, ", "))
}

func (l *Local) key(d *decoder) key {
	return key{
		name: "answer-locally",
		decode: func(node *yaml.Node, path string) error {
			*l = 0
			return d.each(node, func(item *yaml.Node) error { return d.setText(item, path, value{set: l.add}) })
		},
		check: func(path string) error {
			if *l >= 1<<len(localNames) {
				return atPath(path, notLocal(fmt.Sprint(uint8(*l))))
			}
			return nil
		},
		get: func() string { return l.String() },
	}
}
