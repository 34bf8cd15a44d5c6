package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// On a Cluster, the proxy sends a pipeline's commands for one slot inside a transaction of its own. The
// checker holds each of them to its order within the slot, and to running once.

// setsUnder returns SETs of so many keys under each tag, with the tags taking turns.
func setsUnder(count int, value string, tags ...string) (sets []string) {
	for i := range count {
		for _, tag := range tags {
			sets = append(sets, fmt.Sprint("SET ", tag, i, " ", value))
		}
	}
	return sets
}

// wantOKWithin sends writes as one pipeline, all of which must be acknowledged within so many round trips.
func (c *testClient) wantOKWithin(trips float64, writes []string) {
	f := c.fixture
	f.t.Helper()
	sent := f.world.Now()
	c.send(writes...)
	c.expect(slices.Repeat([]string{"OK"}, len(writes))...)
	if took := float64(f.world.Now()-sent) / float64(2*f.RedisLink.Delay); took > trips+0.25 {
		f.fatalf("the pipeline waited for %.2f trips, want %v", took, trips)
	}
}

func TestAPipelineUnderInterleavedHashTagsTakesOneTrip(t *testing.T) {
	tags := []string{keyOn(0, "k"), keyOn(1, "k"), "{x}", "{y}", "{z}"}
	f := newClusterFixture(t)
	c := f.dial(setsUnder(1, "old", tags...)...)
	c.wantOKWithin(1, setsUnder(50, "new", tags...))
}

func TestABundleFollowsItsSlotToANewOwnerWhole(t *testing.T) {
	tag := keyOn(1, "k")
	f := newClusterFixture(t)
	c := f.dial(setsUnder(1, "old", tag, keyOn(2, "k"))...)
	for m := newMigration(f.system, tag, 2); m.next != migrated; {
		m.takeStep()
	}
	c.wantOKWithin(2, setsUnder(50, "new", tag))
}

func TestABundleKeepsItsOrderAtEachStepOfAMigration(t *testing.T) {
	tag := keyOn(1, "k")
	for steps := range 9 {
		f := newClusterFixture(t)
		c := f.dial(setsUnder(4, "old", tag)...)
		m := newMigration(f.system, tag, 2)
		for range steps {
			m.takeStep()
		}
		c.send(slices.Concat(setsUnder(6, "new", tag), []string{"GET " + tag + "0", "GET " + tag + "3"})...)
		c.expect("OK", "OK", "OK", "OK", "OK", "OK", "new", "new")
	}
}

func TestABundleWhoseKeyMovesAheadOfItsEXECIsSentAgainInOrder(t *testing.T) {
	tag := keyOn(1, "k")
	f := newClusterFixture(t)
	c := f.dial(setsUnder(3, "old", tag)...)
	f.beginMigration(tag, 2)
	f.sleep(time.Millisecond)
	for _, conn := range f.connsTo(f.shards[1]) {
		if !f.shards[1].Tracks(conn.Peer()) {
			continue
		}
		requests := conn.Peer().In()
		requests.Hold()
		c.send(setsUnder(3, "new", tag)...)
		requests.Pass(f.awaitHeld(requests, "EXEC") - 1)
		f.sleep(time.Millisecond)
		newMigration(f.system, tag, 2).moveKey(tag + "1")
		requests.Release()
	}
	c.expect("OK", "OK", "OK")
	c.want("GET "+tag+"1", "new")
}
