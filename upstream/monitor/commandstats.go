package monitor

import (
	"strings"

	"github.com/nearside/nearside/internal/dialect"
)

// commandStats is INFO commandstats, by command.
type commandStats map[string]commandStat

type commandStat struct{ calls, micros int64 }

func commandStatsOf(info dialect.Info) commandStats {
	stats := commandStats{}
	for field, value := range info.Fields() {
		if name, isCommand := strings.CutPrefix(field, "cmdstat_"); isCommand {
			stats[name] = commandStat{calls: value.Part("calls").Int(), micros: value.Part("usec").Int()}
		}
	}
	return stats
}

// configuredSince reports whether CONFIG SET has been counted since the earlier figures.
func (stats commandStats) configuredSince(earlier commandStats) bool {
	return stats["config|set"] != earlier["config|set"]
}

// hidesConfigSet reports whether CONFIG SET is counted together with CONFIG GET, as it is before 7.0.
func (stats commandStats) hidesConfigSet() bool { return stats["config"].calls > 0 }

// mayHaveSwappedSince reports whether SWAPDB has run since the earlier figures, or whether CONFIG
// RESETSTAT has, which would hide it.
func (stats commandStats) mayHaveSwappedSince(earlier commandStats) bool {
	switch {
	case earlier == nil:
		return true // there is nothing to compare with
	case stats["swapdb"] != earlier["swapdb"]:
		return true
	case stats["config|resetstat"] != earlier["config|resetstat"]:
		return true
	case len(stats) > 0 && stats["info"].calls <= earlier["info"].calls:
		return true // the earlier poll's own INFO has gone from the count
	}
	for name, stat := range earlier {
		if stats[name].calls < stat.calls {
			return true // only a reset makes a count fall
		}
	}
	return false
}
