package admin

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestMetricsKeepTheirNamesAndReportTheSnapshot(t *testing.T) {
	body := get(t, start(t, busySource(), false)+"/metrics").body
	for line := range strings.Lines(`build_info{version="1.2.3"} 1
ready 1
degraded 1
mode{mode="cache"} 1
mode{mode="bypass"} 0
round_trips_total 800
saved_round_trips_total 700
shadow_round_trips_total 25
added_round_trips_total 26
unsaved_round_trips_total{need="write"} 75
unsaved_round_trips_total{need="miss"} 0
stale_hits_total 22
refills_total 23
read_ahead_total 26
read_ahead_used_total 25
slack_hits_total 27
client_memory_bytes 24
upstream_unknown 0
upstream_state{address="a:1",state="serving"} 1
upstream_state{address="a:1",state="full"} 0
upstream_state{address="b?:2",state="serving"} 0
upstream_state{address="b?:2",state="unreachable"} 1
hits_total 900
misses_total 100
shadow_hits_total 3
self_checks_total 4
mismatches_total 5
writes_total 6
invalidations_total 7
cached_keys 8
used_memory_bytes 9216
maxmemory_bytes 2.68435456e+08
evicted_keys_total 11
expired_keys_total 12
refused_keys_total 13
connected_clients 14
max_clients 20000
rejected_clients_total 15
dropped_clients_total 16
uncached_reads_total{reason="too_large"} 20
uncached_reads_total{reason="rule"} 0
flushes_total{cause="acl"} 21
max_staleness_seconds 1
upstream_up{address="a:1"} 1
upstream_up{address="b?:2"} 0
upstream_connections{address="a:1",kind="line"} 17
upstream_connections{address="a:1",kind="private"} 18
upstream_connections{address="a:1",kind="spare"} 19
upstream_lease_age_seconds{address="a:1"} 0.25
upstream_round_trip_seconds_bucket{le="5e-05"} 1
upstream_round_trip_seconds_bucket{le="0.0001"} 2
upstream_round_trip_seconds_bucket{le="1.6384"} 2
upstream_round_trip_seconds_bucket{le="+Inf"} 3
upstream_round_trip_seconds_sum 60.0001
upstream_round_trip_seconds_count 3
`) {
		if !strings.Contains(body, "\n"+metricPrefix+line) {
			t.Errorf("/metrics lacks %s", line)
		}
	}
}

func readFile(t *testing.T, pathInRepository string) string {
	t.Helper()
	content, err := os.ReadFile("../../" + pathInRepository)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestEveryMetricThatTheDashboardAlertsAndManualNameExists(t *testing.T) {
	body := get(t, start(t, busySource(), false)+"/metrics").body
	for _, path := range []string{"deploy/grafana/nearside.json", "deploy/prometheus/alerts.yaml", "docs/monitoring.md"} {
		names := regexp.MustCompile(`\b(nearside|process|go)_\w+`).FindAllString(readFile(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(body) {
				t.Errorf("%s names %s, which does not exist", path, name)
			}
		}
	}
}

func TestTheManualListsEveryMetricLabelValueAndAlert(t *testing.T) {
	manual := readFile(t, "docs/monitoring.md")
	text := get(t, start(t, busySource(), false)+"/metrics").body + readFile(t, "deploy/prometheus/alerts.yaml")
	for _, match := range regexp.MustCompile(`(?:TYPE (nearside_\w+)|(?:reason|cause|kind|need|state)="(\w+)|alert: (\w+))`).FindAllStringSubmatch(text, -1) {
		if name := strings.Join(match[1:], ""); !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
}
