package relay

// The methods here change what passes, frame by frame. They need a relay from StartFramed.

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/resp"
)

// DelayPushes lets the replies behind each push overtake it for a while.
func (r *Relay) DelayPushes(delay time.Duration) {
	r.changeEditor(func(e *editor) { e.pushDelay = delay })
}

// RenameServer changes the server's name in the replies to HELLO.
func (r *Relay) RenameServer(name string) { r.SetInHello("server", name) }

// SetInHello changes a field that is a string in the replies to HELLO.
func (r *Relay) SetInHello(field, value string) {
	pattern := `(?s)^([%*]\d+\r\n(?:\$6\r\nserver\r\n.*?)??\$\d+\r\n` + field + `\r\n)\$\d+\r\n[^\r]*`
	r.ReplaceInReplies(pattern, fmt.Sprintf("${1}$$%d\r\n%s", len(value), value))
}

// AddToHello adds a field that is a string to the replies to HELLO.
func (r *Relay) AddToHello(field, value string) {
	r.changeEditor(func(e *editor) { e.helloFields = append(e.helloFields, field, value) })
}

// ReplaceInReplies changes the first match of a pattern in each reply. The replacement may
// name groups, as in regexp.Expand. A reply that is one string, such as INFO's, is matched
// by its text and gets its new length. Any other is matched as it stands on the wire.
func (r *Relay) ReplaceInReplies(pattern, replacement string) {
	added := substitution{regexp.MustCompile(pattern), []byte(replacement)}
	r.changeEditor(func(e *editor) { e.substitutions = append(e.substitutions, added) })
}

// CutAfter counts the frames of all connections in one direction, and cuts the connection that carries the nth
// from now, right behind that frame. Zero calls it off. It returns how many frames the call before it was still
// waiting for.
func (r *Relay) CutAfter(d Direction, n int) (left int) {
	r.changeEditor(func(e *editor) {
		left = e.untilCut[d]
		e.untilCut[d] = n
	})
	return left
}

func (r *Relay) changeEditor(change func(*editor)) {
	r.editor.mu.Lock()
	defer r.editor.mu.Unlock()
	change(r.editor)
}

// editor says what becomes of each frame, on all connections.
type editor struct {
	mu            sync.Mutex // guards all fields
	pushDelay     time.Duration
	helloFields   []string // names and values in turn
	substitutions []substitution
	untilCut      [2]int // by Direction, the frames that are left; 0 is no cut
}

var (
	helloStart = regexp.MustCompile(`^[%*](\d+)\r\n(\$6\r\nserver\r\n)`)
	errCut     = errors.New("cut")
)

// edit counts a frame, and returns it with its changes, how long it is to be delayed, and whether its
// connection is to be cut behind it.
func (e *editor) edit(d Direction, frame []byte) (edited []byte, delay time.Duration, last bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if frame[0] == resp.Push {
		delay = e.pushDelay
	}
	if d == Replies {
		frame = e.extendHello(frame)
		for _, s := range e.substitutions {
			frame = s.applyToFrame(frame)
		}
	}
	last = e.untilCut[d] == 1
	e.untilCut[d] = max(0, e.untilCut[d]-1)
	return frame, delay, last
}

// extendHello returns a reply to HELLO with the added fields, and any other frame as it is.
func (e *editor) extendHello(frame []byte) []byte {
	if len(e.helloFields) == 0 {
		return frame
	}
	found := helloStart.FindSubmatchIndex(frame)
	if found == nil {
		return frame
	}
	added := len(e.helloFields)
	if frame[0] == resp.Map {
		added /= 2 // a map counts its pairs
	}
	count, _ := strconv.Atoi(string(frame[found[2]:found[3]])) // the pattern has matched digits
	extended := resp.AppendHeader(nil, frame[0], count+added)
	extended = append(extended, frame[found[4]:]...)
	for _, text := range e.helloFields {
		extended = resp.AppendBulk(extended, text)
	}
	return extended
}

// substitution is one call of ReplaceInReplies.
type substitution struct {
	pattern     *regexp.Regexp
	replacement []byte
}

func (s substitution) applyToFrame(frame []byte) []byte {
	reply := resp.Reply(frame)
	isString := frame[0] == resp.Bulk || frame[0] == resp.Verbatim
	if !isString || reply.IsNull() {
		return s.apply(frame)
	}
	text := s.apply(reply.Text())
	if frame[0] == resp.Verbatim {
		return resp.VerbatimText(text)
	}
	return resp.AppendBulk(nil, text)
}

// apply replaces the first match.
func (s substitution) apply(data []byte) []byte {
	found := s.pattern.FindSubmatchIndex(data)
	if found == nil {
		return data
	}
	replacement := s.pattern.Expand(nil, s.replacement, data, found)
	return slices.Concat(data[:found[0]], replacement, data[found[1]:])
}

// framer cuts the bytes of one pipe into frames, and passes each through the editor.
type framer struct {
	editor    *editor
	direction Direction
	inject    func(frame []byte) // takes a frame whose delay is over

	scanner resp.Scanner
	partial []byte // the start of a frame that has not arrived whole
}

// next returns what is to pass now that more has been read. An error ends the connection.
func (f *framer) next(more []byte) (pass []byte, err error) {
	f.partial = append(f.partial, more...)
	for {
		n, err := f.scanner.Next(f.partial)
		if n == 0 || err != nil {
			return pass, err
		}
		frame, delay, last := f.editor.edit(f.direction, f.partial[:n])
		f.partial = f.partial[n:]
		if delay > 0 {
			time.AfterFunc(delay, func() { f.inject(frame) })
		} else {
			pass = append(pass, frame...)
		}
		if last {
			return pass, errCut
		}
	}
}
