package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/hashslot"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// shardAddresses are those of a Cluster's nodes. Proxies are configured with the first.
var shardAddresses = []string{redisAddress, "shard2:6379", "shard3:6379"}

const gatewayAddress = "gateway"

// longestMove is how long one slot's move can take. A command that is told to try again
// for all that time is still within the upstream's timeout.
const longestMove = 300 * time.Millisecond

// formCluster adds nodes to the first server, and a gateway for outsiders.
func (st *stage) formCluster() {
	st.shards = []*server{st.primary}
	for _, address := range shardAddresses[1:] {
		st.shards = append(st.shards, st.boot(model.New, address))
	}
	var servers []*model.Server
	var members []model.Member
	for i, srv := range st.shards {
		srv.machine.IP = byte(i)
		servers = append(servers, srv.Server)
		members = append(members, model.Member{ID: nodeID(i), Address: srv.address})
	}
	model.FormCluster(servers, members)
	st.truth.ObserveCluster(servers)
	st.owners = map[int]int{}
	st.direct.address = gatewayAddress
	st.direct.clients.Listen(gatewayAddress, newGateway(st.direct.clients).Accept)
}

func nodeID(node int) string { return fmt.Sprintf("%040d", node+1) }

// ownerOf returns the node that has a key's slot, or had it when its move began.
func (st *stage) ownerOf(key string) int {
	slot := hashslot.Of([]byte(key))
	node, moved := st.owners[slot]
	if moved {
		return node
	}
	return model.Home(slot, len(st.shards))
}

// migration is a slot on its way between two nodes. Its methods are the steps that
// redis-cli takes, in their order.
type migration struct {
	*stage
	slot     int
	from, to int
}

// beginMigration marks the slot of a key as being imported by another node.
func (st *stage) beginMigration(key string, to int) *migration {
	m := &migration{stage: st, slot: hashslot.Of([]byte(key)), from: st.ownerOf(key), to: to}
	st.truth.BeginSlotMove(m.slot)
	m.setSlot(m.to, "IMPORTING", m.from)
	return m
}

func (m *migration) setSlot(on int, how string, node int) {
	m.doOn(m.shards[on], fmt.Sprint("CLUSTER SETSLOT ", m.slot, " ", how, " ", nodeID(node)))
}

// open has the old owner redirect the commands for keys that it lacks.
func (m *migration) open() { m.setSlot(m.from, "MIGRATING", m.to) }

// moveKey moves one of the slot's keys, and returns false if none was left.
func (m *migration) moveKey() bool {
	from := m.shards[m.from]
	to := m.shards[m.to]
	keys := from.KeysInSlot(m.slot)
	if len(keys) == 0 {
		return false
	}
	key := pick(m.stage, keys)
	m.note("MIGRATE moves " + key)
	from.machine.Do(func() {
		to.machine.Do(func() { from.Migrate(key, to.Server) })
	})
	return true
}

// claim makes the new owner the only node to know that it is.
func (m *migration) claim() { m.setSlot(m.to, "NODE", m.to) }

// release tells the old owner.
func (m *migration) release() { m.setSlot(m.from, "NODE", m.to) }

// finish lets all nodes hear of the new owner.
func (m *migration) finish() {
	m.note("all nodes know the slot's new owner")
	for _, srv := range m.shards {
		srv.machine.Do(func() { srv.Hear(m.shards[m.to].Server) })
	}
	m.owners[m.slot] = m.to
	m.truth.EndSlotMove(m.slot, m.to)
}

// moveSlot moves the slot of one of the workload's keys, with a pause before each step.
// Often that key is deleted first and written again on its new node, which the old one
// never announces.
func (s *saboteur) moveSlot(d time.Duration) {
	const steps = 8 // with the keys that a slot can have
	if s.moving {
		return
	}
	s.moving = true
	key := pick(s.stage, s.movable)
	to := (s.ownerOf(key) + 1 + s.world.Rand.IntN(len(s.shards)-1)) % len(s.shards)
	recreate := slices.Contains(s.keys, key) && s.oneIn(2)
	later := func(step func()) { s.whenNoneIsBusy(min(d, longestMove)/steps, step) }

	var m *migration
	var moveKeys func()
	finish := func() {
		m.finish()
		s.moving = false
	}
	release := func() {
		m.release()
		later(finish)
	}
	moveKeys = func() {
		moved := m.moveKey()
		if moved {
			later(moveKeys)
			return
		}
		m.claim()
		later(release)
	}
	open := func() {
		m.open()
		if recreate {
			s.sendOutside("SET", key, "V")
		}
		later(moveKeys)
	}
	if recreate {
		s.doOn(s.shards[s.ownerOf(key)], "DEL "+key)
	}
	later(func() {
		m = s.beginMigration(key, to)
		later(open)
	})
}

// sendOutside sends one request around the proxies, on a connection of its own.
func (s *saboteur) sendOutside(words ...string) {
	s.direct.clients.After(0, func() {
		var c *client
		c = s.dial(s.direct, func(resp.Reply) { c.close() })
		s.send(c, words)
	})
}

func (s *saboteur) isAnyBusy() bool {
	return slices.ContainsFunc(s.shards, func(srv *server) bool { return srv.Busy })
}

// whenNoneIsBusy takes a step after a pause of up to so long, or after more of them.
func (s *saboteur) whenNoneIsBusy(pause time.Duration, step func()) {
	s.machine.After(s.world.Between(0, pause), func() {
		if s.isAnyBusy() {
			s.whenNoneIsBusy(time.Millisecond+pause, step)
			return
		}
		step()
	})
}

// clusterDown has one node answer CLUSTERDOWN for a time.
func (s *saboteur) clusterDown(d time.Duration) {
	node := s.world.Rand.IntN(len(s.shards))
	s.shards[node].ClusterDown = true
	s.machine.After(d, func() { s.shards[node].ClusterDown = false })
}
