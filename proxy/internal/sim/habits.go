package sim

import (
	"strings"

	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// habit is something that applications do. In its text, requests are separated by ";"
// within a pipeline and by "|" where the client waits. An author fills in the words of one letter.
type habit struct {
	text   string
	weight int
	needs  feature
	steps  [][][]string // pipelines of requests
}

// feature is a set of habits that a scenario has or lacks.
type feature uint16

const (
	expiry feature = 1 << iota
	transactions
	queues
	messages
	logins
	flushes
	scripts
	departures // clients that leave without waiting
	largeValues
	grants // a user's rules change
	swaps
	hashes
	fieldTTLs // which the servers then have
	oneServer // habits that no Cluster takes
	features  = iota
)

// Habits that change nothing, and those that do. A scenario sets their shares.
var (
	reading = habits([]habit{
		{text: "GET K", weight: 40},
		{text: "GET K; GET K; GET K; GET K", weight: 20},
		{text: strings.Repeat("GET K; ", 15) + "GET K", weight: 20},
		{text: "MGET K K", weight: 10},
		{text: "GET K; MGET K K K; EXISTS K", weight: 10},
		{text: "GET K; ECHO V; GET K; PING", weight: 2},
		{text: "GET n; GET K", weight: 2},
		{text: "GET K; TTL k; PTTL k", weight: 6, needs: expiry},
		{text: "PTTL K", weight: 2, needs: expiry},
		{text: "MULTI; GET K; MGET J J; EXEC", weight: 4, needs: transactions},
		{text: "MULTI | GET K | GET J | EXEC", weight: 1, needs: transactions},
		{text: "WATCH K; GET k; GET K | UNWATCH; GET K", weight: 1, needs: transactions},
		{text: "LLEN q; GET K", weight: 3, needs: queues},
		{text: "GET q; LLEN K", weight: 1, needs: queues},
		{text: "HGET H F; HGET k F; GET K", weight: 15, needs: hashes},
		{text: "HGETALL H; GET K", weight: 15, needs: hashes},
		{text: "AUTH U pw; GET K", weight: 1, needs: logins},
		{text: "AUTH alice wrong; GET K", weight: 1, needs: logins},
		{text: "GET K; SELECT D; GET k", weight: 1, needs: logins},
		{text: "GET K; HELLO 3; GET K | HELLO 2; GET K", weight: 1, needs: logins},
		{text: "CLIENT SETNAME N; INFO server; GET K", weight: 1, needs: logins},
	})
	writing = habits([]habit{
		{text: "SET K V", weight: 40},
		{text: "SET K V | GET k", weight: 20},
		{text: "GET K; SET k V; GET k; GET K", weight: 10},
		{text: "SET K V; GET K; GET K; SET k V; GET k", weight: 10},
		{text: "SET K V GET; SET K V XX; GET K; MGET K K", weight: 5},
		{text: "MSET K V K V", weight: 15},
		{text: "DEL K", weight: 5},
		{text: "INCRBY n N; GET K; GET K", weight: 10},
		{text: "SET lock V NX PX 50 | GET K | SET k V; DEL lock X", weight: 10},
		{text: "SET K V PX T", weight: 30, needs: expiry},
		{text: "GET K; PEXPIRE k T", weight: 10, needs: expiry},
		{text: "SETEX K 1 V | GET k | EXPIRE k 2 | GET k", weight: 5, needs: expiry},
		{text: "MULTI; SET K V; GET k; INCRBY n N; EXEC; GET K", weight: 10, needs: transactions | oneServer},
		{text: "MULTI; SET K V; GET J; EXEC; GET K", weight: 5, needs: transactions},
		{text: "MULTI | SET K V | SET J V | EXEC | GET k", weight: 5, needs: transactions},
		{text: "MULTI; SET K V; DISCARD; GET k", weight: 2, needs: transactions},
		{text: "WATCH K | GET k | MULTI; SET k V; EXEC | GET k", weight: 15, needs: transactions},
		{text: "WATCH K; GET k | MULTI | SET k V | EXEC; GET K", weight: 5, needs: transactions},
		{text: "SET K V; RPUSH q V", weight: 15, needs: queues},
		{text: "LPOP q | GET K", weight: 5, needs: queues},
		{text: "BLPOP q X 0.02 | GET K; GET K", weight: 10, needs: queues},
		{text: "GET K; BLPOP q X 0.005; GET K", weight: 5, needs: queues},
		{text: "HSET H F V | HGET k f", weight: 15, needs: hashes},
		{text: "HSET H F V F V; HGETALL k", weight: 5, needs: hashes},
		{text: "DEL H", weight: 2, needs: hashes},
		{text: "HSET H F V; HPEXPIRE k T FIELDS 1 f | HGETALL k", weight: 20, needs: hashes | fieldTTLs},
		{text: "HGET H F; HEXPIRE k 1 FIELDS 2 f F", weight: 5, needs: hashes | fieldTTLs},
		{text: "SET K V; PUBLISH news V", weight: 30, needs: messages},
		{text: "SUBSCRIBE news | listen | UNSUBSCRIBE news; GET K", weight: 3, needs: messages},
		{text: "SELECT D; SET K V; SELECT D; GET k", weight: 3, needs: logins},
		{text: "FLUSHDB", weight: 1, needs: flushes},
		{text: "FLUSHALL; GET K", weight: 1, needs: flushes},
		{text: "EVAL " + model.Script + " 0 SET K V | GET k", weight: 10, needs: scripts | oneServer},
		{text: "EVAL " + model.Script + " 1 K SET k V | GET k", weight: 5, needs: scripts},
		{text: "SET K V; GET K; leave", weight: 2, needs: departures},
		{text: "GET K; SET K V; GET k; half-close", weight: 2, needs: departures},
		{text: "WATCH K; MULTI; SET K V; leave", weight: 1, needs: departures | transactions},
		{text: "BLPOP q X 0; leave", weight: 1, needs: departures | queues},
		{text: "ACL SETUSER bob R | GET K", weight: 2, needs: grants},
		{text: "SWAPDB 0 1 | GET K", weight: 1, needs: swaps},
	})
	greetings = habits([]habit{
		{text: "AUTH U pw; SELECT D"},
		{text: "AUTH U pw | SELECT D; GET K"},
		{text: "HELLO 3 AUTH U pw; SELECT D; GET K"},
		{text: "SELECT D; GET K"},
		{text: "HELLO 3"},
	})
	ruleChanges = []string{"+@all ~*", "+@all ~*", "+@all -mget", "+@all -get", "+@all -ttl", "+@all -pttl", "+@all -time", "resetkeys ~k0 ~k1"}
)

func habits(all []habit) []habit {
	for i := range all {
		all[i].steps = pipelines(all[i].text)
	}
	return all
}

func pipelines(text string) (steps [][][]string) {
	for pipeline := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '|' }) {
		var requests [][]string
		for request := range strings.SplitSeq(pipeline, ";") {
			requests = append(requests, strings.Fields(request))
		}
		steps = append(steps, requests)
	}
	return steps
}

// weighted returns the habits that need no other features, each as often as its weight.
func weighted(all []habit, has feature) (chosen []*habit) {
	for i := range all {
		if all[i].needs&^has == 0 {
			for range all[i].weight {
				chosen = append(chosen, &all[i])
			}
		}
	}
	return chosen
}
