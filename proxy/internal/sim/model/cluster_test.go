package model_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// In a request, K is a key of the slot that moves, and O one of a slot that stays.
var clusterRequests = []string{
	"GET K", "GET K", "GET O", "PTTL K", "MGET K K", "MGET K O",
	"EXISTS K K", "SET K V", "SET K V", "SET O V", "MSET K V K V", "DEL K",
	"ASKING; GET K", "ASKING; SET K V", "ASKING; MGET K K", "ASKING; PING; GET K",
	"ASKING; PTTL K; GET K", "ASKING; WATCH K", "WATCH K",
	"MULTI; SET K V; GET K; EXEC", "ASKING; MULTI; SET K V; GET K; EXEC",
	"MULTI; GET K; GET O; EXEC", "MULTI; PING; EXEC",
	"EVAL " + model.Script + " 1 {m}a GET {m}a", "ASKING; EVAL " + model.Script + " 1 {m}a SET {m}a V", "SELECT 0",
	"SELECT 1", "SWAPDB 0 1",
}

var clusterFillings = map[string][]string{"K": {"{m}a", "{m}b", "{m}c"}, "O": {"a", "b", "c"}, "V": {"1", "x"}}

// clusterTwins is a real Cluster and its model. Client i is connected to node i modulo 3,
// and the first three track keys.
type clusterTwins struct {
	*twins
	nodes []pair
	rng   *rand.Rand
}

func newClusterTwins(t *testing.T) *clusterTwins {
	if !is70 {
		t.Skip("the model's Cluster is that of Redis 7.0")
	}
	d := &clusterTwins{twins: emptyTwins(t), rng: rand.New(rand.NewPCG(1, 0))}
	var servers []*model.Server
	var members []model.Member
	for _, primary := range redistest.StartCluster(t, false).Primaries {
		node := d.addModel(primary)
		d.nodes = append(d.nodes, node)
		servers = append(servers, node.model)
		members = append(members, model.Member{ID: primary.ID(), Address: primary.Addr})
	}
	d.pair = d.nodes[0]
	model.FormCluster(servers, members)
	for _, node := range d.nodes {
		i := d.connect(node)
		d.send(i, "HELLO 3")
		d.send(i, "CLIENT TRACKING ON")
	}
	for _, node := range d.nodes {
		d.connect(node)
	}
	return d
}

// sendRandom sends random requests to all nodes, and compares their descriptions of the Cluster.
func (d *clusterTwins) sendRandom() {
	d.t.Helper()
	for range 120 {
		i := d.rng.IntN(2 * len(d.nodes))
		for request := range strings.SplitSeq(clusterRequests[d.rng.IntN(len(clusterRequests))], "; ") {
			d.send(i, fill(d.rng, request, clusterFillings))
		}
	}
	for i, node := range d.nodes {
		d.send(i, "CLUSTER SLOTS")
		want := nodeLines(node.real.Do("CLUSTER", "NODES"))
		got := nodeLines(redistest.Reply(node.model.Do("CLUSTER", "NODES")))
		if !slices.Equal(got, want) {
			d.t.Fatalf("node %d lists\n%q in the model, and\n%q", i, got, want)
		}
	}
}

var pingTimes = regexp.MustCompile(` - \d+ \d+ `)

func nodeLines(reply redistest.Reply) []string {
	return slices.Sorted(strings.Lines(pingTimes.ReplaceAllString(reply.Text(), " - ")))
}

func (d *clusterTwins) setSlot(on, slot int, how string, node int) {
	d.t.Helper()
	d.send(on, fmt.Sprint("CLUSTER SETSLOT ", slot, " ", how, " ", d.nodes[node].real.ID()))
}

func (d *clusterTwins) migrate(key string, from, to int) {
	d.history = append(d.history, "MIGRATE "+key)
	d.nodes[from].real.Do("MIGRATE", "127.0.0.1", strconv.Itoa(d.nodes[to].real.Port), key, "0", "5000", "REPLACE")
	d.machine.Do(func() { d.nodes[from].model.Migrate(key, d.nodes[to].model) })
}

// finishMove ends a move on its target, and lets the others hear of that.
func (d *clusterTwins) finishMove(slot, to int) {
	d.t.Helper()
	d.setSlot(to, slot, "NODE", to)
	for _, node := range d.nodes {
		d.machine.Do(func() { node.model.Hear(d.nodes[to].model) })
		redistest.Eventually(d.t, "each node has heard", func() bool {
			return string(node.real.Do("CLUSTER", "SLOTS")) == node.model.Do("CLUSTER", "SLOTS")
		})
	}
}

func TestTheModelMovesASlotAsRedisDoes(t *testing.T) {
	d := newClusterTwins(t)
	slot := hashslot.Of([]byte("m"))
	from := model.Home(slot, len(d.nodes))
	for range d.nodes {
		to := (from + 1) % len(d.nodes)
		d.sendRandom()
		d.send(from, "MSET {m}a 1 {m}b 1")
		blocked := d.connect(d.nodes[from])
		d.send(blocked, "BLPOP {m}q 0")
		d.setSlot(to, slot, "IMPORTING", from)
		d.sendRandom()
		d.setSlot(from, slot, "MIGRATING", to)
		for _, key := range d.nodes[from].model.KeysInSlot(slot) {
			d.migrate(key, from, to)
			d.sendRandom()
		}
		d.finishMove(slot, to)
		d.sendRandom()
		d.setSlot(from, slot, "NODE", to)
		if d.clients[blocked].blocked {
			t.Fatal("a client is still blocked on the slot's old node")
		}
		from = to
	}
}

func TestAModelNodeThatIsDownAnswersAsRedisDoes(t *testing.T) {
	d := newClusterTwins(t)
	node := d.nodes[0]
	node.real.Do("CONFIG", "SET", "cluster-require-full-coverage", "yes")
	node.real.Do("CLUSTER", "DELSLOTS", "0")
	redistest.Eventually(t, "the node is down", func() bool {
		return node.real.Do("CLUSTER", "INFO").Info("cluster_state") == "fail"
	})
	node.model.ClusterDown = true
	for _, request := range []string{
		"GET a", "GET b", "SET b 1", "EXISTS a b", "PING", "WATCH b", "MULTI", "GET b", "EXEC", "PUBLISH news 1",
	} {
		d.send(0, request)
	}
}
