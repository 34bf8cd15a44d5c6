package dialect

import (
	"iter"
	"strconv"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// Info is the text of a reply to INFO or CLUSTER INFO. Each of its lines is a heading, is
// blank, or holds one field:
//
//	# Keyspace
//	used_memory:1048576
//	db0:keys=100,expires=90
//
// Servers differ in which fields they have, so a missing field is no error. It reads as empty,
// or as zero.
type Info string

// InfoOf returns the text of a reply, as a copy. A nil reply or an error has no fields.
func InfoOf(reply resp.Reply) Info {
	if !succeeded(reply) {
		return ""
	}
	return Info(reply.Text())
}

// Fields yields the name and the value of each field, in the server's order.
func (info Info) Fields() iter.Seq2[string, InfoValue] {
	return func(yield func(string, InfoValue) bool) {
		for line := range strings.Lines(string(info)) {
			name, value, isField := strings.Cut(strings.TrimRight(line, "\r\n"), ":")
			if isField && !yield(name, InfoValue(value)) {
				return
			}
		}
	}
}

// Field returns the value of the first field that has this name.
func (info Info) Field(name string) InfoValue {
	for fieldName, value := range info.Fields() {
		if fieldName == name {
			return value
		}
	}
	return ""
}

// Text returns a field's value as text.
func (info Info) Text(name string) string { return string(info.Field(name)) }

// Int returns a field's value as a whole number, or zero if it is none.
func (info Info) Int(name string) int64 { return info.Field(name).Int() }

// InfoValue is what follows the colon of a field.
type InfoValue string

// Int returns the value as a whole number, or zero if it is none.
func (v InfoValue) Int() int64 {
	n, err := strconv.ParseInt(string(v), 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// Part returns one part of a value of the form "calls=3,usec=17". It is empty if no part has
// this name.
func (v InfoValue) Part(name string) InfoValue {
	for part := range strings.SplitSeq(string(v), ",") {
		partName, value, _ := strings.Cut(part, "=")
		if partName == name {
			return InfoValue(value)
		}
	}
	return ""
}
