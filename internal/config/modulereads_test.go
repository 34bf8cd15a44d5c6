package config

import (
	"slices"
	"strings"
	"testing"
)

func TestModuleReadsAreAListOfNamesInAnyCase(t *testing.T) {
	want := []string{"JSON.GET", "BF.EXISTS"}
	if got := parse(t, "cache: {module-reads: [json.get, BF.EXISTS, JSON.GET]}").Cache.ModuleReads; !slices.Equal(got, want) {
		t.Errorf("the file gives %q", got)
	}
	for text, want := range map[string][]string{"[JSON.GET, BF.EXISTS]": want, "json.get bf.exists": want, "[]": nil, "": nil} {
		c := Cache{ModuleReads: []string{"OLD.GET"}}
		if err := c.Set("module-reads", text); err != nil || !slices.Equal(c.ModuleReads, want) {
			t.Errorf("%q gives %q, %v", text, c.ModuleReads, err)
		}
	}
}

func TestAModuleReadThatCannotBeCachedIsRefusedWithTheCause(t *testing.T) {
	for name, cause := range map[string]string{
		"JSON.MGET":    "only its first key",
		"ft.search":    "an index",
		"FT.AGGREGATE": "an index",
		"TS.GET":       "RESP2",
		"JSON.TYPE":    "RESP2",
		"TS.MRANGE":    "labels",
		"get":          "no module's command",
		"SRANDMEMBER":  "no module's command",
		"OBJECT":       "no module's command",
		"a|b":          "not the name",
	} {
		_, fromFile := Parse("test.yaml", []byte("cache: {module-reads: ['"+name+"']}"))
		made := Default()
		made.Cache.ModuleReads = []string{name}
		for _, err := range []error{fromFile, made.Validate()} {
			if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "module-reads") {
				t.Errorf("%s gives %v, want %q", name, err, cause)
			}
		}
	}
}
