package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// longestMove is how long the move of one slot can take. A command that is told to try again for all that
// time is still within the proxies' timeout for Redis.
const longestMove = 300 * time.Millisecond

// injector causes a scenario's faults, one after another at random times. They may overlap.
type injector struct {
	*system
	scenario *Scenario
	rng      *rand.Rand     // the world's
	machine  *world.Machine // has its timers, so that no fault holds them up
	requests generator      // for the few that it sends itself

	injected int
	stopped  bool // it begins no more faults

	restarting   bool      // a server is down
	movingSlot   bool      // only one slot moves at a time
	movableKeys  []string  // those whose slots may move; one that is listed twice is twice as likely
	oldPrimaries []*server // which go on running until the faults are over
}

func startInjector(sys *system, w *workload) *injector {
	inj := &injector{
		system:      sys,
		scenario:    w.scenario,
		rng:         sys.world.Rand,
		machine:     sys.world.Machine("fault", sys.ClientLink),
		requests:    generator{workload: w},
		movableKeys: slices.Concat(w.keys, w.keys, counterKeys, hashKeys, []string{"lock", "mutex", "q", "jobs"}),
	}
	if len(inj.scenario.Faults) > 0 {
		inj.scheduleNext(0)
	}
	return inj
}

// scheduleNext sets the time of the next fault, given how long the last one lasts. About half of the faults
// come before the proxies have had a chance to recover.
func (inj *injector) scheduleNext(last time.Duration) {
	inj.machine.After(inj.world.Between(0, 2*last+inj.scenario.MaxFaultGap), inj.injectOne)
}

func (inj *injector) injectOne() {
	if inj.stopped {
		return
	}
	name := oneOf(inj.rng, inj.scenario.Faults...)
	duration := inj.world.Between(0, longestFault>>inj.rng.IntN(10)) // most are brief
	inj.trace.note(fmt.Sprintf("FAULT %s, for %v", name, duration))
	faults[name].inject(inj, duration)
	inj.injected++
	inj.scheduleNext(duration)
}

func (inj *injector) randomPrimary() *server { return oneOf(inj.rng, inj.primaries()...) }
func (inj *injector) randomProxy() *instance { return oneOf(inj.rng, inj.proxies...) }

// onRandomConn applies a fault to one connection from a proxy to Redis, if there is any. Mostly that is a
// shared connection, which is known by its tracking.
func (inj *injector) onRandomConn(apply func(*world.Conn)) {
	onlyShared := !oneIn(inj.rng, 3)
	srv := inj.randomPrimary()
	conns := slices.DeleteFunc(inj.connsTo(srv), func(conn *world.Conn) bool {
		if conn.Machine() == inj.direct.clients {
			return true
		}
		return onlyShared && !srv.Tracks(conn.Peer())
	})
	if len(conns) == 0 {
		return
	}
	conn := oneOf(inj.rng, conns...)
	inj.trace.note(fmt.Sprint("      on #", conn.ID))
	apply(conn)
}

func (inj *injector) cut(time.Duration) { inj.cutSilently(0) }

func (inj *injector) cutSilently(d time.Duration) {
	inj.onRandomConn(func(conn *world.Conn) { conn.Cut(d) })
}

func (inj *injector) stallRequests(d time.Duration) {
	inj.onRandomConn(func(conn *world.Conn) { conn.Out().Stall(d) })
}

func (inj *injector) stallReplies(d time.Duration) {
	inj.onRandomConn(func(conn *world.Conn) { conn.In().Stall(d) })
}

func (inj *injector) cutAll(time.Duration)         { inj.cutConnections(inj.randomPrimary(), 0) }
func (inj *injector) partition(d time.Duration)    { inj.randomProxy().machine.Partition(d) }
func (inj *injector) freezeProxy(d time.Duration)  { inj.randomProxy().machine.Freeze(d) }
func (inj *injector) restartProxy(d time.Duration) { inj.randomProxy().restart(d / 4) }
func (inj *injector) upgradeProxy(d time.Duration) { inj.randomProxy().upgrade(d / 4) }
func (inj *injector) freezeRedis(d time.Duration)  { inj.randomPrimary().machine.Freeze(d) }

// killUser has a server close all of one user's connections.
func (inj *injector) killUser(time.Duration) {
	srv := inj.randomPrimary()
	inj.runCommandOn(srv, "CLIENT KILL USER "+oneOf(inj.rng, users...))
}

// switchUserOff has Redis refuse a user's logins for a time. Its open connections go on working.
func (inj *injector) switchUserOff(d time.Duration) {
	user := oneOf(inj.rng, users[1:]...)
	inj.setUser(user, "off")
	inj.machine.After(d, func() { inj.setUser(user, "on") })
}

// setUser changes a user on the primary, as soon as that takes commands.
func (inj *injector) setUser(user, rule string) {
	if inj.primary.Busy {
		inj.machine.After(time.Millisecond, func() { inj.setUser(user, rule) })
		return
	}
	inj.runCommand("ACL SETUSER " + user + " " + rule)
}

// makeBusy has a server answer BUSY for a time, as during a slow script.
func (inj *injector) makeBusy(d time.Duration) {
	srv := inj.randomPrimary()
	if inj.restarting {
		return
	}
	srv.Busy = true
	inj.machine.After(d, func() { srv.Busy = false })
}

// answerTwice has a client send a request that Redis answers twice. The second reply may come late, when the
// proxy could have given the connection to another client.
func (inj *injector) answerTwice(d time.Duration) {
	for _, srv := range inj.primaries() {
		srv.AnswersTwice = isAnsweredTwice
		srv.SecondReplyDelay = oneOf(inj.rng, 0, d/10, d)
	}
	proxy := inj.randomProxy()
	conn := dialUnchecked(&proxy.endpoint)
	conn.send(command{"AUTH", inj.requests.randomUser(), "pw"})
	serial := inj.requests.unique()
	roundTrip := 2 * (inj.RedisLink.Delay + inj.RedisLink.Jitter)
	// The client does not read its replies, so its pipelines go by the clock.
	var after time.Duration
	for _, step := range oneOf(inj.rng, answeredTwiceTemplates...).steps {
		after += inj.world.Between(0, 3*roundTrip)
		proxy.clients.After(after, func() {
			for _, words := range step {
				conn.send(withSerial(words, serial))
			}
		})
	}
	proxy.clients.After(after+inj.world.Between(roundTrip, 10*roundTrip), conn.close)
}

// startSuccessor starts a server with a primary's data, which takes that primary's place.
func (inj *injector) startSuccessor(old *server, address string) *server {
	next := inj.startServer(old.Successor, address)
	next.Busy = false
	if inj.scenario.ActiveExpiry {
		next.ExpireEvery(expireEvery)
	}
	if old == inj.primary {
		inj.primary = next
	}
	if inj.Cluster {
		inj.shards[next.Node()] = next
	}
	return next
}

// restartRedis takes a server down for a time. Its clients notice at once or later, and it comes back with its
// data or without.
func (inj *injector) restartRedis(d time.Duration) {
	if inj.restarting {
		return
	}
	inj.restarting = true
	old := inj.randomPrimary()
	old.Stop()
	old.machine.Listen(old.address, nil)
	inj.cutConnections(old, oneOf(inj.rng, 0, longestFault))
	inj.machine.After(d, func() {
		inj.restarting = false
		next := inj.startSuccessor(old, old.address)
		next.machine.IP = old.machine.IP
		if oneIn(inj.rng, 2) {
			inj.runCommandOn(next, "FLUSHALL")
		}
	})
}

// failOver replaces the primary. The old one keeps its connections, as a replica that is cut off. Either the
// address moves to the new one, or the sentinels name a new address within d.
func (inj *injector) failOver(d time.Duration) {
	if inj.restarting {
		return
	}
	old := inj.primary
	address := old.address
	if inj.Sentinel {
		address = inj.announceFailover(d)
	}
	inj.checker.NoteFailover(old.Server)
	next := inj.startSuccessor(old, address)
	old.machine.Do(old.Demote)
	if slices.Contains(inj.scenario.Faults, "busy") {
		// A busy server refuses INFO, and then only their IP addresses can tell two servers apart.
		next.machine.IP = byte(inj.serversStarted)
	}
	inj.oldPrimaries = append(inj.oldPrimaries, old)
	inj.direct.address = address
}

// stopOldPrimaries ends the servers that failovers have replaced, after which no proxy can be unaware of those.
func (inj *injector) stopOldPrimaries() {
	for _, old := range inj.oldPrimaries {
		old.Stop()
		inj.cutConnections(old, 0)
		if old.address != inj.primary.address {
			old.machine.Listen(old.address, nil)
		}
	}
	for _, proxy := range inj.proxies {
		proxy.checker.LearnedOfFailover()
	}
}

// announceFailover returns the next primary's address. One sentinel names it at once, and the other healthy
// ones within the lag.
func (inj *injector) announceFailover(lag time.Duration) string {
	group := inj.sentinels
	group.actual.generation++
	group.actual.epoch++
	hasLeader := false
	for _, i := range inj.rng.Perm(sentinelCount) {
		if group.members[i].state != healthy {
			continue
		}
		if hasLeader {
			inj.machine.After(inj.world.Between(0, lag), func() { group.inform(i) })
		} else {
			hasLeader = true
			group.inform(i)
		}
	}
	return primaryAddress(group.actual.generation)
}

// isolateSentinel has one sentinel be stuck or silent for a time, if all are healthy and up to date until then.
func (inj *injector) isolateSentinel(d time.Duration) {
	group := inj.sentinels
	if !group.isSettled() {
		return
	}
	i := inj.rng.IntN(sentinelCount)
	group.members[i].state = oneOf(inj.rng, stuck, stuck, silent)
	inj.machine.After(max(d, longestFault/2), func() {
		group.members[i].state = healthy
		group.inform(i)
	})
}

// resetEpochs makes the healthy sentinels anew, as when their pods are recreated.
func (inj *injector) resetEpochs(time.Duration) {
	group := inj.sentinels
	group.actual.epoch = 0
	for i := range group.members {
		group.inform(i)
	}
}

// takeClusterDown has one node answer CLUSTERDOWN for a time.
func (inj *injector) takeClusterDown(d time.Duration) {
	node := inj.rng.IntN(len(inj.shards))
	inj.shards[node].ClusterDown = true
	inj.machine.After(d, func() { inj.shards[node].ClusterDown = false }) // on its successor, after a restart
}

// moveSlot moves the slot of one of the workload's keys to another node, with a pause before each step. Often
// that key is deleted first and written again on its new node, which the old one never announces.
func (inj *injector) moveSlot(d time.Duration) {
	const steps = 8 // about, with the keys that a slot can have
	if inj.movingSlot {
		return
	}
	inj.movingSlot = true
	key := oneOf(inj.rng, inj.movableKeys...)
	from := inj.ownerOf(key)
	to := (from + 1 + inj.rng.IntN(len(inj.shards)-1)) % len(inj.shards)
	recreate := slices.Contains(inj.requests.keys, key) && oneIn(inj.rng, 2)
	if recreate {
		inj.runCommandOn(inj.shards[from], "DEL "+key)
	}

	m := newMigration(inj.system, key, to)
	longestPause := min(d, longestMove) / steps
	var takeStep func()
	takeStep = func() {
		opening := m.next == markMigrating
		m.takeStep()
		if opening && recreate {
			inj.sendDirectly(command{"SET", key, "V"})
		}
		if m.next == migrated {
			inj.movingSlot = false
			return
		}
		inj.whenNoneIsBusy(longestPause, takeStep)
	}
	inj.whenNoneIsBusy(longestPause, takeStep)
}

// whenNoneIsBusy calls step after a random pause, or after more of them while a node answers BUSY.
func (inj *injector) whenNoneIsBusy(longestPause time.Duration, step func()) {
	inj.machine.After(inj.world.Between(0, longestPause), func() {
		if slices.ContainsFunc(inj.shards, func(srv *server) bool { return srv.Busy }) {
			inj.whenNoneIsBusy(time.Millisecond+longestPause, step)
			return
		}
		step()
	})
}

// sendDirectly sends one request around the proxies, on a connection of its own.
func (inj *injector) sendDirectly(words command) {
	inj.direct.clients.After(0, func() {
		conn := inj.direct.dial()
		conn.onFrame = func(resp.Reply) { conn.close() }
		inj.requests.send(conn, words)
	})
}
