package topology

import (
	"testing"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/upstream"
)

const lastSlot = hashslot.Count - 1

// halves is a View in which a:1 and b:1 have half of the slots each.
var halves = view(owns("a:1", 0, 8191), owns("b:1", 8192, lastSlot))

func TestTheFirstConfiguredServerThatIsUpStandsInUntilOneSaysWhatItIs(t *testing.T) {
	run(t, servers("a:1", "b:1"),
		wantState(guessing),
		wantPrimaries("a:1"),
		wantReport("unknown", "", ""),

		dies("a:1"),
		wantPrimaries("b:1"),

		standsAlone("b:1"),
		wantState(standalone),
		wantReport("standalone", "", ""),

		standsAlone("a:1"),
		wantPrimaries("b:1"),
	)
}

func TestCommandsWaitForAClustersFirstView(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		wantState(awaitingSlots),
		wantPrimaries(""),
		wantReport("unknown", "no node has described the Cluster yet", ""),
		await("client"),

		view(Member{Address: "a:1"}),
		wantWait("client", "waiting"),

		halves,
		wantState(clustered),
		wantWait("client", "released"),
		wantOwner(8191, "a:1"),
		wantOwner(8192, "b:1"),
		wantReport("cluster", "", ""),
	)
}

func TestAWaitForASilentSeedEndsAsAnySilenceDoes(t *testing.T) {
	run(t, servers("a:1", "b:1"),
		isInCluster("b:1"),
		await("client"),
		pass(4*time.Second),
		wantWait("client", "waiting"),
		pass(time.Second),
		wantWait("client", upstream.ErrNoAnswer.Error()),
	)
}

func TestOnlyAChangeOfOwnersMakesANewTopology(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,

		halves,
		wantSameTopology,

		view(owns("a:1", 0, 8191), owns("b:1", 8192, lastSlot), Member{Address: "replica:1"}),
		wantSameTopology,
		wantNodes("a:1 b:1"),

		view(owns("a:1", 0, 99), owns("b:1", 100, lastSlot)),
		wantOwner(99, "a:1"),
		wantOwner(100, "b:1"),
	)
}

func TestAFailoverKeepsThePrimariesOrder(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,
		view(owns("b:1", 8192, lastSlot), owns("z:1", 0, 8191)),
		wantPrimaries("z:1 b:1"),
	)
}

func TestAViewThatCannotBeTrustedLeavesTheRoutesAndIsReported(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,
		learn(View{Problem: "no quorum", MissingGrants: []string{"no grant"}}),
		wantSameTopology,
		wantReport("cluster", "", "no grant; no quorum"),
	)
}

func TestACommandWithoutKeysAvoidsANodeThatIsOverdue(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,
		wantOwner(hashslot.None, "a:1"),

		learn(View{Overdue: []string{"a:1"}}),
		wantOwner(hashslot.None, "b:1"),
		wantOwner(0, "a:1"),

		halves,
		wantOwner(hashslot.None, "a:1"),
	)
}

func TestANodeWithoutSlotsIsClosedOnlyOnceItIsGone(t *testing.T) {
	onlyB := owns("b:1", 0, lastSlot)
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,

		view(onlyB),
		wantNodes("a:1 b:1"),

		dies("a:1"),
		view(onlyB, Member{Address: "a:1", Migrations: "[5-<-b]"}),
		wantNodes("a:1 b:1"),

		view(onlyB),
		wantNodes("b:1"),
	)
}

func TestMovedChangesTheOwnerUntilTheNextView(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,

		redirects("a:1", "MOVED 5 c:1"),
		wantTarget(5, ""),
		wantOwner(5, "c:1"),
		wantOwner(6, "a:1"),
		wantEarlyPoll(true),

		halves,
		wantOwner(5, "a:1"),

		redirects("b:1", "MOVED 5 a:1"),
		wantSameTopology,
		wantEarlyPoll(false),
	)
}

func TestAskAndTryAgainChangeNoOwner(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,

		redirects("a:1", "ASK 5 b:1"),
		wantTarget(5, "b:1"),
		wantSameTopology,

		redirects("a:1", "TRYAGAIN Multiple keys request during rehashing of slot"),
		wantTarget(1, ""),
		wantSameTopology,
	)
}

func TestARedirectFindsItsNodeByAnyFormOfAddress(t *testing.T) {
	named := owns("name:1", 0, lastSlot)
	named.Aliases = []string{"10.0.0.1:1"}
	run(t, servers("a:1"),
		isInCluster("a:1"),
		view(named),

		redirects("a:1", "ASK 5 10.0.0.1:1"),
		wantTarget(5, "name:1"),

		redirects("a:1", "ASK 5 :2"),
		wantTarget(5, "a:2"),

		redirects("a:1", "ASK 5 ?:3"),
		wantTarget(5, "a:3"),

		redirects("a:1", "ASK 5 ::1:4"),
		wantTarget(5, "[::1]:4"),
		wantNodes("a:1 name:1 a:2 a:3 [::1]:4"),
	)
}

func TestAClusterThatWillNotDescribeItselfIsLearntFromRedirects(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		learn(View{Refused: true}),
		wantPrimaries("a:1"),

		redirects("a:1", "MOVED 5 b:1"),
		learn(View{Refused: true}),
		wantOwner(5, "b:1"),
	)
}

func TestMovedFromASingleServerStartsTheSearchAgain(t *testing.T) {
	run(t, servers("a:1"),
		standsAlone("a:1"),
		takeForCluster(true),
		wantState(standalone),
		pass(0),
		wantState(guessing),
	)
}

func TestAFailoverClosesTheOldPrimary(t *testing.T) {
	run(t, sentinels,
		wantState(awaitingSentinels),
		wantReport("sentinel", "no sentinel has answered yet", ""),
		await("client"),

		sentinelsName("a:1"),
		wantState(sentinelPrimary),
		wantWait("client", "released"),

		sentinelsName("a:1"),
		wantSameTopology,

		sentinelsName("b:1"),
		wantPrimaries("b:1"),
		wantNodes("b:1"),
		takeForCluster(false),
	)
}

func TestAWaitForTheSentinelsEndsWithTheirProblem(t *testing.T) {
	run(t, sentinels,
		await("first"),
		pass(primaryWait/2),
		await("second"),
		sentinelsFail("wrong password"),
		pass(primaryWait/2),
		wantWait("first", "no primary is known: wrong password"),
		wantWait("second", "no primary is known: wrong password"),
	)
}

func TestARestartForgetsAllButTheWaiters(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		halves,
		learn(View{Problem: "no quorum"}),

		restart(sentinels),
		wantNodes(""),
		wantReport("sentinel", "no sentinel has answered yet", ""),
		await("client"),

		halves,
		wantState(awaitingSentinels),

		restart(servers("c:1")),
		wantPrimaries("c:1"),
		wantWait("client", "released"),
	)
}

func TestMovedBeforeTheFirstViewWaitsForIt(t *testing.T) {
	run(t, servers("a:1"),
		isInCluster("a:1"),
		redirects("a:1", "MOVED 5 b:1"),
		wantTarget(5, ""),
		wantState(awaitingSlots),
		wantEarlyPoll(true),

		halves,
		wantOwner(5, "a:1"),
	)
}

func TestAWaitThatHasEndedDoesNotShortenTheNext(t *testing.T) {
	run(t, sentinels,
		await("first"),
		sentinelsName("a:1"),
		pass(primaryWait-time.Millisecond),

		restart(sentinels),
		await("second"),
		pass(primaryWait-time.Millisecond),
		wantWait("second", "waiting"),
		pass(time.Millisecond),
		wantWait("second", "no primary is known: no sentinel has answered yet"),
	)
}
