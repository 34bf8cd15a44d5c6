package integration

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// step is one command of the differential test.
type step struct {
	args []string
	mark byte
}

func (s step) split() [][]byte { return resp.Split(nil, resp.Command(s.args...)) }

func (s step) spec() *command.Spec { return command.Lookup(s.split()) }

func isShareable(spec *command.Spec) bool {
	return spec.Route == command.Read || spec.Route == command.Write
}

// nextBatch is one client's pipeline. Reads recur, so that they can hit.
func nextBatch(rng *rand.Rand, recent *[]step) (batch []step) {
	for range pick(rng, []int{1, 1, 2, 5, 20}) {
		var s step
		if s.args, s.mark = draw(rng, pick(rng, cases)); len(*recent) > 0 && rng.IntN(2) == 0 {
			s = pick(rng, *recent)
		} else if s.spec().Cache != command.Never {
			*recent = append((*recent)[max(0, len(*recent)-15):], s)
		}
		batch = append(batch, s)
	}
	if rng.IntN(15) > 0 {
		return batch
	}
	batch = slices.DeleteFunc(batch, func(s step) bool { return s.mark != 0 || s.spec().Role == command.Hello })
	return slices.Concat([]step{{args: []string{"MULTI"}}}, batch, []step{{args: []string{"EXEC"}}})
}

var connectionID = regexp.MustCompile(`id\r\n:\d+`)

// comparable leaves out of a reply what may differ between two servers.
func (s step) comparable(r reply) string {
	switch {
	case s.spec().Role == command.Hello:
		return connectionID.ReplaceAllString(string(r), "id")
	case s.mark == 0 || r.IsError() || r.String() == "nil" || strings.HasPrefix(string(r), ":-"):
		return string(r)
	}
	parts := []string{string(r[:1])}
	for _, element := range r.Elements() {
		parts = append(parts, s.comparable(element))
	}
	if s.mark == '~' && len(parts) == 1 {
		return string(r)
	}
	slices.Sort(parts[1:])
	return fmt.Sprint(parts)
}

func TestEveryReplyIsWhatRedisWouldSend(t *testing.T) {
	t.Parallel()
	for seed, settings := range []string{"self-check: 0.2", "maxmemory: 4kb", "consistency: strict", "mode: shadow"} {
		t.Run(settings, func(t *testing.T) {
			_, p := setUp(t, settings)
			twin := redistest.Start(t)
			var proxied, direct []*conn
			for i := range 4 {
				proxied, direct = append(proxied, p.dial()), append(direct, redistest.Dial(t, twin.Addr))
				proxied[i].Do("HELLO", numbered("", 2+i%2))
				direct[i].Do("HELLO", numbered("", 2+i%2))
			}
			rng, sent := rand.New(rand.NewPCG(uint64(seed), 3)), map[*command.Spec]bool{}
			var recent []step
			for round := range 3000 {
				client, batch := rng.IntN(len(proxied)), nextBatch(rng, &recent)
				if round%25 == 0 { // or a WATCH would keep the client from the cache for most of the test
					batch = []step{{args: []string{"RESET"}}, {args: []string{"HELLO", numbered("", 2+client%2)}}}
				}
				var requests []byte
				for _, s := range batch {
					requests, sent[s.spec()] = resp.AppendCommand(requests, s.args...), true
				}
				proxied[client].SendBytes(requests)
				direct[client].SendBytes(requests)
				for i, s := range batch {
					got, want := proxied[client].Next(), direct[client].Next()
					if s.comparable(got) != s.comparable(want) {
						t.Fatalf("round %d, command %d of %q:\n got %q\nwant %q", round, i, batch[:i+1], string(got), string(want))
					}
				}
			}
			for _, spec := range command.All() {
				if isShareable(spec) && !sent[spec] {
					t.Errorf("%s uses the shared connection, and has no case", spec.Name)
				}
			}
			s := p.Status()
			if s.Hits+s.ShadowHits < 200 || s.Mismatches > 0 {
				t.Errorf("%d hits, %d shadow hits, %d mismatches", s.Hits, s.ShadowHits, s.Mismatches)
			}
		})
	}
}

func TestMalformedRequestsGetRedisErrors(t *testing.T) {
	server, p := setUp(t)
	for _, request := range []string{
		"*x\r\n", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$536870913\r\n", "GET \"a\r\n",
		"PING\r\n*1\r\n$x\r\n", strings.Repeat("a", 65<<10),
	} {
		proxied, direct := p.dial(), redistest.Dial(t, server.Addr)
		proxied.SendBytes([]byte(request))
		direct.SendBytes([]byte(request))
		for want := reply("+"); !want.IsError(); {
			want = direct.Next()
			equal(t, fmt.Sprintf("the reply to %.20q", request), proxied.Next(), want)
		}
		proxied.ExpectClosed()
	}
}

func TestInlineAndPiecemealRequestsAreUnderstood(t *testing.T) {
	_, p := setUp(t)
	c := p.dial()
	for _, b := range []byte("\r\n*0\r\n*-1\r\nSET k \"\\x41 b\"\n*2\r\n$3\r\nget\r\n$1\r\nk\r\n") {
		c.SendBytes([]byte{b})
	}
	c.Expect("OK", "A b")
	p.hit(c, "GET k", "A b")
}

func TestTheTableAgreesWithTheServerOnKeys(t *testing.T) {
	t.Parallel()
	c, rng, checked := redistest.Dial(t, redistest.Start(t).Addr), rand.New(rand.NewPCG(1, 1)), 0
	templates := append([]string{
		"BLPOP list list 0", "BRPOP list 0", "BLMPOP 0 2 list list LEFT", "BLMOVE list list LEFT LEFT 0", "BRPOPLPUSH list list 0",
		"BZPOPMIN zset zset 0", "BZPOPMAX zset 0", "BZMPOP 0 1 zset MIN", "XINFO STREAM stream", "MIGRATE h 1 str 0 0",
		"SORT list BY STORE STORE list STORE str", "STRALGO LCS KEYS str str LEN", "RESTORE-ASKING str 0 junk", "PFDEBUG GETREG hll",
	}, cases...)
	for _, template := range slices.Repeat(templates, 3) {
		args, _ := draw(rng, template)
		want := c.Do(append([]string{"COMMAND", "GETKEYS"}, args...)...)
		if split := resp.Split(nil, resp.Command(args...)); !want.IsError() {
			got := reply(resp.AppendCommand(nil, command.Lookup(split).AppendKeys(nil, split)...)).Elements()
			wanted := want.Elements()
			slices.Sort(got)
			slices.Sort(wanted)
			if checked++; !slices.Equal(got, wanted) {
				t.Errorf("the keys of %q are %v, want %v", args, got, wanted)
			}
		}
	}
	if checked < 300 {
		t.Errorf("only %d commands were checked", checked)
	}
}

// served returns the names of the server's commands and subcommands, as the table spells them.
func served(c *conn) (names []string) {
	for pending := c.Do("COMMAND").Elements(); len(pending) > 0; pending = pending[1:] {
		fields := pending[0].Elements()
		names = append(names, strings.ToUpper(strings.ReplaceAll(fields[0].Text(), "|", " ")))
		if len(fields) > 9 {
			pending = append(pending, fields[9].Elements()...)
		}
	}
	return names
}

func TestEveryCommandOfTheServerWasReviewed(t *testing.T) {
	t.Parallel()
	names := served(redistest.Dial(t, redistest.Start(t).Addr))
	for _, name := range names {
		if !slices.ContainsFunc(command.All(), func(row *command.Spec) bool { return strings.HasPrefix(row.Name+" ", name+" ") }) {
			t.Errorf("%s has no row", name)
		}
	}
	if len(names) < 200 {
		t.Errorf("the server lists only %d commands", len(names))
	}
}

func TestTheTableAgreesWithTheServerOnWrites(t *testing.T) {
	t.Parallel()
	c := redistest.Dial(t, redistest.Start(t).Addr)
	for _, name := range served(c) {
		info := c.Do("COMMAND", "INFO", strings.ReplaceAll(name, " ", "|")).Elements()[0].Elements()
		spec, flags := step{args: strings.Fields(name)}.spec(), strings.Fields(strings.Trim(info[2].String(), "[]"))
		// FUNCTION's writes change no key.
		if slices.Contains(flags, "write") && !spec.ChangesData() && !strings.HasPrefix(name, "FUNCTION") {
			t.Errorf("%s writes, and its row does not say so", name)
		}
		if slices.Contains(flags, "blocking") && spec.Flags&command.Blocks == 0 {
			t.Errorf("%s blocks, and its row does not say so", name)
		}
	}
}

func TestEveryOptionOfTheServerWasReviewed(t *testing.T) {
	t.Parallel()
	c, checked := redistest.Dial(t, redistest.Start(t).Addr), 0
	for _, spec := range command.All() {
		if !isShareable(spec) {
			continue
		}
		for _, word := range tokens(c.Do("COMMAND", "DOCS", strings.ReplaceAll(spec.Name, " ", "|"))) {
			// CAS is left out on purpose.
			if checked++; !slices.Contains(spec.Options(), word) && word != "CAS" {
				t.Errorf("%s has the option %s, which its row lacks", spec.Name, word)
			}
		}
	}
	if redistest.AtLeast(7) && checked < 200 { // COMMAND DOCS came with 7.0
		t.Errorf("only %d options were checked", checked)
	}
}

// tokens returns the option words in a reply of COMMAND DOCS.
func tokens(docs reply) (words []string) {
	elements := docs.Elements()
	for i, element := range elements {
		if i%2 == 1 && elements[i-1].String() == "token" {
			words = append(words, strings.ToUpper(element.Text()))
		}
		words = append(words, tokens(element)...)
	}
	return slices.DeleteFunc(words, func(word string) bool { return slices.Contains([]string{"*", "$", "=", "~"}, word) })
}
