package monitor

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
)

// tableWarningInterval is how often the log repeats a warning about the table.
const tableWarningInterval = 10 * time.Minute

// TrackingTable follows the table in which a server keeps the tracked keys. The Poller measures it.
type TrackingTable struct {
	// Budget decides which keys may join the table.
	Budget tracking.Budget

	env    *Env
	warned map[string]time.Duration // when each warning was last given
}

// NewTrackingTable returns a table that has yet to be measured.
func NewTrackingTable(env *Env) *TrackingTable {
	return &TrackingTable{env: env, warned: map[string]time.Duration{}}
}

func (t *TrackingTable) usage() (usage tracking.Usage, known bool) {
	return t.Budget.Usage(t.env.Config().Cache.TrackingShare)
}

// Tight reports whether so much of the budget is used that a key is not cached at its first read.
func (t *TrackingTable) Tight() bool {
	usage, known := t.usage()
	return known && usage.Tight()
}

// Spent reports whether the whole budget is used.
func (t *TrackingTable) Spent() bool {
	usage, known := t.usage()
	return known && usage.Spent()
}

// Report describes the table. The note is empty unless the budget is Spent.
func (t *TrackingTable) Report() (report status.TrackingTable, note string) {
	usage, known := t.usage()
	if !known {
		return report, ""
	}
	if usage.Spent() {
		note = fmt.Sprintf("few new keys are cached from %s, because the budget for its tracking table is spent: %s",
			t.env.Address, usage.Remedy())
	}
	return status.TrackingTable{Bytes: usage.Bytes, Budget: usage.Budget, Share: usage.Share}, note
}

func (t *TrackingTable) measure(info dialect.Info, maxKeys int64) {
	figures, described := tracking.TableOf(info, maxKeys)
	if !described {
		t.Budget.NoteUnmeasurable()
		return
	}
	t.Budget.Measured(figures)
	usage, _ := t.usage()
	switch {
	case usage.Spent():
		t.warn("the budget for Redis's tracking table is spent, so few new keys are cached",
			zap.String("remedy", usage.Remedy()))
	case usage.Tight():
		t.warn("half of the budget for Redis's tracking table is used, "+
			"so a key is cached only once it has been found present",
			zap.String("remedy", usage.Remedy()))
	case usage.NearMaxKeys():
		t.warn("Redis's tracking table is near tracking-table-max-keys, past which unchanged keys are invalidated",
			zap.Int64("keys", figures.Keys), zap.Int64("limit", figures.MaxKeys))
	}
}

func (t *TrackingTable) warn(message string, fields ...zap.Field) {
	now := t.env.Host.Now()
	if last, given := t.warned[message]; given && now-last < tableWarningInterval {
		return
	}
	t.warned[message] = now
	t.env.Log.Warn(message, fields...)
}
