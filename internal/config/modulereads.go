package config

import (
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/nearside/nearside/internal/command"
)

func (c *Cache) moduleReadsKey(d *decoder) key {
	return key{
		name: "module-reads",
		decode: func(node *yaml.Node, path string) error {
			c.ModuleReads = nil
			return d.each(node, func(item *yaml.Node) error {
				return d.setText(item, path, value{set: c.addModuleReads})
			})
		},
		check: func(path string) error { return atPath(path, checkModuleReads(c.ModuleReads)) },
		get:   func() string { return "[" + strings.Join(c.ModuleReads, ", ") + "]" },
	}
}

// addModuleReads takes names as a client types a list.
func (c *Cache) addModuleReads(names string) error {
	for name := range strings.FieldsFuncSeq(strings.ToUpper(names), isListSeparator) {
		if !slices.Contains(c.ModuleReads, name) {
			c.ModuleReads = append(c.ModuleReads, name)
		}
	}
	return checkModuleReads(c.ModuleReads)
}

func checkModuleReads(names []string) error {
	if len(names) > command.MaxModuleReads {
		return fmt.Errorf("at most %d commands can be named", command.MaxModuleReads)
	}
	for _, name := range names {
		if err := command.CheckModuleRead(name); err != nil {
			return fmt.Errorf("%q cannot be named here: %w", name, err)
		}
	}
	return nil
}
