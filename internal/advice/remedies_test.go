package advice

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

const slides = 3000

var costlySlides = Gain{Saved: 3000, Unsaved: needs{status.NeedWrite: slides}}

// slideAll pushes the TTLs of keys of a form.
func slideAll(a *Advisor, form string, ttl, push time.Duration) {
	for n := range slides {
		a.Slid("expire", keyOf(form, n), ttl, push, start)
	}
}

func TestAdviceProposesSlackForSessionsAlone(t *testing.T) {
	for name, test := range map[string]struct {
		form      string
		ttl, push time.Duration
		want      time.Duration // 0 for no rule
	}{
		"a day's session":           {"sess:#", 24 * time.Hour, time.Second, time.Minute},
		"a short session":           {"sess:#", 5 * time.Minute, time.Second, 15 * time.Second},
		"a lock":                    {"sess:#", 30 * time.Second, time.Second, 0},
		"a TTL that is shortened":   {"sess:#", time.Hour, -time.Second, 0},
		"requests far apart":        {"sess:#", time.Hour, 2 * time.Minute, 0},
		"names that share no parts": {"@", time.Hour, time.Second, 0},
	} {
		a := New(settings(1 << 20))
		slideAll(a, test.form, test.ttl, test.push)
		var want []config.Rule
		if test.want > 0 {
			want = []config.Rule{{Match: "sess:*", TTLSlack: test.want}}
		}
		r := a.ReportWith(snapshot(costlySlides))
		if got := pasted(t, r).Rules; !slices.Equal(got, want) {
			t.Errorf("%s: the rules are %+v, want %+v\n%s", name, got, want, r.Text())
		}
	}
}

func TestAllRemediesFitInOneConfig(t *testing.T) {
	cfg := settings(1 << 20)
	cfg.Rules = []config.Rule{{Match: "s*", MaxAge: time.Minute}}
	a := New(cfg)
	slideAll(a, "sess:#", time.Hour, 0)
	waitInTurn(a, start, "rate:#")
	gain := costlySlides
	gain.Unsaved[status.NeedOrder] = orderWaits
	want := []config.Rule{
		{Match: "sess:*", MaxAge: time.Minute, TTLSlack: time.Minute},
		cfg.Rules[0],
		{Match: "rate:*", Order: config.OrderNode},
	}
	if got := pasted(t, a.ReportWith(snapshot(gain))).Rules; !slices.Equal(got, want) {
		t.Errorf("the rules are %+v, want %+v", got, want)
	}
}

func TestSlackAdviceInPatternsNamesNoSession(t *testing.T) {
	a := New(settings(1 << 20))
	slideAll(a, "sess:topsecret", time.Hour, 0)
	text := a.ReportInPatterns(snapshot(costlySlides)).Text()
	if strings.Contains(text, "topsecret") || !strings.Contains(text, "ttl-slack") {
		t.Error(text)
	}
}

func TestAdviceProposesPingAndInfoWhenTheyAreWhatIsLeft(t *testing.T) {
	const present = config.LocalHandshakes
	for _, test := range []struct {
		waits []string
		want  config.Local // 0 for no advice
	}{
		{[]string{"ping", "info"}, present | config.LocalPing | config.LocalInfo},
		{[]string{"info", "info", "set"}, present | config.LocalInfo},
		{[]string{"ping", "set", "incr", "del"}, 0},
	} {
		cfg := settings(1 << 20)
		cfg.AnswerLocally = present
		a := New(cfg)
		for n := range 200 {
			a.Waited(test.waits[n%len(test.waits)], nil, start+time.Duration(n)*time.Second/100)
		}
		r := a.ReportWith(snapshot(Gain{Saved: 7100, Unsaved: needs{status.NeedCommand: 200}}))
		var got config.Local
		if strings.Contains(r.Text(), "answer-locally") {
			got = pasted(t, r).AnswerLocally
		}
		if got != test.want {
			t.Errorf("after %q the advice is for %v, want %v:\n%s", test.waits, got, test.want, r.Text())
		}
	}
}

func TestAdviceProposesTheModuleReadsThatAreForwarded(t *testing.T) {
	for _, test := range []struct{ listed, forwarded, want []string }{
		{nil, []string{"json.get", "BF.EXISTS", "JSON.SET"}, []string{"JSON.GET", "BF.EXISTS"}},
		{[]string{"CF.EXISTS"}, []string{"bf.exists"}, []string{"CF.EXISTS", "BF.EXISTS"}},
		{[]string{"JSON.GET"}, []string{"JSON.GET", "JSON.MGET"}, nil},
	} {
		cfg := settings(1 << 20)
		cfg.ModuleReads = test.listed
		a := New(cfg)
		for n := range 3000 {
			a.Forwarded([]byte(test.forwarded[n%len(test.forwarded)]))
		}
		r := a.ReportWith(snapshot(Gain{Unsaved: needs{status.NeedCommand: 3000}}))
		if got := pasted(t, r).ModuleReads; !slices.Equal(got, test.want) {
			t.Errorf("after %q the advice is for %q, want %q:\n%s", test.forwarded, got, test.want, r.Text())
		}
	}
}
