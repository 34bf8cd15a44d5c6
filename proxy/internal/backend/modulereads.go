package backend

import (
	"github.com/nearside/nearside/internal/command"
)

// A command in cache.module-reads counts as a cached read while every primary reports it as one.
// At any other time it is an unknown command like any other.

// Lookup is command.Lookup with the module reads, for which it returns the row for RESP3. It changes
// nothing, and allocates nothing.
func (b *Backend) Lookup(args [][]byte) *command.Spec {
	spec := command.Lookup(args)
	if spec.Known() {
		return spec
	}
	if read := b.moduleRead(args); read != nil {
		return read
	}
	return spec
}

func (b *Backend) moduleRead(args [][]byte) (read *command.Spec) {
	name := b.moduleReadNamed(args[0])
	if name == "" || !b.Router.Known() {
		return nil
	}
	for _, node := range b.Router.Topology().Primaries {
		read = node.ModuleRead(name)
		if read == nil || !read.Fits(len(args)) {
			return nil
		}
	}
	return read
}

// moduleReadNamed returns a command's name as the settings have it, or "" if they do not.
func (b *Backend) moduleReadNamed(arg []byte) string {
	for _, name := range b.Config.Cache.ModuleReads {
		if command.IsNamed(arg, name) {
			return name
		}
	}
	return ""
}

// NoteUnknown has the primaries asked about a command that Lookup has not found, if it is meant to be a
// module read. They may not be polled otherwise, as long as nothing is cached from them.
func (b *Backend) NoteUnknown(args [][]byte) {
	name := b.moduleReadNamed(args[0])
	if name == "" || !b.Router.Known() {
		return
	}
	for _, node := range b.Router.Topology().Primaries {
		if node.ModuleRead(name) == nil {
			node.CheckModuleReads(b.Now)
		}
	}
}
