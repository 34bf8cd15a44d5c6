package command

import "testing"

// checkCalls checks the calls for which something holds, and those for which it does not.
func checkCalls(t *testing.T, holds func(*Spec, [][]byte) bool, yes, no []string) {
	t.Helper()
	for want, calls := range map[bool][]string{true: yes, false: no} {
		for _, call := range calls {
			args := words(call)
			if got := holds(Lookup(args), args); got != want {
				t.Errorf("%s: got %v, want %v", call, got, want)
			}
			if n := testing.AllocsPerRun(10, func() { holds(Lookup(args), args) }); n > 0 {
				t.Errorf("%s: %v allocations", call, n)
			}
		}
	}
}

func TestOnlyReviewedOptionsAreKnownForms(t *testing.T) {
	checkCalls(t, (*Spec).Shareable, []string{
		"GET k", "GET", "GET k surplus", "SET k v", "set k v nx ex 10 get", "SET k v IFEQ NOVEL", "SET k v IFDEQ 0123456789abcDEF GET",
		"ZADD k NX CH -inf NOVEL 2 b", "ZADD k inf a", "XADD k MAXLEN ~ 10 LIMIT 5 * NOVEL v", "XADD k MINID 5 6-1 f v",
		"ZUNION 2 a NOVEL WEIGHTS 1 2.5 AGGREGATE MIN", "HSETEX k EX 1 FIELDS 2 a 1 b 2", "HTTL k FIELDS 1 NOVEL", "LPOP k 2",
		"GEOSEARCH k FROMMEMBER m BYBOX 1 2 km ASC COUNT 3 ANY", "XCLAIM k g c 0 1-1 2-1 IDLE 5 JUSTID", "BITOP NOT a b",
		"MSETEX 2 a NOVEL b 2 NX PX 5", "VADD k VALUES 2 1 0 NOVEL Q8",
	}, []string{
		"SET k v NOVEL", "SET k v EX", "SET k v IFDEQ short GET", "SET k v GET IFDNE 0123456789abcdeg", "SET k v IFDEQ",
		"ZADD k NOVEL 1 a", "XADD k MAXLEN 10 NOVEL * f v", "ZUNION 1 a NOVEL", "ZUNION 3 a b", "ZUNION -1 a", "LPOP k 2 NOVEL",
		"HSETEX k FIELDS 2 a 1 b", "HSETEX k FIELDS 9223372036854775807 a", "HTTL k FIELDS 1 a NOVEL", "HTTL k FIELDS",
		"BITOP NOVEL a b", "XGROUP NOVEL k", "BLPOP k 0", "MULTI", "INFO", "NOVEL k",
		"MSETEX 2 a 1 NX", "VADD k VALUES 2 1 0", "VADD k VALUES 2 1 0 e CAS",
	})
}

func TestAReplyThatMayHoldAValueIsNotSmall(t *testing.T) {
	checkCalls(t, (*Spec).SmallReply,
		[]string{"SET k GET", "SET k v EX 1", "INCR k", "DEL a b", "HSET k f v", "EXISTS k", "PUBLISH c m", "XADD k * f v", "MULTI", "SELECT 1"},
		[]string{"SET k v get", "SET k v NOVEL", "GET k", "GETEX k", "LPOP k", "EVAL s 0", "EXEC", "PING text", "NOVEL"})
}

func TestEveryCommandThatMayChangeAKeySaysSo(t *testing.T) {
	checkCalls(t, func(s *Spec, _ [][]byte) bool { return s.ChangesData() },
		[]string{"SET k v", "BLPOP k 0", "MIGRATE", "XREADGROUP", "DEBUG RELOAD", "EXEC", "FLUSHALL", "EVAL s 0", "NOVEL"},
		[]string{"GET k", "PUBLISH c m", "SCRIPT LOAD s", "EVAL_RO s 0", "XREAD", "WAIT 1 0", "MULTI", "INFO"})
	checkCalls(t, (*Spec).WritesUnnamedKeys,
		[]string{"EVAL s 1 k", "FCALL f 0", "FLUSHDB", "FLUSHALL", "SWAPDB 0 1", "SORT k NOVEL other", "EXEC", "NOVEL k"},
		[]string{"SET k v", "SORT k STORE other", "BLPOP k 0", "GET k", "ZRANGE k 0 1 NOVEL", "EVAL_RO s 0", "PUBLISH c m", "SCRIPT LOAD s"})
}

func TestAStreamReadBlocksOnlyWhenAskedTo(t *testing.T) {
	checkCalls(t, (*Spec).MayBlock,
		[]string{"BLPOP k 0", "XREAD block 0 STREAMS k $", "XREADGROUP GROUP g c BLOCK 1 STREAMS k >", "WAIT 1 0", "NOVEL"},
		[]string{"GET k", "XREAD COUNT 1 STREAMS k 0", "XREADGROUP GROUP g c STREAMS k >"})
}
