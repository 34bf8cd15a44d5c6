package discovery

import (
	"slices"
	"strings"
	"testing"
)

func names(primary string, epoch int64, replicas ...string) Opinion {
	return Opinion{Primary: primary, Epoch: epoch, Replicas: replicas}
}

func (v Opinion) foundDown() Opinion {
	v.Down = true
	return v
}

func (v Opinion) withoutGrant() Opinion {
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
		views []Opinion // of three sentinels
		want  string
	}{
		{"none names a primary", nil, ""},
		{"all agree", []Opinion{names("a", 0, "b"), names("a", 0, "b"), names("a", 0, "b")}, "a"},
		{"one announces a failover", []Opinion{names("a", 0, "b"), names("a", 0, "b"), names("b", 1)}, "b a"},
		{"one lags", []Opinion{names("a", 0, "b"), names("b", 1, "a"), names("b", 1, "a")}, "b a"},
		{"one lags and one is silent", []Opinion{names("a", 0, "b"), names("b", 1, "a")}, "b a"},
		{"one has missed two failovers", []Opinion{names("a", 0, "b", "c"), names("b", 1, "a", "c"), names("c", 2)}, "c b a"},
		{"a failover before a new sentinel knows the replica", []Opinion{names("a", 0), names("a", 0, "b"), names("b", 1)}, "b a"},
		{"a failover where replicas may not be listed", []Opinion{names("a", 0).withoutGrant(), names("a", 0).withoutGrant(), names("b", 1)}, "b a"},
		{"a rolling recreation", []Opinion{names("a", 5, "b"), names("a", 0, "b"), names("a", 0)}, "a"},
		{"one is recreated with the address of an old primary", []Opinion{names("a", 0), names("b", 5, "a"), names("b", 5, "a")}, "b a"},
		{"one is given another server", []Opinion{names("a", 0), names("a", 0), names("b", 0)}, "a b"},
		{"two are given another server", []Opinion{names("a", 0), names("b", 0), names("b", 0)}, "b a"},
		{"two are given the former replica", []Opinion{names("a", 0, "b"), names("b", 0), names("b", 0)}, "b a"},
		{"one keeps a stale high epoch", []Opinion{names("a", 5, "b"), names("b", 0, "c"), names("b", 0, "c")}, "b a"},
		{"one keeps a stale high epoch for a dead server", []Opinion{names("a", 5, "b").foundDown(), names("b", 1, "a"), names("b", 1, "a")}, "b a"},
		{"the majority's server is down, and not replaced yet", []Opinion{names("a", 0), names("b", 0).foundDown(), names("b", 0).foundDown()}, "b a"},
		{"a tie goes to the server that is up", []Opinion{names("a", 5).foundDown(), names("b", 0)}, "b a"},
		{"then to the higher epoch", []Opinion{names("a", 0), names("b", 5)}, "b a"},
		{"then to the lower address", []Opinion{names("b", 0), names("a", 0)}, "a b"},
		{"the only one that answers is given another server", []Opinion{names("c", 0)}, "c"},
	} {
		backwards := slices.Clone(c.views)
		slices.Reverse(backwards)
		for _, followed := range pasts {
			for _, views := range [][]Opinion{c.views, backwards} {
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
		views      []Opinion
		configured int
		want       string
	}{
		{"one of three lags", []Opinion{lagging}, 3, "b a"},
		{"one of two lags", []Opinion{lagging}, 2, "b a"},
		{"two of three go back", []Opinion{lagging, lagging}, 3, "a"},
		{"the only sentinel goes back", []Opinion{lagging}, 1, "a"},
		{"one of three announces the next failover", []Opinion{names("a", 6, "b")}, 3, "a"},
		{"one of three has started over", []Opinion{names("b", 0)}, 3, "b"},
		{"two of five have started over, and one announces a failover", []Opinion{names("b", 0, "a"), names("a", 1, "b")}, 5, "a b"},
	} {
		got := order(rank(c.views, c.configured, followed))
		if got != c.want {
			t.Errorf("%s: the order is %q, want %q", c.name, got, c.want)
		}
	}
}
