package command

import (
	"bytes"
	"strings"
	"testing"
)

func words(text string) [][]byte { return bytes.Fields([]byte(text)) }

func TestEveryRowIsFoundInAnyLetterCase(t *testing.T) {
	for _, row := range All() {
		for _, name := range []string{row.Name, strings.ToLower(row.Name)} {
			if got := Lookup(words(name)); got != row {
				t.Errorf("%s finds %s", name, got.Name)
			}
		}
		if row.Cache != Never && (row.Route != Read || ByID(row.ID) != row) {
			t.Errorf("%s is cached, with route %d and id %d", row.Name, row.Route, row.ID)
		}
	}
}

func TestWhatTheTableLacksGetsADedicatedConnection(t *testing.T) {
	for _, args := range [][][]byte{
		words("JSON.GET k"), words("CLIENT NOVELTY"), words("OBJECT"), words("SENTINEL MASTERS"),
		words("GETT k"), words(strings.Repeat("x", 100)),
		{[]byte("CLIENT SETNAME"), []byte("x")}, {[]byte("GET\x00")}, {{}}, {[]byte("CLIENT"), {}},
	} {
		if got := Lookup(args); got.Known() || got.Route != Dedicated {
			t.Errorf("%q finds %s", args, got.Name)
		}
	}
}

func TestKeysAreSoughtSafelyInArgumentsThatRedisWouldRefuse(t *testing.T) {
	for _, row := range All() {
		for _, tail := range []string{"", "0", "1", "-1 k", "9 k", "k 9223372036854775807 k", "a b c d STREAMS", "k STORE", "a b c d e KEYS"} {
			args := words(row.Name + " " + tail)
			if keys := row.AppendKeys(nil, args); len(keys) >= len(args) {
				t.Errorf("%q has the keys %q", args, keys)
			}
		}
	}
}
