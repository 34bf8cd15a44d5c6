package upstream

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/internal/tracking"
)

const (
	// maxKeysEvery is how often Redis is asked for its tracking-table-max-keys.
	maxKeysEvery = 30 * time.Second
	// soonestAudit is the least time between two audits, while many keys join the table.
	soonestAudit = 5 * time.Millisecond
	// tableWarningEvery is how often the log repeats a warning about the table.
	tableWarningEvery = 10 * time.Minute
)

// table follows a node's tracking table for its budget, through the audits.
type table struct {
	budget     tracking.Budget
	maxKeys    int64
	maxKeysDue time.Duration
	warned     map[string]time.Duration // when each warning was last given
}

func (t *table) learnMaxKeys(setting resp.Reply, now time.Duration) {
	t.maxKeysDue = now + maxKeysEvery
	if setting.Len() == 2 {
		t.maxKeys, _ = resp.ParseInt(setting.At(1).Text())
	}
}

// measureTable takes in a reply to INFO.
func (n *Node) measureTable(info resp.Reply) {
	figures, described := tracking.ParseInfo(string(info.Text()), n.table.maxKeys)
	if !described {
		n.table.budget.Blind()
		return
	}
	n.table.budget.Measured(figures)
	switch u, _ := n.tableUsage(); {
	case u.Spent():
		n.warnOfTable("the budget for Redis's tracking table is spent, so few new keys are cached", zap.String("remedy", u.Remedy()))
	case u.Tight():
		n.warnOfTable("half of the budget for Redis's tracking table is used, so a key is cached only once it has been found present",
			zap.String("remedy", u.Remedy()))
	case u.NearMaxKeys():
		n.warnOfTable("Redis's tracking table is near tracking-table-max-keys, past which unchanged keys are invalidated",
			zap.Int64("keys", figures.Keys), zap.Int64("limit", figures.MaxKeys))
	}
}

func (n *Node) tableUsage() (u tracking.Usage, known bool) {
	return n.table.budget.Usage(n.env.Config.Cache.TrackingShare)
}

// TrackingIsTight reports whether a first read is no longer cached.
func (n *Node) TrackingIsTight() bool {
	u, known := n.tableUsage()
	return known && u.Tight()
}

func (n *Node) warnOfTable(message string, fields ...zap.Field) {
	now := n.env.Host.Now()
	if last, given := n.table.warned[message]; given && now-last < tableWarningEvery {
		return
	}
	n.table.warned[message] = now
	n.log.Warn(message, fields...)
}

// RefreshTrackingBudget asks INFO ahead of the next audit, if fills would have to wait for that.
func (n *Node) RefreshTrackingBudget(now time.Duration) {
	au := &n.auditor
	if !au.running && now-au.started > soonestAudit && n.table.budget.WantsInfo(n.env.Config.Cache.TrackingShare) {
		au.start()
	}
}

// reportTable describes the table, and says so if its budget is spent.
func (n *Node) reportTable() (report status.TrackingTable, degraded []string) {
	u, known := n.tableUsage()
	if !known {
		return report, nil
	}
	if u.Spent() && len(n.lines) > 0 && n.env.Config.Cache.AnyTracked() {
		degraded = append(degraded, fmt.Sprintf("few new keys are cached from %s, because the budget for its tracking table is spent: %s",
			n.Address.Addr, u.Remedy()))
	}
	return status.TrackingTable{Bytes: u.Bytes, Budget: u.Budget, Share: u.Share}, degraded
}
