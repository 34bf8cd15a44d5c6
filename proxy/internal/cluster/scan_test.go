package cluster

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream"
	"github.com/nearside/nearside/upstream/topology"
)

const wideCursor = math.MaxUint64

func scanTopology(primaries int) scanner {
	nodes := scanner{Topology: &topology.Topology{}, scans: &savedPositions{}}
	for i := range primaries {
		nodes.Primaries = append(nodes.Primaries, &upstream.Node{Address: config.Address{Addr: fmt.Sprintf("node-%d:6379", i)}})
	}
	return nodes
}

func page(cursor string) resp.Reply {
	return fmt.Appendf(nil, "*2\r\n$%d\r\n%s\r\n*1\r\n$1\r\nk\r\n", len(cursor), cursor)
}

// scanOnce returns what a SCAN sends, and what the client gets if the node answers as given.
func scanOnce(nodes scanner, cursor uint64, answer resp.Reply) (part, resp.Reply) {
	parts, merge := nodes.scan([][]byte{[]byte("SCAN"), strconv.AppendUint(nil, cursor, 10), []byte("MATCH"), []byte("*")})
	return parts[0], merge([]resp.Reply{answer})
}

func TestAScanSendsEachNodeItsOwnCursorsWhateverTheirWidth(t *testing.T) {
	t.Parallel()
	own := []uint64{0, 1, packedLimit - 1, packedLimit, 1 << 54, 1 << 63, math.MaxUint64}
	for _, primaries := range []int{1, 3, savedMark + 2} {
		nodes := scanTopology(primaries)
		var cursor uint64
		for index, node := range nodes.Primaries {
			for i, want := range own {
				next := own[(i+1)%len(own)]
				part, reply := scanOnce(nodes, cursor, page(strconv.FormatUint(next, 10)))
				request := resp.Command("SCAN", strconv.FormatUint(want, 10), "MATCH", "*")
				if part.Node != node || !slices.Equal(part.Request, request) {
					t.Fatalf("primary %d of %d did not get %q: %q was sent", index, primaries, request, part.Request)
				}
				var err error
				cursor, err = strconv.ParseUint(string(reply.At(0).Text()), 10, 53)
				if err != nil || string(reply.At(1).At(0).Text()) != "k" {
					t.Fatalf("the client got %q", reply)
				}
			}
		}
		if cursor != 0 {
			t.Errorf("the scan of %d primaries ends with %d", primaries, cursor)
		}
	}
}

func TestASmallCursorMeansTheSameToEveryProxy(t *testing.T) {
	t.Parallel()
	const released = 77<<10 | 2 // as earlier versions encode it
	nodes := scanTopology(3)
	part, reply := scanOnce(nodes, released, page("77"))
	if part.Node != nodes.Primaries[2] || !slices.Equal(part.Request, resp.Command("SCAN", "77", "MATCH", "*")) {
		t.Errorf("%q was sent to %v", part.Request, part.Node.Address)
	}
	if !slices.Equal(reply, page(strconv.Itoa(released))) {
		t.Errorf("the client got %q", reply)
	}
}

func TestACursorThatCannotBeResumedGetsAnError(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(scanner){
		"another process": func(nodes scanner) {
			*nodes.scans = savedPositions{}
			nodes.issueCursor(scanPosition{index: 2, cursor: wideCursor})
		},
		"pushed out by scans that were given up": func(nodes scanner) {
			for range maxSaved {
				nodes.issueCursor(scanPosition{cursor: wideCursor})
			}
		},
		"its node is replaced": func(nodes scanner) { nodes.Primaries[2] = &upstream.Node{Address: config.Address{Addr: "other:6379"}} },
		"its node is gone":     func(nodes scanner) { nodes.Primaries = nodes.Primaries[:2] },
	} {
		nodes := scanTopology(3)
		cursor := nodes.issueCursor(scanPosition{index: 2, cursor: wideCursor})
		spoil(nodes)
		_, reply := scanOnce(nodes, cursor, page("0"))
		if string(reply.Text()) != unknownCursor {
			t.Errorf("%s: the client got %q", name, reply)
		}
	}
	_, reply := scanOnce(scanTopology(2), 77<<indexBits|2, page("0"))
	if string(reply.Text()) != unknownCursor {
		t.Errorf("a small cursor of a node that is gone got %q", reply)
	}
}

func TestALongScanTakesBoundedMemoryAndSparesAPausedOne(t *testing.T) {
	t.Parallel()
	nodes := scanTopology(3)
	want := scanPosition{index: 1, cursor: wideCursor}
	paused := nodes.issueCursor(want)
	for range 3 * maxSaved {
		nodes.resume(nodes.issueCursor(scanPosition{cursor: wideCursor}))
	}
	if len(nodes.scans.byID) != maxSaved+1 {
		t.Errorf("%d positions are kept", len(nodes.scans.byID))
	}
	for _, attempt := range []string{"the paused scan", "its retry"} {
		got, known := nodes.resume(paused)
		if !known || got != want {
			t.Errorf("%s resumes at %+v", attempt, got)
		}
	}
}

func TestANodesCursorThatIsNoNumberDoesNotEndItsScan(t *testing.T) {
	t.Parallel()
	_, reply := scanOnce(scanTopology(3), 0, page("_key"))
	if string(reply.Text()) != textCursor {
		t.Errorf("the client got %q", reply)
	}
}
