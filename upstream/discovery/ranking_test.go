package discovery

import (
	"slices"
	"strings"
	"testing"
)

func names(primary string, epoch int64, replicas ...string) SentinelView {
	return SentinelView{Primary: primary, Epoch: epoch, Replicas: replicas}
}

func (v SentinelView) foundDown() SentinelView {
	v.Down = true
	return v
}

func (v SentinelView) withoutGrant() SentinelView {
	v.Replicas = nil
	v.ReplicasRefused = true
	return v
}

func order(candidates []candidate) string {
	var addresses []string
	for _, c := range candidates {
		addresses = append(addresses, c.address)
	}
	return strings.Join(addresses, " ")
}

func TestTheRankingIsTheSameWhateverAProxyFollowedBefore(t *testing.T) {
	t.Parallel()
	pasts := []candidate{{}, {address: "a"}, {address: "a", epoch: 9}, {address: "b"}, {address: "b", epoch: 9}}
	for _, c := range []struct {
		name  string
		views []SentinelView // of three sentinels
		want  string
	}{
		{"none names a primary", nil, ""},
		{"all agree", []SentinelView{names("a", 0, "b"), names("a", 0, "b"), names("a", 0, "b")}, "a"},
		{"one announces a failover", []SentinelView{names("a", 0, "b"), names("a", 0, "b"), names("b", 1)}, "b a"},
		{"one lags", []SentinelView{names("a", 0, "b"), names("b", 1, "a"), names("b", 1, "a")}, "b a"},
		{"one lags and one is silent", []SentinelView{names("a", 0, "b"), names("b", 1, "a")}, "b a"},
		{"one has missed two failovers", []SentinelView{names("a", 0, "b", "c"), names("b", 1, "a", "c"), names("c", 2)}, "c b a"},
		{"a failover before a new sentinel knows the replica", []SentinelView{names("a", 0), names("a", 0, "b"), names("b", 1)}, "b a"},
		{"a failover where replicas may not be listed", []SentinelView{names("a", 0).withoutGrant(), names("a", 0).withoutGrant(), names("b", 1)}, "b a"},
		{"a rolling recreation", []SentinelView{names("a", 5, "b"), names("a", 0, "b"), names("a", 0)}, "a"},
		{"one is recreated with the address of an old primary", []SentinelView{names("a", 0), names("b", 5, "a"), names("b", 5, "a")}, "b a"},
		{"one is given another server", []SentinelView{names("a", 0), names("a", 0), names("b", 0)}, "a b"},
		{"two are given another server", []SentinelView{names("a", 0), names("b", 0), names("b", 0)}, "b a"},
		{"two are given the former replica", []SentinelView{names("a", 0, "b"), names("b", 0), names("b", 0)}, "b a"},
		{"one keeps a stale high epoch", []SentinelView{names("a", 5, "b"), names("b", 0, "c"), names("b", 0, "c")}, "b a"},
		{"one keeps a stale high epoch for a dead server", []SentinelView{names("a", 5, "b").foundDown(), names("b", 1, "a"), names("b", 1, "a")}, "b a"},
		{"the majority's server is down, and not replaced yet", []SentinelView{names("a", 0), names("b", 0).foundDown(), names("b", 0).foundDown()}, "b a"},
		{"a tie goes to the server that is up", []SentinelView{names("a", 5).foundDown(), names("b", 0)}, "b a"},
		{"then to the higher epoch", []SentinelView{names("a", 0), names("b", 5)}, "b a"},
		{"then to the lower address", []SentinelView{names("b", 0), names("a", 0)}, "a b"},
		{"the only one that answers is given another server", []SentinelView{names("c", 0)}, "c"},
	} {
		backwards := slices.Clone(c.views)
		slices.Reverse(backwards)
		for _, followed := range pasts {
			for _, views := range [][]SentinelView{c.views, backwards} {
				got := order(rank(views, 3, followed))
				if got != c.want {
					t.Errorf("%s, after %q in epoch %d: the order is %q, want %q", c.name, followed.address, followed.epoch, got, c.want)
				}
			}
		}
	}
}

func TestOnlyAMajorityUndoesAFailover(t *testing.T) {
	t.Parallel()
	followed := candidate{address: "b", epoch: 5}
	lagging := names("a", 4, "b")
	for _, c := range []struct {
		name       string
		views      []SentinelView
		configured int
		want       string
	}{
		{"one of three lags", []SentinelView{lagging}, 3, "b a"},
		{"one of two lags", []SentinelView{lagging}, 2, "b a"},
		{"two of three go back", []SentinelView{lagging, lagging}, 3, "a"},
		{"the only sentinel goes back", []SentinelView{lagging}, 1, "a"},
		{"one of three announces the next failover", []SentinelView{names("a", 6, "b")}, 3, "a"},
		{"one of three has started over", []SentinelView{names("b", 0)}, 3, "b"},
		{"two of five have started over, and one announces a failover", []SentinelView{names("b", 0, "a"), names("a", 1, "b")}, 5, "a b"},
	} {
		got := order(rank(c.views, c.configured, followed))
		if got != c.want {
			t.Errorf("%s: the order is %q, want %q", c.name, got, c.want)
		}
	}
}
