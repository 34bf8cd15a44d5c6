package discovery

// Sentinels can disagree about the primary, and neither a count nor an epoch settles it
// alone. Just after a failover one sentinel is right and the rest lag. After sentinels
// are recreated, or given another server to monitor, epochs start over, and the one with
// the highest is wrong. The two differ in that a failover promotes a replica which the
// lagging sentinels know. So a higher epoch wins only if it names one of the other
// side's replicas, and otherwise the majority does.

import (
	"cmp"
	"slices"
)

// opinion is what one sentinel says at present.
type opinion struct {
	sentinel string
	primary  string
	epoch    int64
	down     bool // the sentinel itself finds that primary dead or demoted
	replicas replicaList
}

// replicaList is the servers to which a sentinel could fail over.
type replicaList struct {
	addresses []string
	withheld  bool // SENTINEL REPLICAS was refused
}

// mayHave errs towards yes, which leaves the choice to the epochs, as sentinels do.
func (l replicaList) mayHave(address string) bool {
	return l.withheld || slices.Contains(l.addresses, address)
}

// candidate is a server that may be the primary.
type candidate struct {
	address    string
	epoch      int64     // the highest under which it is named
	backers    []opinion // empty if it stands only because it is being followed
	superseded bool      // a failover has replaced it with another candidate
}

// rank returns the servers that may be the primary, the likeliest first. The opinions
// are those of the sentinels that name one now, out of the configured number.
//
// The result depends on the opinions alone, so that all proxies agree, with one exception.
// If most sentinels are silent and the rest have missed the failover to the server being
// followed, that server comes first: going back would lose what was written since.
func rank(opinions []opinion, configured int, followed candidate) []candidate {
	candidates := tally(opinions)
	for i, c := range candidates {
		candidates[i].superseded = slices.ContainsFunc(candidates, c.failedOverTo)
	}
	slices.SortFunc(candidates, byLikelihood)

	remembered := candidate{address: followed.address, epoch: followed.epoch}
	stillNamed := slices.ContainsFunc(opinions, func(o opinion) bool { return o.primary == followed.address })
	switch {
	case len(candidates) == 0:
		return nil
	case 2*len(opinions) > configured:
		return candidates
	case stillNamed:
		return candidates // what is said of it now counts, and not the epoch that it had
	case candidates[0].failedOverTo(remembered):
		return slices.Insert(candidates, 0, remembered)
	}
	return candidates
}

// tally groups the opinions by the server that they name.
func tally(opinions []opinion) []candidate {
	var candidates []candidate
	for _, o := range opinions {
		i := slices.IndexFunc(candidates, func(c candidate) bool { return c.address == o.primary })
		if i < 0 {
			i = len(candidates)
			candidates = append(candidates, candidate{address: o.primary})
		}
		c := &candidates[i]
		c.epoch = max(c.epoch, o.epoch)
		c.backers = append(c.backers, o)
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
		return false // more likely an old primary, whose epoch dates from before they started over
	}
	return slices.ContainsFunc(c.backers, func(o opinion) bool { return o.replicas.mayHave(next.address) })
}

// isDown reports whether sentinels name the server, and all of those find it down.
func (c candidate) isDown() bool {
	foundUp := slices.ContainsFunc(c.backers, func(o opinion) bool { return !o.down })
	return len(c.backers) > 0 && !foundUp
}

func byLikelihood(a, b candidate) int {
	return cmp.Or(
		falseFirst(a.superseded, b.superseded),
		cmp.Compare(len(b.backers), len(a.backers)),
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
