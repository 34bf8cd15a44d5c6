package resp

import "slices"

// Redis's limits on a request from a client that has not logged in.
const (
	maxAnonymousArgs  = 10
	maxAnonymousBytes = 16 << 10 // of one argument
)

// Request is one parsed command. Its slices point into the buffer that it was parsed from, or into
// the parser, and are good until either is used again.
type Request struct {
	Args [][]byte // empty for a blank line or an empty array, which get no reply
	Raw  []byte   // the command as a well-formed array of bulk strings
}

// NeedsLogin reports whether the request is over the limits that Redis applies before AUTH.
func (r *Request) NeedsLogin() bool {
	isTooLong := func(arg []byte) bool { return len(arg) > maxAnonymousBytes }
	return len(r.Args) > maxAnonymousArgs || slices.ContainsFunc(r.Args, isTooLong)
}

// Split returns the arguments of a well-formed request. They point into raw, and are listed in
// scratch if they fit.
func Split(scratch [][]byte, raw []byte) [][]byte {
	p := Parser{Request: Request{Args: scratch}}
	_, _ = p.array(raw) // it is well formed, so this cannot fail
	return p.Args
}
