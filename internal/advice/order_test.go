package advice

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

const orderWaits = 3000

var costlyOrder = Gain{Saved: 7000, Unsaved: needs{status.NeedOrder: orderWaits}}

// keyOf writes a number for # in a form, and a word for @. The form "" is no key.
func keyOf(form string, n int) []byte {
	if form == "" {
		return nil
	}
	word := string([]byte{'a' + byte(n%26), 'a' + byte(n/26%26), 'a' + byte(n/676%26)})
	return []byte(strings.NewReplacer("#", fmt.Sprint(n), "@", word).Replace(form))
}

// waitInTurn makes reads wait after INCRs of keys of each form in turn.
func waitInTurn(a *Advisor, now time.Duration, forms ...string) {
	for n := range orderWaits {
		a.WaitedForOrder("incr", keyOf(forms[n%len(forms)], n), now)
	}
}

// pasted returns the settings that a report's YAML gives.
func pasted(t *testing.T, r Report) config.Cache {
	t.Helper()
	cfg, err := config.Parse("advice", []byte(r.YAML))
	if err != nil {
		t.Fatalf("%v:\n%s", err, r.YAML)
	}
	return cfg.Cache
}

func TestAdviceNamesWhatOrderCostsAndGivesTheRule(t *testing.T) {
	a := New(settings(1 << 20))
	waitInTurn(a, start, "rate:#")
	r := a.ReportWith(snapshot(costlyOrder))
	for _, want := range []string{"costs 30.0% of round trips", "INCR rate:* (30.0%)", `- {match: "rate:*", order: node}`, orderCaveat} {
		if !strings.Contains(r.Text(), want) {
			t.Errorf("the advice lacks %q:\n%s", want, r.Text())
		}
	}
}

func TestTheProposedRulesAreNarrowAndSpareTheKeys(t *testing.T) {
	for _, test := range []struct{ forms, want []string }{
		{[]string{"rate:@"}, []string{"rate:*"}},
		{[]string{"app:rate:@", "app:lock:#", "app:jobs"}, []string{"app:jobs", "app:lock:*", "app:rate:*"}},
		{[]string{"@:hits"}, []string{"*:hits"}},
		{[]string{"counter", "counter", "@"}, []string{"counter"}},
		{[]string{"rate:#", "rate:#", ""}, []string{"rate:*"}},
		{[]string{`a[b]*"\:#`}, []string{`a\[b\]\*"\\:*`}},
		{[]string{"東\xff${x}:#"}, []string{"東??{x}:*"}},
	} {
		a := New(settings(1 << 20))
		waitInTurn(a, start, test.forms...)
		cfg := pasted(t, a.ReportWith(snapshot(costlyOrder)))
		var got []string
		for _, rule := range cfg.Rules {
			got = append(got, rule.Match)
		}
		slices.Sort(got)
		if !slices.Equal(got, test.want) {
			t.Errorf("%q: the rules are for %q, want %q", test.forms, got, test.want)
		}
		if cfg.Order != config.OrderAll || cfg.OrderFor(keyOf(test.forms[0], 1)) != config.OrderNode {
			t.Errorf("%q: the order is %v, with the rules %v", test.forms, cfg.Order, cfg.Rules)
		}
	}
}

func TestRepliesThatNoRuleCanMatchGetTheTopLevelSetting(t *testing.T) {
	for _, form := range []string{"", "#"} {
		a := New(settings(1 << 20))
		waitInTurn(a, start, form)
		cfg := pasted(t, a.ReportWith(snapshot(costlyOrder)))
		if cfg.Order != config.OrderNode || len(cfg.Rules) > 0 {
			t.Errorf("%q: the order is %v, with the rules %v", form, cfg.Order, cfg.Rules)
		}
	}
}

func TestAProposedRuleKeepsWhatTheRulesInForceSay(t *testing.T) {
	cfg := settings(1 << 20)
	cfg.Rules = []config.Rule{{Match: "app:rate:1*", Mode: config.ModeBypass}, {Match: "app:*", MaxAge: time.Second}}
	a := New(cfg)
	waitInTurn(a, start, "app:rate:#")
	want := []config.Rule{
		{Match: "app:rate:1*", Mode: config.ModeBypass, Order: config.OrderNode},
		{Match: "app:rate:*", MaxAge: time.Second, Order: config.OrderNode},
		{Match: "app:*", MaxAge: time.Second},
	}
	got := pasted(t, a.ReportWith(snapshot(costlyOrder))).Rules
	if !slices.Equal(got, want) {
		t.Errorf("the rules are %v, want %v", got, want)
	}
}

func TestNoRuleIsProposedWhereItWouldGainLittle(t *testing.T) {
	for _, test := range []struct {
		name  string
		waits int
		gain  Gain
	}{
		{"few hits are lost", 100, Gain{Saved: 9900, Unsaved: needs{status.NeedOrder: 100}}},
		{"the waits are within one node", 10, costlyOrder},
		{"the proxy would still not pay", 200, Gain{Saved: 100, Unsaved: needs{status.NeedOrder: 200, status.NeedWrite: 9700}}},
		{"there is little traffic", 50, Gain{Saved: 50, Unsaved: needs{status.NeedOrder: 50}}},
	} {
		a := New(settings(1 << 20))
		for range test.waits {
			a.WaitedForOrder("incr", []byte("rate:1"), start)
		}
		text := a.ReportWith(snapshot(test.gain)).Text()
		if strings.Contains(text, "order: node") {
			t.Errorf("%s:\n%s", test.name, text)
		}
	}
}

func TestAProxyThatOnlyOrderHoldsBackIsNotWrittenOff(t *testing.T) {
	a := New(settings(1 << 20))
	waitInTurn(a, start, "rate:#")
	r := a.ReportWith(snapshot(Gain{Saved: 30, Unsaved: needs{status.NeedOrder: orderWaits}}))
	if r.Verdict != VerdictChange || strings.Contains(r.Recommendation, "Leave") {
		t.Errorf("%s: %s", r.Verdict, r.Text())
	}
}

func TestOldCausesAreForgotten(t *testing.T) {
	cfg := settings(1 << 20)
	a := New(cfg)
	waitInTurn(a, start, "old:#")
	waitInTurn(a, start+5*time.Minute, "new:#")
	text := a.ReportWith(snapshot(costlyOrder)).Text()
	if strings.Contains(text, "old:") || len(a.order.replies) > reservoirSize {
		t.Errorf("from %d replies:\n%s", len(a.order.replies), text)
	}
	cfg.Rules = []config.Rule{{Match: "new:*", Order: config.OrderNode}}
	a.Configure(cfg)
	text = a.ReportWith(snapshot(costlyOrder)).Text()
	if strings.Contains(text, "order: node") {
		t.Errorf("the rule is proposed again:\n%s", text)
	}
}

func TestEveryNeedHasWords(t *testing.T) {
	if slices.Contains(needWords[:], "") {
		t.Errorf("%q", needWords)
	}
}
