package config

import (
	"fmt"

	"gopkg.in/yaml.v3"
)

// key is one name that a mapping of the file may have, bound to the variables that hold
// its setting. The same keys read a file, serve NEARSIDE CONFIG and validate a Config
// that a Go program has made, so each rule is written once.
//
// A path is a key's full name, such as cache.max-age. It is only for errors.
type key struct {
	name   string
	decode func(node *yaml.Node, path string) error // stores what the file says
	check  func(path string) error                  // judges what is stored; nil if anything will do
	get    func() string                            // nil if the setting is never shown
}

// childPath returns the path of a key within a section. The file itself has the empty path.
func childPath(section, name string) string {
	if section == "" {
		return name
	}
	return section + "." + name
}

// atPath puts a key's path before an error, if there is one.
func atPath(path string, err error) error {
	if err == nil || path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// checkKeys returns the first fault in what the keys of a section have stored.
func checkKeys(section string, keys []key) error {
	for _, k := range keys {
		if k.check == nil {
			continue
		}
		if err := k.check(childPath(section, k.name)); err != nil {
			return err
		}
	}
	return nil
}

// scalar is a key with one value.
func (d *decoder) scalar(name string, v value) key {
	k := key{name: name, get: v.get}
	k.decode = func(node *yaml.Node, path string) error { return d.setText(node, path, v) }
	if v.check != nil {
		k.check = func(path string) error { return atPath(path, v.check()) }
	}
	return k
}

// section is a key with keys of its own.
func (d *decoder) section(name string, keys ...key) key {
	return key{
		name:   name,
		decode: func(node *yaml.Node, path string) error { return d.mapping(node, path, keys) },
		check:  func(path string) error { return checkKeys(path, keys) },
	}
}

// list is a key with several values, each of the kind that item makes.
func list[T any](d *decoder, name string, p *[]T, item func(*T) value) key {
	return key{
		name: name,
		decode: func(node *yaml.Node, path string) error {
			*p = nil
			return d.each(node, func(itemNode *yaml.Node) error {
				var decoded T
				if err := d.setText(itemNode, path, item(&decoded)); err != nil {
					return err
				}
				*p = append(*p, decoded)
				return nil
			})
		},
		check: func(path string) error {
			for _, stored := range *p {
				if err := item(&stored).check(); err != nil {
					return atPath(path, err)
				}
			}
			return nil
		},
	}
}

// then adds a step that follows the decoding of a key, unless the file leaves the key empty.
func (d *decoder) then(k key, finish func() error) key {
	decode := k.decode
	k.decode = func(node *yaml.Node, path string) error {
		if err := decode(node, path); err != nil {
			return err
		}
		if isNull(node) {
			return nil
		}
		if err := finish(); err != nil {
			return d.fail(node, path, err)
		}
		return nil
	}
	return k
}

// require adds a rule about a whole section, such as one that joins two of its keys. It
// holds for a file and for Validate alike.
func (d *decoder) require(section key, rule func() error) key {
	checkEachKey := section.check
	section.check = func(path string) error {
		if err := checkEachKey(path); err != nil {
			return err
		}
		return atPath(path, rule())
	}
	return d.then(section, rule)
}

// optionalSection marks a section that a file may leave out altogether. Validate passes
// over it unless inUse reports true.
func optionalSection(section key, inUse func() bool) key {
	check := section.check
	section.check = func(path string) error {
		if !inUse() {
			return nil
		}
		return check(path)
	}
	return section
}
