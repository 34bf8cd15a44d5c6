package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/command"
)

// cases are the commands of the differential test. A word in lower case is drawn
// from vocabulary, and a part in square brackets is there half the time. A mark at
// the start says that two servers may differ: "~" in the order of the elements, "?"
// in everything but the types.
var cases = strings.Split(strings.ReplaceAll(strings.TrimSpace(`
EXISTS any [any] [any] | TYPE any | ?TTL any | ?PTTL any | EXPIRETIME any | PEXPIRETIME any | ?DUMP any
TOUCH any [any] | SORT_RO list [ALPHA] | OBJECT ENCODING any | OBJECT FREQ any | ?OBJECT IDLETIME any
?OBJECT REFCOUNT any | ?MEMORY USAGE any | DEL any [any] | UNLINK any | EXPIRE timed 9000 | PEXPIRE timed 9000000
EXPIREAT any 4000000000 [NX] | PEXPIREAT any 4000000000000 | EXPIREAT any 1 | PERSIST any | RENAME str str
RENAMENX any any | COPY any any [DB 1] [REPLACE] | MOVE any db | RESTORE any 0 junk | SORT list ALPHA [STORE list]
~KEYS * | ?SCAN 0 COUNT 1000 | ?RANDOMKEY | DBSIZE | SELECT db | HELLO protocol | rare
GET str | GET any | MGET any [str] [str] | STRLEN str | GETRANGE str 0 index | SUBSTR str index -1 | LCS str str [IDX]
SET str value [NX] [GET] | SETNX str value | SETEX timed 9000 value | PSETEX timed 9000000 value
MSET str value [str value] | MSETNX str value str value | GETSET str value | GETDEL str | GETEX str [EXAT 4000000000]
APPEND str value | SETRANGE str count value | INCR str | DECR str | INCRBY str index | DECRBY str index | INCRBYFLOAT str score
DIGEST str | DELEX str [IFEQ value] | DELEX str IFDNE digest | DELIFEQ str value | SET str value IFEQ value [GET]
SET str value IFDEQ digest [GET] | MSETEX 2 str value str value [XX] [EXAT 4000000000] | INCREX str [BYINT index] [UBOUND 9 [SATURATE]]
INCREX str BYFLOAT score [EXAT 4000000000 [ENX]]
GETBIT str count | BITCOUNT str [0 index] | BITPOS str 1 | BITFIELD_RO str GET u4 0 | SETBIT str count 1
BITOP OR str str str | BITFIELD str [OVERFLOW FAIL] INCRBY u2 100 count GET u4 0 | PFADD hll member | PFCOUNT hll [hll] | PFMERGE hll hll
HGET hash member | HMGET hash member member | HEXISTS hash member | HSTRLEN hash member | ~HGETALL hash | ~HKEYS hash
~HVALS hash | HLEN hash | ?HRANDFIELD hash [-2 [WITHVALUES]] | ?HSCAN hash 0 | ?HTTL hash FIELDS 1 member
?HPTTL hash FIELDS 1 member | HEXPIRETIME hash FIELDS 1 member | HPEXPIRETIME hash FIELDS 1 member | HSET hash member value
HMSET hash member value member value | HSETNX hash member value | HDEL hash member | HINCRBY hash member 2
HINCRBYFLOAT hash member 0.5 | HEXPIRE timed 9000 FIELDS 1 member | HPEXPIRE timed 9000000 FIELDS 1 member
HEXPIREAT hash 4000000000 FIELDS 1 member | HPEXPIREAT hash 1 FIELDS 1 member | HPERSIST hash FIELDS 1 member
HGETEX hash [PERSIST] FIELDS 1 member | HSETEX hash FIELDS 1 member value | HGETDEL hash FIELDS 1 member
LLEN list | LINDEX list index | LRANGE list 0 index | LPOS list member [COUNT 0] | LPUSH list member member
RPUSH list member | LPUSHX list member | RPUSHX list member | LPOP list [count] | RPOP list [count]
LMPOP 2 list list LEFT [COUNT 2] | LINSERT list BEFORE member member | LSET list index member | LREM list 0 member
LTRIM list 0 index | LMOVE list list LEFT RIGHT | RPOPLPUSH list list
SCARD set | SISMEMBER set member | SMISMEMBER set member member | ~SMEMBERS set | ~SINTER set [set] | ~SUNION set [set]
~SDIFF set [set] | SINTERCARD 2 set set | ?SRANDMEMBER set [-2] | ?SSCAN set 0 | SADD set member member | SREM set member
~SPOP set 100 | SPOP absent | SMOVE set set member | SINTERSTORE set set set | SUNIONSTORE set set set | SDIFFSTORE set set set
ZCARD zset | ZCOUNT zset -inf score | ZLEXCOUNT zset - + | ZSCORE zset member | ZMSCORE zset member member
ZRANK zset member [WITHSCORE] | ZREVRANK zset member [WITHSCORE] | ZRANGE zset 0 index [WITHSCORES]
ZREVRANGE zset 0 index [WITHSCORES] | ZRANGEBYSCORE zset -inf score [WITHSCORES] | ZREVRANGEBYSCORE zset +inf 0 [WITHSCORES]
ZRANGEBYLEX zset - + | ZREVRANGEBYLEX zset + - | ZUNION 2 zset zset [WITHSCORES] | ZINTER 2 zset zset [WITHSCORES]
ZDIFF 2 zset zset [WITHSCORES] | ZUNION count zset | ZINTERCARD 2 zset zset | ?ZRANDMEMBER zset [-2 [WITHSCORES]] | ?ZSCAN zset 0
ZADD zset score member score member | ZADD zset [XX] INCR score member | ZINCRBY zset score member | ZREM zset member
ZREMRANGEBYRANK zset 0 0 | ZREMRANGEBYSCORE zset 0 1 | ZREMRANGEBYLEX zset (c + | ZPOPMIN zset [count] | ZPOPMAX zset [count]
ZMPOP 2 zset zset MIN [COUNT 2] | ZRANGESTORE zset zset 0 index | ZUNIONSTORE zset 2 zset zset | ZINTERSTORE zset 2 zset zset
ZDIFFSTORE zset 2 zset zset
GEOPOS geo member [member] | GEODIST geo member member | GEOHASH geo member member | GEOADD geo count 38.1 member
GEOSEARCH geo FROMLONLAT 1 38 BYRADIUS 500 km ASC [WITHCOORD] [WITHDIST] [WITHHASH] | GEORADIUS_RO geo 1 38 500 km [WITHCOORD]
GEORADIUSBYMEMBER_RO geo member 500 km [WITHDIST] | GEOSEARCHSTORE geo geo FROMLONLAT 1 38 BYRADIUS 200 km
GEORADIUS geo 1 38 500 km [WITHCOORD] [STORE geo] | GEORADIUSBYMEMBER geo member 500 km [STOREDIST zset]
XLEN stream | XRANGE stream - + [COUNT count] | XREVRANGE stream + - [COUNT count] | XADD stream [NOMKSTREAM] id member value
XDEL stream id | XTRIM stream MAXLEN count | XSETID stream id | XACK stream g id | XCLAIM stream g c 0 id [JUSTID]
XAUTOCLAIM stream g c 0 0 [JUSTID] | XGROUP CREATE stream g 0 [MKSTREAM] | XGROUP DESTROY stream g | XREAD STREAMS stream id
XGROUP SETID stream g 0 | XGROUP CREATECONSUMER stream g member | XGROUP DELCONSUMER stream g member
XREADGROUP GROUP g c STREAMS stream > | XPENDING stream g
XDELEX stream [DELREF] IDS 2 id id | XACKDEL stream g [ACKED] IDS 1 id | XNACK stream g FAIL IDS 1 id [FORCE]
XCFGSET stream IDMP-MAXSIZE 10 | XIDMPRECORD stream member member id | XADD stream MAXLEN = count id member value
ARCOUNT array | ARLEN array | ARNEXT array | ARGET array count | ARMGET array count count | ARGETRANGE array count count
ARLASTITEMS array count [REV] | ARSCAN array 0 count [LIMIT 2] | ARGREP array - + MATCH value [WITHVALUES] | AROP array 0 count fold
ARINFO array [FULL] | ARSET array count value [value] | ARMSET array count value count value | ARINSERT array value
ARRING array count value | ARSEEK array count | ARDEL array count | ARDELRANGE array count count
VCARD vectors | VDIM vectors | VISMEMBER vectors member | VEMB vectors member [RAW] | VGETATTR vectors member
VRANGE vectors - + [count] | ?VINFO vectors | VLINKS vectors absent [WITHSCORES] | ?VRANDMEMBER vectors [-2] | VREM vectors member
VADD vectors VALUES 2 index 1 member [CAS] [SETATTR json] | VADD vectors FP32 12345678 member | VSETATTR vectors member json
VSIM absent ELE member [WITHSCORES]
EVAL script 1 str | EVAL_RO script 1 str | EVALSHA sha 0 | EVALSHA_RO sha 0 | FCALL f 0 | FCALL_RO f 0 | SCRIPT LOAD return(1)
SCRIPT EXISTS sha | PING [value] | ECHO value | PUBLISH member value | SPUBLISH member value | ?TIME | NOSUCH value
CLIENT SETNAME member | CLIENT GETNAME | CONFIG GET maxmemory | WATCH any | UNWATCH | EXEC | DISCARD`), "\n", " | "), " | ")

var vocabulary = map[string][]string{
	"str": {"s1", "s2", "s3"}, "hash": {"h1", "h2"}, "list": {"l1", "l2"}, "set": {"t1", "t2"}, "zset": {"z1", "z2"},
	"geo": {"g1", "g2"}, "stream": {"x1", "x2"}, "hll": {"p1", "p2"}, "array": {"a1", "a2"}, "vectors": {"v1", "v2"},
	"any": {"s1", "s2", "s3", "h1", "l1", "t1", "z1", "x1", "none"},
	// A TTL from now differs between two servers, so these keys are kept apart.
	"timed":  {"e1", "e2"},
	"member": {"a", "b", "c"}, "value": {"1", "17", "x", "hello", "\x00\r\n\xff", ""}, "index": {"-1", "0", "1", "5"},
	"count": {"0", "1", "2", "7"}, "score": {"0", "1", "1.5", "-3", "1e20", "inf", "0.1"},
	"id": {"1-1", "2-1", "3-1", "4-1", "5-1", "6-1"}, "db": {"0", "0", "0", "1", "99"}, "protocol": {"2", "3", "3", "4"},
	"sha":  {"930269f31393d0be681588b6ab08dccee7d6bb67", "ffff"},
	"fold": {"SUM", "MIN", "XOR", "USED"}, "json": {`{"a":1}`, `{"a":2}`, ""}, "digest": {"65cd25028f98f158", "0000000000000000"},
	"script": {
		"return redis.call('GET', KEYS[1])", "return redis.call('INCR', 's' .. 1)", "return {1, false, true, {ok='a'}, {err='b'}}",
		"return {map={a=1}}", "return {set={a=true}}", "return {double=1.5}", "redis.setresp(3); return {true, false}",
		"redis.setresp(3); return redis.call('ZRANGE', 'z1', 0, -1, 'WITHSCORES')", "return {big_number='12'}", "return nil",
		"return {verbatim_string={format='txt', string='hi'}}", "not lua",
	},
}

// rareCases would leave little to cache if they were as frequent as the others. SWAPDB's reply is held, too.
var rareCases = []string{"FLUSHDB", "FLUSHALL", "SCRIPT FLUSH", "RESET", "SWAPDB 0 db"}

// draw makes a command of a case. Some get a key of the wrong type, and some the
// wrong number of arguments.
func draw(rng *rand.Rand, template string) (args []string, mark byte) {
	if template == "rare" {
		template = pick(rng, rareCases)
	}
	if strings.ContainsAny(template[:1], "~?") {
		mark, template = template[0], template[1:]
	}
	skipping := 0
	for _, word := range strings.Fields(template) {
		if word[0] == '[' && (skipping > 0 || rng.IntN(2) == 0) {
			skipping++
		}
		name := strings.Trim(word, "[]")
		switch choices := vocabulary[name]; {
		case skipping > 0:
			skipping = max(0, skipping-strings.Count(word, "]"))
		case choices == nil:
			args = append(args, name)
		case len(args) == 1 && len(choices[0]) == 2 && name != "timed" && mark == 0 && rng.IntN(20) == 0:
			args = append(args, pick(rng, vocabulary["any"]))
		default:
			args = append(args, pick(rng, choices))
		}
	}
	if rng.IntN(40) == 0 && len(args) > 1 && mark == 0 {
		args = args[:len(args)-1]
	}
	if rng.IntN(4) == 0 {
		args[0] = strings.ToLower(args[0])
	}
	return args, mark
}

func pick[T any](rng *rand.Rand, choices []T) T { return choices[rng.IntN(len(choices))] }

func numbered(prefix string, n int) string { return fmt.Sprintf("%s%d", prefix, n) }

// oddities are arguments that no case has. No number among them is large enough to
// exhaust the server as a count or an offset, unless it is too large to be accepted.
// The largest 64-bit integer is left out, since as an offset of SETRANGE it ends Redis 6.2.6.
var oddities = []string{
	"NOVEL", "", " ", "0", "1", "2", "3", "-1", "-2", "1.5", "-0", "01", "+1", "nan", "inf", "-inf", "1e999",
	"18446744073709551615", "99999999999999999999999",
	"*", "-", "+", "$", ">", "~", "=", "(", "(1", "[a", "0-0", "1-*", "u4", "i64", "#1", "a\r\n+b", "\x00", "%s%n", "{", "short",
	"0123456789abcdef", "0123456789abcdeg", "s1", "h1", "l1", "z1", "none",
}

// mangler draws the cases of the commands that use the shared connection, and spoils most of them.
type mangler struct {
	rng       *rand.Rand
	templates []string
	words     []string // the options of all commands
}

func newMangler(seed uint64) *mangler {
	m := &mangler{rng: rand.New(rand.NewPCG(seed, 2))}
	for _, template := range slices.Concat(cases, rareCases) {
		if isShareable(step{args: strings.Fields(strings.TrimLeft(template, "~?"))}.spec()) {
			m.templates = append(m.templates, template)
		}
	}
	for _, row := range command.All() {
		m.words = append(m.words, row.Options()...)
	}
	return m
}

// round returns some calls of every template, in random order.
func (m *mangler) round() (steps []step) {
	for _, template := range m.templates {
		for changes := range 4 {
			var s step
			s.args, s.mark = draw(m.rng, template)
			// The more options a command has, the more calls it gets.
			for range 1 + min(changes, 1)*len(s.spec().Options())/3 {
				steps = append(steps, m.mangle(s, changes))
			}
		}
	}
	m.rng.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return slices.DeleteFunc(steps, func(s step) bool { return !isShareable(s.spec()) })
}

// pairs returns a known form with each two options of each template, where it finds one.
// It takes two to make SET misbehave.
func (m *mangler) pairs() (steps []step) {
	for _, template := range m.templates {
		var s step
		s.args, s.mark = draw(m.rng, template)
		for _, first := range s.spec().Options() {
			for _, second := range s.spec().Options() {
				s.args, _ = draw(m.rng, template)
				for range 20 {
					if both := m.withOption(m.withOption(s, first), second); both.isKnown() {
						steps = append(steps, both)
						break
					}
				}
			}
		}
	}
	return steps
}

// withOption adds an option, most often at the end, with up to two values.
func (m *mangler) withOption(s step, word string) step {
	option := []string{word, pick(m.rng, oddities), pick(m.rng, oddities)}[:pick(m.rng, []int{1, 1, 2, 2, 3})]
	at := pick(m.rng, []int{len(s.args), len(s.args), 1 + m.rng.IntN(len(s.args))})
	s.args = slices.Concat(s.args[:at], option, s.args[at:])
	return s
}

func (m *mangler) mangle(s step, changes int) step {
	own, name := s.spec().Options(), len(strings.Fields(s.spec().Name))
	s.args = slices.Clone(s.args)
	for range changes {
		if len(s.args) < name {
			break
		}
		at := name + m.rng.IntN(len(s.args)-name+1)
		switch kind := m.rng.IntN(10); {
		case kind < 5 && len(own) > 0:
			s = m.withOption(s, pick(m.rng, own))
		case kind == 5:
			s.args = slices.Insert(s.args, at, pick(m.rng, m.words))
		case at == len(s.args):
			s.args = append(s.args, pick(m.rng, oddities))
		case kind == 6:
			s.args = slices.Delete(s.args, at, at+1)
		default:
			s.args[at] = pick(m.rng, oddities)
		}
	}
	return s
}
