package discovery

// Sentinels can disagree about the primary, and neither a count nor an epoch settles it
// alone. Just after a failover one sentinel is right and the rest lag. After sentinels
// are recreated, or given another server to monitor, epochs start over, and the one with
// the highest is wrong. The two differ in that a failover promotes a replica which the
// lagging sentinels know. So a higher epoch wins only if it names one of the other
// side's replicas, and otherwise the majority does.
//
// This file reads no clock and has no connection, so the simulator ranks as the proxy does.

import (
	"cmp"
	"slices"
)

// SentinelView is what one sentinel says at present.
type SentinelView struct {
	Sentinel string // its own address
	Primary  string
	Epoch    int64 // the config epoch under which it names that primary
	Down     bool  // the sentinel itself finds that primary dead or demoted

	Replicas        []string // the servers to which it could fail over
	ReplicasRefused bool     // it has refused SENTINEL REPLICAS
}

// mayHaveReplica errs towards yes, which leaves the choice to the epochs, as sentinels do.
func (v SentinelView) mayHaveReplica(address string) bool {
	return v.ReplicasRefused || slices.Contains(v.Replicas, address)
}

// Ranker chooses a primary by the ranking alone, as a SentinelWatcher does that may not ask a
// server for its role. Its zero value follows no server yet.
type Ranker struct{ followed candidate }

// Choose returns the primary to follow from now on, or "" if none has ever been named. The
// views are those of the sentinels that answer, out of the configured number.
func (r *Ranker) Choose(views []SentinelView, configured int) string {
	candidates := rank(views, configured, r.followed)
	if len(candidates) > 0 {
		r.followed = candidates[0]
	}
	return r.followed.address
}

// candidate is a server that may be the primary.
type candidate struct {
	address    string
	epoch      int64          // the highest under which it is named
	votes      []SentinelView // those that name it; empty if it stands only because it is being followed
	superseded bool           // a failover has replaced it with another candidate
}

// rank returns the servers that may be the primary, the likeliest first. The views are
// those of the sentinels that name one now, out of the configured number.
//
// The result depends on the views alone, so that all proxies agree, with one exception.
// If most sentinels are silent and the rest have missed the failover to the server being
// followed, that server comes first: going back would lose what was written since.
func rank(views []SentinelView, configured int, followed candidate) []candidate {
	candidates := tally(views)
	for i, c := range candidates {
		candidates[i].superseded = slices.ContainsFunc(candidates, c.failedOverTo)
	}
	slices.SortFunc(candidates, byLikelihood)

	remembered := candidate{address: followed.address, epoch: followed.epoch}
	stillNamed := slices.ContainsFunc(views, func(view SentinelView) bool { return view.Primary == followed.address })
	switch {
	case len(candidates) == 0:
		return nil
	case 2*len(views) > configured:
		return candidates // most sentinels answer
	case stillNamed:
		return candidates // what is said of it now counts, and not the epoch that it had
	case candidates[0].failedOverTo(remembered):
		return slices.Insert(candidates, 0, remembered)
	}
	return candidates
}

// tally groups the views by the server that they name.
func tally(views []SentinelView) []candidate {
	var candidates []candidate
	for _, view := range views {
		i := slices.IndexFunc(candidates, func(c candidate) bool { return c.address == view.Primary })
		if i < 0 {
			i = len(candidates)
			candidates = append(candidates, candidate{address: view.Primary})
		}
		c := &candidates[i]
		c.epoch = max(c.epoch, view.Epoch)
		c.votes = append(c.votes, view)
	}
	return candidates
}

// failedOverTo reports whether next looks like the outcome of a failover that c's
// sentinels have not heard of.
func (c candidate) failedOverTo(next candidate) bool {
	switch {
	case next.address == c.address:
		return false
	case next.epoch <= c.epoch:
		return false
	case next.isDown():
		return false // more likely an old primary, whose epoch dates from before the epochs started over
	}
	return slices.ContainsFunc(c.votes, func(view SentinelView) bool { return view.mayHaveReplica(next.address) })
}

// isNamed reports whether any sentinel names the server.
func (c candidate) isNamed() bool { return len(c.votes) > 0 }

// isDown reports whether sentinels name the server, and all of those find it down.
func (c candidate) isDown() bool {
	foundUp := slices.ContainsFunc(c.votes, func(view SentinelView) bool { return !view.Down })
	return c.isNamed() && !foundUp
}

func byLikelihood(a, b candidate) int {
	return cmp.Or(
		falseFirst(a.superseded, b.superseded),
		cmp.Compare(len(b.votes), len(a.votes)),
		falseFirst(a.isDown(), b.isDown()),
		cmp.Compare(b.epoch, a.epoch),
		cmp.Compare(a.address, b.address), // arbitrary, but the same in every proxy
	)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
