package resp

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

// parseAll feeds the input in pieces of the given size, moving the buffer each
// time, and describes every request and the error that ends them.
func parseAll(input []byte, piece int) string {
	var p Parser
	var buf []byte
	var seen strings.Builder
	for len(input) > 0 {
		take := min(piece, len(input))
		buf = append(bytes.Clone(buf), input[:take]...)
		input = input[take:]
		for {
			n, err := p.Next(buf)
			if err != nil {
				return seen.String() + err.Error()
			}
			if n == 0 {
				break
			}
			if len(p.Args) > 0 && !bytes.Equal(p.Raw, AppendCommand(nil, p.Args...)) {
				return fmt.Sprintf("Raw %q is not well formed", p.Raw)
			}
			fmt.Fprintf(&seen, "%q", p.Args)
			buf = buf[n:]
		}
	}
	return seen.String()
}

var requests = map[string]string{
	"*2\r\n$3\r\nGET\r\n$0\r\n\r\n*1\r\n$4\r\nPING\r\n": `["GET" ""]["PING"]`,
	"*0\r\n*-1\r\n\r\n":                       `[][][]`,
	"*1\r\n$4\r\nPINGxx":                      `["PING"]`,
	"set  k\t\"a\\x41\\n\" 'it\\'s' x\"y\"\n": `["set" "k" "aA\n" "it's" "xy"]`,
	"get \"k\"x\r\n":                          "Protocol error: unbalanced quotes in request",
	"get 'k\r\n":                              "Protocol error: unbalanced quotes in request",
	"*x\r\n":                                  "Protocol error: invalid multibulk length",
	"*01\r\n":                                 "Protocol error: invalid multibulk length",
	"*1\r\n$-1\r\n":                           "Protocol error: invalid bulk length",
	"*1\r\n$536870913\r\n":                    "Protocol error: invalid bulk length",
	"*1\r\n:1\r\n":                            "Protocol error: expected '$', got ':'",
}

func TestRequestsParseTheSameHoweverTheyAreCut(t *testing.T) {
	for input, want := range requests {
		for _, piece := range []int{1, 2, 3, 7, len(input)} {
			if got := parseAll([]byte(input), piece); got != want {
				t.Errorf("%q in pieces of %d: got %s, want %s", input, piece, got, want)
			}
		}
	}
}

func TestRequestsPastALimitAreRefusedFromTheirHeader(t *testing.T) {
	for _, c := range []struct {
		parser      Parser
		input, want string
	}{
		{Parser{}, strings.Repeat("a", maxLine+1), "too big inline request"},
		{Parser{}, "*" + strings.Repeat("1", maxLine), "too big mbulk count string"},
		{Parser{}, "*1\r\n$" + strings.Repeat("1", maxLine), "too big bulk count string"},
		{Parser{Unauthenticated: true}, "*11\r\n", "unauthenticated multibulk length"},
		{Parser{Unauthenticated: true}, "*1\r\n$16385\r\n", "unauthenticated bulk length"},
		{Parser{MaxSize: 100}, "*1\r\n$100\r\n", "max-request-size"},
	} {
		if _, err := c.parser.Next([]byte(c.input)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestParsingAllocatesNothing(t *testing.T) {
	var p Parser
	request := Command("SET", "key", "value")
	if n := testing.AllocsPerRun(100, func() { _, _ = p.Next(request) }); n != 0 {
		t.Errorf("%v allocations a request", n)
	}
}

func FuzzParser(f *testing.F) {
	for input := range requests {
		f.Add([]byte(input), 1)
	}
	f.Fuzz(func(t *testing.T, input []byte, piece int) {
		if piece < 1 || len(input) > maxLine {
			return
		}
		whole, cut := parseAll(input, len(input)), parseAll(input, piece)
		if whole != cut || strings.HasPrefix(whole, "Raw") {
			t.Fatalf("whole: %s\ncut: %s", whole, cut)
		}
	})
}

func TestRestartForgetsAnIncompleteRequest(t *testing.T) {
	for _, request := range []string{string(Command("HGET", "key", "field")), "HGET key field\r\n", "*1\r\n$0\r\nxx*"} {
		for i := range len(request) - 1 {
			var p Parser
			_, _ = p.Next([]byte(request[:i]))
			p.Restart(0)
			if n, err := p.Next([]byte("GET k\n")); n != 6 || err != nil {
				t.Errorf("after %q, an inline request has %d bytes: %v", request[:i], n, err)
			}
			if n, err := p.Next(Command("GET", "k")); n != len(Command("GET", "k")) || err != nil || len(p.Args) != 2 {
				t.Errorf("after %q, a request is %q: %v", request[:i], p.Args, err)
			}
		}
	}
}

func TestANewlineAloneDoesNotEndAnError(t *testing.T) {
	const frame = "-ERR first\nsecond\r\n"
	if n, err := new(Scanner).Next([]byte(frame + "+OK\r\n")); n != len(frame) || err != nil {
		t.Errorf("scanned %d bytes, %v", n, err)
	}
}

var conversions = []struct {
	resp3 string
	shape Shape
	resp2 string
}{
	{"_\r\n", ByType, "$-1\r\n"},
	{"_\r\n", NullArray, "*-1\r\n"},
	{"%1\r\n+a\r\n~3\r\n#t\r\n,1.5\r\n=5\r\ntxt:x\r\n", ByType, "*2\r\n+a\r\n*3\r\n:1\r\n$3\r\n1.5\r\n$1\r\nx\r\n"},
	{"*2\r\n_\r\n*1\r\n_\r\n", NullArray, "*2\r\n*-1\r\n*1\r\n$-1\r\n"},
	{"*1\r\n*2\r\n$1\r\na\r\n,2\r\n", FlatPairs, "*2\r\n$1\r\na\r\n$1\r\n2\r\n"},
}

func TestRESP3BecomesRESP2(t *testing.T) {
	for _, c := range conversions {
		if got := AppendRESP2(nil, []byte(c.resp3), c.shape); string(got) != c.resp2 {
			t.Errorf("%q: got %q, want %q", c.resp3, got, c.resp2)
		}
	}
}

func TestAPushInsideAnArrayIsNotOneOfItsElements(t *testing.T) {
	const push = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n"
	frame := Reply("*2\r\n_\r\n" + push + ":1\r\n")
	var s Scanner
	if n, err := s.Next(frame); n != len(frame) || err != nil || !s.NestedPush {
		t.Fatalf("scanned %d of %d bytes, %v, nested %v", n, len(frame), err, s.NestedPush)
	}
	clean, pushes := frame.WithoutPushes()
	if string(clean) != "*2\r\n_\r\n:1\r\n" || len(pushes) != 1 || string(pushes[0]) != push {
		t.Errorf("got %q and %q", clean, pushes)
	}
}

func TestDepthAndSetsOfReplies(t *testing.T) {
	deep := Reply("*2\r\n*1\r\n:1\r\n*1\r\n*1\r\n:1\r\n")
	if !deep.DeeperThan(2) || deep.DeeperThan(3) {
		t.Error("the reply is three deep")
	}
	pairs := Reply("%2\r\n+a\r\n:1\r\n+b\r\n:2\r\n")
	pairsSwapped := Reply("%2\r\n+b\r\n:2\r\n+a\r\n:1\r\n")
	valuesSwapped := Reply("%2\r\n+a\r\n:2\r\n+b\r\n:1\r\n")
	if !SameSet(pairs, pairsSwapped) || SameSet(pairs, valuesSwapped) {
		t.Error("a map's pairs may move, but only together")
	}
}

func FuzzScanner(f *testing.F) {
	f.Add([]byte("*2\r\n-ERR a\n\nb\r\n:1\r\n"))
	for _, c := range conversions {
		f.Add([]byte(c.resp3))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var whole, cut Scanner
		n, err := whole.Next(input)
		var m int
		var cutErr error
		for i := 1; i <= len(input) && m == 0 && cutErr == nil; i++ {
			m, cutErr = cut.Next(input[:i])
		}
		if n != m || (err == nil) != (cutErr == nil) {
			t.Fatalf("whole: %d, %v; cut: %d, %v", n, err, m, cutErr)
		}
		if n > 0 {
			// Whatever the scanner accepts must be safe to take apart.
			reply := Reply(input[:n])
			reply.WithoutPushes()
			reply.DeeperThan(1)
			reply.Field("x")
			SameSet(reply, reply)
			for shape := range (NullArray | FlatPairs) + 1 {
				AppendRESP2(nil, reply, shape)
			}
		}
	})
}
