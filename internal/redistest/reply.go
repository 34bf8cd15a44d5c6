package redistest

import (
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// Reply is one frame as it stood on the wire.
type Reply string

// Text returns the contents of a string, error or number, and nothing for no reply.
func (r Reply) Text() string {
	if r == "" {
		return ""
	}
	return string(resp.Reply(r).Text())
}

// Int returns a number, from an integer or a string, or 0.
func (r Reply) Int() int {
	n, _ := strconv.Atoi(r.Text())
	return n
}

// IsError reports whether the reply is an error.
func (r Reply) IsError() bool { return resp.Reply(r).IsError() }

// Elements returns an aggregate's elements.
func (r Reply) Elements() (elements []Reply) {
	for element := range resp.Reply(r).Elements() {
		elements = append(elements, Reply(element))
	}
	return elements
}

// Info returns a field of a reply like INFO's.
func (r Reply) Info(name string) string {
	_, rest, _ := strings.Cut("\n"+r.Text(), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Matches reports whether the reply's String is a text. A text that ends in "…" need only be its start.
func (r Reply) Matches(text string) bool {
	if prefix, isPrefix := strings.CutSuffix(text, "…"); isPrefix {
		return strings.HasPrefix(r.String(), prefix)
	}
	return r.String() == text
}

// String is the reply for a person: nil, a text, -error or [elements].
func (r Reply) String() string {
	switch reply := resp.Reply(r); {
	case len(r) == 0:
		return "no reply"
	case reply.IsNull():
		return "nil"
	case reply.IsError():
		return "-" + r.Text()
	case !strings.ContainsRune("*~%>", rune(r[0])):
		return r.Text()
	}
	var texts []string
	for _, element := range r.Elements() {
		texts = append(texts, element.String())
	}
	return "[" + strings.Join(texts, " ") + "]"
}
