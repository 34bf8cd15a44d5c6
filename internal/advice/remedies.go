package advice

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/config"
)

// remedies are the settings that would remove waits, other than a policy and a size.
type remedies struct {
	rules    []config.Rule // those in force
	order    orderAdvice
	slack    slackAdvice
	settings []settingAdvice
}

// share returns the share of all round trips that they would save.
func (m remedies) share() float64 {
	saved := m.slack.lost
	if len(m.order.causes) > 0 {
		saved += m.order.lost
	}
	for _, setting := range m.settings {
		saved += setting.share
	}
	return saved
}

// addTo appends them to a report's recommendation and YAML.
func (m remedies) addTo(r *Report) {
	rules := proposedRules{all: slices.Clone(m.rules)}
	m.order.addTo(r, &rules)
	m.slack.addTo(r, &rules)
	for _, setting := range m.settings {
		r.Verdict = VerdictChange
		r.Recommendation += " " + setting.text
		r.addSetting(setting.name + ": " + setting.value)
	}
	if rules.changed {
		r.addSetting(rules.yaml())
	}
}

// addSetting adds a setting under cache to the YAML.
func (r *Report) addSetting(text string) { r.YAML = cmp.Or(r.YAML, "cache:\n") + "  " + text + "\n" }

// settingAdvice is a new value for one setting, which would save a share of all round trips.
type settingAdvice struct {
	name, value string
	share       float64
	text        string
}

// localAdvice proposes to answer PING and INFO locally, if they are most of what still waits.
func localAdvice(waits []Wait, waited float64, present config.Local) []settingAdvice {
	kinds := map[string]config.Local{"PING": config.LocalPing, "INFO": config.LocalInfo}
	var added config.Local
	var saved float64
	for _, w := range waits {
		if kind := kinds[w.Command] &^ present; kind != 0 {
			added |= kind
			saved += w.Share
		}
	}
	if saved < worthNaming || saved < waited/2 {
		return nil
	}
	names := strings.Split(strings.Trim(added.String(), "[]"), ", ")
	const format = "Most of the waits that are left are for %s (%s). With %s in answer-locally they would go, " +
		"and such a reply may then be as old as max-staleness."
	text := fmt.Sprintf(format, strings.ToUpper(strings.Join(names, "/")), Percent(saved), strings.Join(names, " and "))
	return []settingAdvice{{name: "answer-locally", value: (present | added).String(), share: saved, text: text}}
}

// safeModuleReads are the modules' commands that are known to suit module-reads.
var safeModuleReads = [...]string{"JSON.GET", "BF.EXISTS"}

// moduleCounts has a count for each of safeModuleReads.
type moduleCounts [len(safeModuleReads)]uint64

// Forwarded records that Redis has run a command that the proxy does not know. It does not keep the name.
func (a *Advisor) Forwarded(name []byte) {
	for i, read := range safeModuleReads {
		if bytes.EqualFold(name, []byte(read)) {
			a.mu.Lock()
			a.moduleReads[i]++
			a.mu.Unlock()
		}
	}
}

// moduleAdvice proposes module-reads for those of safeModuleReads that are being forwarded.
func moduleAdvice(gain Gain, cfg *config.Cache) []settingAdvice {
	present := cfg.ModuleReads
	var added []string
	var forwarded uint64
	for i, read := range safeModuleReads {
		isListed := slices.ContainsFunc(present, func(name string) bool { return strings.EqualFold(name, read) })
		if gain.moduleReads[i] > 0 && !isListed {
			added = append(added, read)
			forwarded += gain.moduleReads[i]
		}
	}
	// A pipeline is one round trip, however many of them it has.
	saved := min(gain.share(forwarded), gain.waited())
	if saved < worthNaming || len(present)+len(added) > command.MaxModuleReads {
		return nil
	}
	text := fmt.Sprintf("Up to %s of round trips wait for %s, which module-reads would cache.",
		Percent(saved), strings.Join(added, " and "))
	value := "[" + strings.Join(slices.Concat(present, added), ", ") + "]"
	return []settingAdvice{{name: "module-reads", value: value, share: saved, text: text}}
}
