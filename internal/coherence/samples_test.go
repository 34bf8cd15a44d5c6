package coherence

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// newSampledConn returns a connection whose user may run neither of the polls.
func newSampledConn(t *testing.T) *conn {
	c := newConn(t)
	c.state.Polled(0)
	c.Grants.Until = 0
	return c
}

func (c *conn) nextRound() (requests []string) {
	for _, sample := range c.NextSamples(c.now) {
		requests = append(requests, decode(sample.Request)...)
	}
	return requests
}

func (c *conn) wantRound(want ...string) {
	c.t.Helper()
	if got := c.nextRound(); !slices.Equal(got, want) {
		c.t.Errorf("the round has %q, want %q", got, want)
	}
}

func TestWithoutPollsHitsNeedARecentRoundOfSamples(t *testing.T) {
	c := newSampledConn(t)
	c.cache("a", "1")
	c.wantMiss("GET a")
	c.Sampled(c.now)
	c.wait(PollLife - 1)
	c.ping()
	c.wantHit("GET a", bulk("1"))
	c.wait(1)
	c.wantMiss("GET a")
	c.wantIn(AfterBarrier, "GET a", "")
}

func TestWithPollsNoSamplesAreTaken(t *testing.T) {
	c := newConn(t)
	c.cache("a", "1")
	c.SampleHit(c.plan("GET a"), 1, c.now)
	c.wantRound()
}

func TestWithPollsAClusterTakesOnlyItsSmallestSample(t *testing.T) {
	c := newProxy(t).clusterNode().connect()
	c.cache("page:1", "a long value")
	c.cache("flag:1", "1")
	c.wantRound("GET flag:1")
}

func TestARoundHasTheOldestReadOfEachCommandAndPattern(t *testing.T) {
	c := newSampledConn(t)
	c.cache("user:1", "x")
	c.cache("user:2", "x")
	c.fill("STRLEN user:2", noTTL, integer(1))
	c.cache("app/7/public", "x")
	c.cache("app/7/secret", "x")
	c.fill("MGET tenant1:post tenant2:post", noTTL, noTTL, array(bulk("x"), bulk("x")))
	c.wantRound(
		"GET user:1", "STRLEN user:2", "GET app/7/public", "GET app/7/secret", "GET tenant1:post", "GET tenant2:post",
	)
}

func TestAPatternKeepsASampleUntilItsEntriesWouldHaveEnded(t *testing.T) {
	c := newSampledConn(t)
	c.cache("user:1", "x")
	c.cache("user:2", "x")
	c.invalidate("user:1")
	c.wantRound("GET user:2")
	c.invalidate("user:2")
	c.wantRound("GET user:2") // it still shows whether the user may read such keys
	c.wait(maxAge)
	c.wantRound()

	c.cache("user:3", "x")
	c.flush()
	c.wantRound()
}

func TestASampleIsPresentAndSmallIfItCanBe(t *testing.T) {
	c := newSampledConn(t)
	c.fill("GET user:1", noSuchKey, null)
	c.cache("user:2", strings.Repeat("x", 2*largeSample))
	c.wantRound("GET user:2")
	c.cache("user:3", "x")
	c.wantRound("GET user:3")
}

func TestARecentHitIsInTheNextRoundOnly(t *testing.T) {
	c := newSampledConn(t)
	c.cache("user:1", "x")
	c.cache("user:2", "x")
	for _, request := range []string{"GET user:1", "GET user:2", "GET user:2"} {
		c.SampleHit(c.plan(request), len(bulk("x")), c.now)
	}
	c.wantRound("GET user:1", "GET user:2")
	c.wantRound("GET user:1")
}

func TestIDsThatLookLikeWordsRotateAndCrowdOutNoOtherPattern(t *testing.T) {
	const slugs = maxSiblings + 2*overflowPerRound
	c := newSampledConn(t)
	for i := range slugs {
		c.cache(fmt.Sprintf("slug:%c%c", 'a'+i/26, 'a'+i%26), "x")
	}
	c.cache("user:1", "x")

	sampled := map[string]bool{}
	for range 2 {
		round := c.nextRound()
		if len(round) != maxSiblings+1+overflowPerRound || !slices.Contains(round, "GET user:1") {
			t.Errorf("a round has %q", round)
		}
		for _, request := range round {
			sampled[request] = true
		}
	}
	if len(sampled) != slugs+1 {
		t.Errorf("two rounds cover %d keys, want %d", len(sampled), slugs+1)
	}
}
