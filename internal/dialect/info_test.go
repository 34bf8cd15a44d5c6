package dialect

import (
	"maps"
	"testing"

	"github.com/nearside/nearside/internal/resp"
)

const someInfo = "cluster_state:ok\r\n" +
	"\r\n" +
	"# Memory\r\n" +
	"maxmemory_policy:noeviction\r\n" +
	"maxmemory:1024\r\n" +
	"master_host:::1\r\n" +
	"cmdstat_config|get:rejected_calls=9,calls=3,usec_per_call=5.67\r\n"

func TestInfoHasTheSameFieldsInBothProtocols(t *testing.T) {
	want := map[string]InfoValue{
		"cluster_state":      "ok",
		"maxmemory_policy":   "noeviction",
		"maxmemory":          "1024",
		"master_host":        "::1",
		"cmdstat_config|get": "rejected_calls=9,calls=3,usec_per_call=5.67",
	}
	for _, reply := range []resp.Reply{resp.AppendBulk(nil, someInfo), resp.VerbatimText([]byte(someInfo))} {
		got := maps.Collect(InfoOf(reply).Fields())
		if !maps.Equal(got, want) {
			t.Errorf("%q has the fields %q", reply, got)
		}
	}
}

func TestInfoFindsFieldsAndPartsByTheirWholeNames(t *testing.T) {
	info := Info(someInfo)
	if got := info.Text("cluster_state"); got != "ok" {
		t.Errorf("the field on the first line is %q", got)
	}
	if got := info.Int("maxmemory"); got != 1024 {
		t.Errorf("maxmemory is %d", got)
	}
	if got := info.Field("cmdstat_config|get").Part("calls").Int(); got != 3 {
		t.Errorf("calls is %d", got)
	}
}

func TestWhatInfoLacksReadsAsEmptyOrZero(t *testing.T) {
	info := Info(someInfo)
	if got := info.Text("memory"); got != "" {
		t.Errorf("a missing field is %q", got)
	}
	if got := info.Int("maxmemory_policy"); got != 0 {
		t.Errorf("a word is the number %d", got)
	}
	if got := info.Field("cmdstat_config|get").Part("usec"); got != "" {
		t.Errorf("a missing part is %q", got)
	}
	for _, reply := range []resp.Reply{nil, resp.Reply("-NOPERM user:a may not run INFO\r\n")} {
		if got := InfoOf(reply); got != "" {
			t.Errorf("%q has the text %q", reply, got)
		}
	}
}
