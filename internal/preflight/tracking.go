package preflight

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/nearside/nearside/internal/dialect"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/tracking"
)

// checkTrackingTable compares the size of Redis's tracking table with the proxy's budget for
// it, and with Redis's own limit.
func checkTrackingTable(srv *server) {
	info, err := srv.askAnyUser("INFO")
	if err != nil {
		return // the missing grant has its own finding
	}
	maxKeys := askMaxTrackedKeys(srv)
	table, described := tracking.TableOf(dialect.InfoOf(info), maxKeys)
	if !described {
		return // the lack of tracking has its own finding
	}

	const subject = "tracking table"
	usage := table.Usage(srv.config.Cache.TrackingShare, tracking.UsualNameSize)
	size := fmt.Sprintf("%d keys, about %s of a budget of %s",
		table.Keys, humanize.IBytes(uint64(usage.Bytes)), humanize.IBytes(uint64(usage.Budget)))
	switch {
	case usage.Spent():
		srv.findings.add(Warn, subject, size+", which is spent, so few new keys are cached", usage.Remedy())
	case usage.Tight():
		srv.findings.add(Warn, subject, size+", so a key is cached only once it has been found present", usage.Remedy())
	case usage.NearMaxKeys():
		detail := fmt.Sprintf("%d keys, near the %d at which Redis invalidates unchanged ones", table.Keys, maxKeys)
		srv.findings.add(Warn, subject, detail, "if that costs hits, raise tracking-table-max-keys")
	default:
		srv.findings.ok(subject, size)
	}
}

// askMaxTrackedKeys returns tracking-table-max-keys, or Redis's default if no user may read it.
func askMaxTrackedKeys(srv *server) int64 {
	setting, err := srv.askAnyUser("CONFIG", "GET", "tracking-table-max-keys")
	if err != nil || setting.Len() != 2 {
		return tracking.DefaultMaxKeys
	}
	maxKeys, _ := resp.ParseInt(setting.At(1).Text())
	return maxKeys
}
