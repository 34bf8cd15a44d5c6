package coherence

import (
	"encoding/binary"
	"time"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/localcache"
)

// A read's *form* is its command and the arguments after its key, such as HGET with one field's name. With
// any key it makes a read again, which lets the proxy send reads of its own. It is encoded as the variant
// under which the reply is cached, and so has a meaning only within one process.

// Form returns the form in which the read reads each of its keys, or nil if it has none: an MGET reads each as
// a GET does, but the keys of an SINTER cannot be read one by one. Nor has a module read one, since its
// ID may go to another command at a reload. The bytes are the read's own.
func (r *Read) Form() []byte {
	if !r.Cacheable() || r.kind == command.ManyKeys || r.Spec.IsModuleRead() {
		return nil
	}
	return r.variant
}

// ReadOf returns the read of a key in a form. Its arguments point into both.
func ReadOf(dst [][]byte, key, form []byte) (spec *command.Spec, args [][]byte) {
	spec = command.ByID(form[0])
	args = dst
	args = append(args, []byte(spec.Name), key)
	for rest := form[1:]; len(rest) > 0; {
		length, lengthSize := binary.Uvarint(rest)
		args = append(args, rest[lengthSize:][:length])
		rest = rest[lengthSize:][length:]
	}
	return spec, args
}

// RequestOf returns the request for the read of a key in a form, which another process can understand.
func RequestOf(key, form []byte) []byte {
	_, args := ReadOf(nil, key, form)
	return resp.AppendCommand(nil, args...)
}

// ParseRequest undoes RequestOf. The form is nil if this release has none for the request.
func ParseRequest(request []byte) (key, form []byte) {
	args := resp.Split(nil, request)
	spec := command.Lookup(args)
	if spec.Cache == command.Never || !spec.Fits(len(args)) {
		return nil, nil
	}
	read := Read{Spec: spec, Mode: config.ModeCache}
	read.setVariant(args[2:])
	if !read.Cacheable() || !isForm(read.variant) {
		return nil, nil
	}
	return args[1], read.variant
}

// isForm reports whether a cached variant is the form of a read of one key.
func isForm(variant []byte) bool {
	spec := command.ByID(variant[0])
	return spec != nil && (len(variant) == 1 || spec.Cache <= command.WholeHash)
}

// Has reports whether the partition has the reply to a key's read in a form. It is no access.
func (p *Partition) Has(key localcache.Key, form []byte, now time.Duration) bool {
	_, cached := p.entries.part.Has(key, form, now)
	return cached
}

// FormsOf returns some of the forms in which a key is cached, up to a limit. It is no access.
func (p *Partition) FormsOf(key localcache.Key, limit int, now time.Duration) (forms [][]byte) {
	for _, variant := range p.entries.part.Variants(key, limit, now) {
		if isForm(variant) {
			forms = append(forms, variant)
		}
	}
	return forms
}

// FillingKey reports whether a fill of any read of the key is in flight, as its first key.
func (p *Partition) FillingKey(key localcache.Key) bool { return p.fills.byFirstKey[key.Hash] > 0 }
