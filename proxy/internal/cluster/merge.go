package cluster

import (
	"math/rand/v2"
	"slices"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
)

// merge makes one RESP3 reply of the replies to a command's parts.
type merge func([]resp.Reply) resp.Reply

// mergeAll returns the way to make one reply of several nodes' replies.
func mergeAll(how command.Spread) merge {
	if how == command.AnyFound {
		return anyFound
	}
	return unlessError(func(replies []resp.Reply) resp.Reply {
		switch how {
		case command.AllSum, command.AllCounts:
			return combine(replies, func(a, b int64) int64 { return a + b })
		case command.AllExist:
			return combine(replies, func(a, b int64) int64 { return a & b })
		case command.AllJoin, command.AllUnion:
			return join(replies, how == command.AllUnion)
		default:
			return replies[0]
		}
	})
}

// unlessError gives the first error among the replies, if any, and else their merge.
func unlessError(otherwise merge) merge {
	return func(replies []resp.Reply) resp.Reply {
		if i := slices.IndexFunc(replies, resp.Reply.IsError); i >= 0 {
			return replies[i]
		}
		return otherwise(replies)
	}
}

// anyFound picks one of the replies that have found something, as for RANDOMKEY or SCRIPT KILL.
func anyFound(replies []resp.Reply) resp.Reply {
	found := slices.DeleteFunc(slices.Clone(replies), func(r resp.Reply) bool { return r.IsError() || r.IsNull() })
	if len(found) > 0 {
		return found[rand.IntN(len(found))]
	}
	// UNKILLABLE from the node with the script says more than NOTBUSY from the rest.
	i := slices.IndexFunc(replies, func(r resp.Reply) bool { return r.IsError() && !r.HasCode("NOTBUSY") })
	return replies[max(i, 0)]
}

// combine folds replies of one shape integer by integer, and keeps the rest of the
// first. An error among them wins.
func combine(replies []resp.Reply, fold func(a, b int64) int64) resp.Reply {
	if i := slices.IndexFunc(replies, resp.Reply.IsError); i >= 0 {
		return replies[i]
	}
	first := replies[0]
	if total, ok := first.Int(); ok {
		for _, reply := range replies[1:] {
			n, _ := reply.Int()
			total = fold(total, n)
		}
		return resp.AppendInt(nil, total)
	}
	columns := make([][]resp.Reply, first.Len())
	for _, reply := range replies {
		for i, element := range slices.Collect(reply.Elements()) {
			if i < len(columns) {
				columns[i] = append(columns[i], element)
			}
		}
	}
	merged := slices.Clone(first[:len(first)-len(first.Body())])
	for _, column := range columns {
		merged = append(merged, combine(column, fold)...)
	}
	return merged
}

// join makes one array of all the arrays' elements.
func join(replies []resp.Reply, distinct bool) resp.Reply {
	var body []byte
	count := 0
	seen := map[string]bool{}
	for _, reply := range replies {
		for element := range reply.Elements() {
			if distinct {
				if seen[string(element)] {
					continue
				}
				seen[string(element)] = true
			}
			body = append(body, element...)
			count++
		}
	}
	return append(resp.AppendHeader(nil, resp.Array, count), body...)
}

// interleave puts the values of a split MGET back in the order of its keys.
func interleave(replies []resp.Reply, partOfKey []int) resp.Reply {
	values := make([][]resp.Reply, len(replies))
	for i, reply := range replies {
		values[i] = slices.Collect(reply.Elements())
	}
	merged := resp.AppendHeader(nil, resp.Array, len(partOfKey))
	for _, index := range partOfKey {
		merged = append(merged, values[index][0]...)
		values[index] = values[index][1:]
	}
	return merged
}

// lowest merges the replies of several nodes to WAIT or WAITAOF.
func lowest(replies []resp.Reply) resp.Reply {
	return combine(replies, func(a, b int64) int64 { return min(a, b) })
}

// same gives the first error among the replies, or else the first reply.
var same = mergeAll(command.AllSame)
