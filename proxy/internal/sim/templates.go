package sim

import (
	"strings"

	"github.com/nearside/nearside/proxy/internal/sim/model"
)

// template is a few requests that an application sends in a row.
type template struct {
	// text has ";" between the commands of a pipeline, and "|" where the client waits for its replies. A
	// generator fills in the placeholders, which are words of one letter.
	text   string
	weight int        // how often it is drawn, compared with the others of its list
	needs  feature    // all of which a scenario must have
	steps  []pipeline // the text, parsed
}

// pipeline is commands that are sent together.
type pipeline []command

// command is a command's name and arguments.
type command []string

// feature is a set of bits, each for a group of templates that a scenario has or lacks.
type feature uint16

const (
	expiry feature = 1 << iota
	transactions
	queues
	messages
	logins
	flushes
	scripts
	departures  // clients leave without waiting
	largeValues // this has no templates, but lengthens the values of all
	grants      // a user's rules change
	swaps       // SWAPDB
	hashes
	fieldTTLs // the servers then have them too
	habits    // requests that follow each other in ways that a proxy can learn, and so read ahead of
	sessions  // keys whose TTLs are pushed again and again; they then have ttl-slack
	oneServer // requests that a Cluster would refuse

	featureCount = iota
)

// readTemplates change no data.
var readTemplates = parseTemplates([]*template{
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
	{text: "MULTI; GET K; PTTL k; EXEC", weight: 2, needs: transactions},
	{text: "MULTI; GET K; PTTL k; GET C; GET J; EXEC", weight: 4, needs: transactions},
	{text: "GET K | MULTI; GET C; EXISTS k; MGET k X; EXEC; GET k", weight: 3, needs: transactions},
	{text: "MULTI | GET K | GET J | EXEC", weight: 1, needs: transactions},
	{text: "WATCH K; GET k; GET K | UNWATCH; GET K", weight: 1, needs: transactions},
	{text: "LLEN q; GET K", weight: 3, needs: queues},
	{text: "GET q; LLEN K", weight: 1, needs: queues},
	{text: "HGET H F; HGET k F; GET K", weight: 15, needs: hashes},
	{text: "HGETALL H; GET K", weight: 15, needs: hashes},
	{text: "GET P | GET M", weight: 15, needs: habits},
	{text: "GET P | GET K | MGET M K", weight: 3, needs: habits},
	{text: "GET S | GET s | GET s | GET s", weight: 6, needs: habits},
	// These change a TTL, but are as frequent as reads.
	{text: "GET Z | PEXPIRE k E", weight: 10, needs: sessions},
	{text: "GET Z; PEXPIRE k E", weight: 10, needs: sessions},
	{text: "GET Z | SET k V PX E NX", weight: 3, needs: sessions},
	{text: "GETEX Z PX E", weight: 5, needs: sessions},
	{text: "GET Z | PEXPIREAT k A | PTTL k", weight: 5, needs: sessions},
	{text: "PEXPIRE Z E; PEXPIRE Z E; GET K", weight: 2, needs: sessions},
	{text: "GETEX Z PXAT A; GET K", weight: 2, needs: sessions},
	{text: "AUTH U pw; GET K", weight: 1, needs: logins},
	{text: "AUTH alice wrong; GET K", weight: 1, needs: logins},
	{text: "GET K; SELECT D; GET k", weight: 1, needs: logins},
	{text: "GET K; HELLO 3; GET K | HELLO 2; GET K", weight: 1, needs: logins},
	{text: "CLIENT SETNAME N; INFO server; GET K", weight: 1, needs: logins},
})

// writeTemplates may change data. They read too, to see what the proxy has made of their writes.
var writeTemplates = parseTemplates([]*template{
	{text: "SET K V", weight: 40},
	{text: "SET K V | GET k", weight: 20},
	{text: "GET K; SET k V; GET k; GET K", weight: 10},
	{text: "SET K V; GET K; GET K; SET k V; GET k", weight: 10},
	{text: "SET K V GET; SET K V XX; GET K; MGET K K", weight: 5},
	{text: "SET K V; SET J V; GET J; SET J V; GET J; GET K", weight: 8},
	{text: "SET K V; SET K V; GET K; SET K V; INCRBY n N; SET K V; GET K; DEL K; GET K", weight: 8},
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
	{text: "MSET K V C V | GET k", weight: 20, needs: transactions},
	{text: "MULTI; SET K V PX T; SET C V; EXEC | GET k", weight: 5, needs: transactions | expiry},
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
	{text: "MSET P V M V", weight: 20, needs: habits},
	{text: "GET P | SET M V | GET k", weight: 10, needs: habits},
	{text: "GET P | SETEX k 1 V | GET k", weight: 10, needs: habits | expiry},
	{text: "MSET S V s V s V s V", weight: 15, needs: habits},
	{text: "GET S | DEL s | GET k | GET s", weight: 5, needs: habits},
	{text: "HGETALL H | HSET k F V", weight: 15, needs: habits | hashes},
	{text: "GET K | SET k V | EXPIRE k 2", weight: 10, needs: habits | expiry},
	{text: "EXISTS K | GET k | SET k V", weight: 10, needs: habits},
	{text: "SET Z V PX E", weight: 40, needs: sessions},
	{text: "SET Z V PX E; PEXPIRE k E", weight: 5, needs: sessions},
	{text: "SET Z V | PEXPIRE k E", weight: 3, needs: sessions},
	{text: "GET Z | PEXPIRE k T", weight: 3, needs: sessions},
	{text: "GET Z | EXPIRE k 1 | GET k | EXPIRE k 1", weight: 3, needs: sessions},
	{text: "INCRBY n N; PEXPIRE Z E", weight: 5, needs: sessions},
	{text: "WATCH Z | PEXPIRE k E | UNWATCH", weight: 2, needs: sessions | transactions},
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

// handshakeTemplates are what a randomClient sends first on each connection.
var handshakeTemplates = parseTemplates([]*template{
	{text: "AUTH U pw; SELECT D"},
	{text: "AUTH U pw | SELECT D; GET K"},
	{text: "HELLO 3 AUTH U pw; SELECT D; GET K"},
	{text: "SELECT D; GET K"},
	{text: "HELLO 3"},
})

// poolTemplates are for a poolClient, which says what their further words mean.
var poolTemplates = parseTemplates([]*template{
	{
		text:   "a WATCH watched | b GET watched | a MULTI; SET watched I; EXEC | a stop-if-null | a count watched",
		weight: 6,
		needs:  transactions,
	},
	{
		text: "a SET mutex V NX PX L | a stop-if-null | b GET guarded | b SET guarded I | b count guarded | " +
			"a DEL mutex X",
		weight: 6,
	},
	{text: "b GET watched; GET guarded; GET K", weight: 12},
	{text: "a SET K V | c SET flag V", weight: 2},
	{text: "c GET flag | a GET K; GET K", weight: 8},
	{text: "c GET K | b GET K | c GET K", weight: 4},
	{text: "a SET K V NX | b GET K; GET K", weight: 2},
	{text: "a INCRBY K N | b GET K; GET K", weight: 1}, // which mostly fails
	{text: "c INFO server | b GET K | c PING | b GET K", weight: 1},
	{text: "a SET K V | b RPUSH jobs V", weight: 2, needs: queues},
	{text: "a BLPOP jobs 0.005 | b GET K; GET K", weight: 2, needs: queues},
	{text: "c LPOP jobs | b GET K; GET K", weight: 1, needs: queues},
	{text: "a SET K V | b PUBLISH news V", weight: 4, needs: messages},
	{
		text:   "c SUBSCRIBE news | a GET K | c listen | a GET K; GET K | c UNSUBSCRIBE news",
		weight: 1,
		needs:  messages,
	},
})

// poolHandshakeTemplates are what a poolClient sends first on its connections.
var poolHandshakeTemplates = parseTemplates([]*template{
	{text: "a AUTH U pw | b AUTH U pw | c AUTH U pw; SELECT D"},
	{text: "a HELLO 3 AUTH U pw | b AUTH U pw | c HELLO 3 AUTH U pw; SELECT D"},
})

// parseTemplates sets each template's steps.
func parseTemplates(all []*template) []*template {
	for _, t := range all {
		t.steps = parsePipelines(t.text)
	}
	return all
}

// parsePipelines takes a template's text apart. An empty text has no pipeline.
func parsePipelines(text string) []pipeline {
	var steps []pipeline
	for stepText := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '|' }) {
		var step pipeline
		for commandText := range strings.SplitSeq(stepText, ";") {
			step = append(step, strings.Fields(commandText))
		}
		steps = append(steps, step)
	}
	return steps
}

// weighted returns the templates that some features allow, each as often as its weight.
func weighted(all []*template, features feature) []*template {
	var allowed []*template
	for _, t := range all {
		missing := t.needs &^ features
		if missing != 0 {
			continue
		}
		for range t.weight {
			allowed = append(allowed, t)
		}
	}
	return allowed
}
