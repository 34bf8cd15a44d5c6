package session

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/glob"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream"
)

// subcommand is one of the NEARSIDE commands.
type subcommand struct {
	name, arguments, help string
	minArgs, maxArgs      int
	// privileged marks one that changes things or shows key names.
	privileged bool
	// run returns the reply in RESP3.
	run func(s *Session, args [][]byte) []byte
}

func subcommands() []subcommand {
	return []subcommand{
		{"INFO", "", "Show the proxy's counters.", 0, 0, false, (*Session).info},
		{"CONFIG GET", "<pattern>", "Show the cache settings whose names match.", 1, 1, false, (*Session).configGet},
		{"CONFIG SET", "<name> <value>", "Change a cache setting.", 2, 2, true, (*Session).configSet},
		{"KEY", "<key>", "Show whether a key is cached, or why not.", 1, 1, true, (*Session).describeKey},
		{"HOTKEYS", "[<count>]", "Show the keys that are read most.", 0, 1, true, (*Session).hotKeys},
		{"ADVISE", "", "Recommend a policy and a size for the live traffic.", 0, 0, true, (*Session).advise},
		{"FLUSH", "", "Empty the near-cache. Redis is not touched.", 0, 0, true, (*Session).flushCache},
		{"HELP", "", "Print this help.", 0, 0, false, (*Session).help},
	}
}

// administer answers a NEARSIDE command.
func (s *Session) administer(e *request) wait {
	for _, c := range subcommands() {
		words := strings.Fields(c.name)
		if len(e.args) > len(words) && slices.EqualFunc(e.args[1:1+len(words)], words, upstream.Is) {
			return s.runSubcommand(e, &c, e.args[1+len(words):])
		}
	}
	e.refuse("ERR nearside: unknown subcommand. Try NEARSIDE HELP.")
	return notWaiting
}

func (s *Session) runSubcommand(e *request, c *subcommand, args [][]byte) wait {
	if len(args) < c.minArgs || len(args) > c.maxArgs {
		e.refuse("ERR nearside: usage: NEARSIDE " + strings.TrimSpace(c.name+" "+c.arguments))
		return notWaiting
	}
	if c.privileged {
		reason := s.admitAdmin(e, c.name)
		if reason != notWaiting || e.state != unsent {
			return reason
		}
	}
	e.answer(s.inProtocol(c.run(s, args)))
	return notWaiting
}

// fields is a reply of name:value lines, like INFO's.
type fields []byte

func (f *fields) text(name, value string) {
	*f = fmt.Appendf(*f, "%s:%s\r\n", name, strings.Join(strings.Fields(value), " "))
}

func addNumber[N int | int64 | uint64](f *fields, name string, n N) {
	*f = fmt.Appendf(*f, "%s:%d\r\n", name, n)
}

func (s *Session) info([][]byte) []byte {
	st, cfg := s.hub.Status(), s.hub.Config().Cache
	var lines, privates, spares int
	var fullest status.TrackingTable
	for _, n := range st.Nodes {
		if n.Tracking.Share >= fullest.Share {
			fullest = n.Tracking
		}
		lines, privates, spares = lines+n.Lines, privates+n.Privates, spares+n.Spares
	}
	f := new(fields)
	f.text("mode", cfg.Mode.String())
	f.text("topology", st.Topology)
	f.text("degraded", st.Degraded)
	addNumber(f, "uptime_in_seconds", int64(st.Uptime.Seconds()))
	addNumber(f, "round_trips", st.RoundTrips)
	addNumber(f, "saved_round_trips", st.SavedRoundTrips)
	addNumber(f, "shadow_round_trips", st.ShadowRoundTrips)
	addNumber(f, "added_round_trips", st.AddedRoundTrips)
	addNumber(f, "hits", st.Hits)
	addNumber(f, "stale_hits", st.StaleHits)
	addNumber(f, "refills", st.Refills)
	addNumber(f, "misses", st.Misses)
	addNumber(f, "shadow_hits", st.ShadowHits)
	addNumber(f, "self_checks", st.SelfChecks)
	addNumber(f, "mismatches", st.Mismatches)
	addNumber(f, "writes", st.Writes)
	addNumber(f, "invalidations", st.Invalidations)
	addNumber(f, "cached_keys", st.CachedKeys)
	addNumber(f, "used_memory", st.UsedMemory)
	addNumber(f, "maxmemory", st.MaxMemory)
	f.text("maxmemory_policy", cfg.Policy.Name.String())
	addNumber(f, "evicted_keys", st.EvictedKeys)
	addNumber(f, "expired_keys", st.ExpiredKeys)
	addNumber(f, "refused_keys", st.RefusedKeys)
	addNumber(f, "connected_clients", st.Clients)
	addNumber(f, "rejected_clients", st.RejectedClients)
	addNumber(f, "dropped_clients", st.DroppedClients)
	addNumber(f, "client_memory", st.ClientMemory)
	addNumber(f, "upstream_lines", lines)
	addNumber(f, "upstream_privates", privates)
	addNumber(f, "upstream_spares", spares)
	addNumber(f, "tracking_memory", fullest.Bytes)
	addNumber(f, "tracking_budget", fullest.Budget)
	f.text("tracking_share", strconv.FormatFloat(fullest.Share, 'f', 4, 64))
	for need := range status.Needs {
		addNumber(f, "unsaved_"+need.String(), st.Unsaved[need])
	}
	for reason := range status.Reasons {
		addNumber(f, "uncached_"+reason.String(), st.Uncached[reason])
	}
	for cause := range status.Causes {
		addNumber(f, "flushes_"+cause.String(), st.Flushes[cause])
	}
	return resp.VerbatimText(*f)
}

func (s *Session) configGet(args [][]byte) []byte {
	var pairs []byte
	count, pattern := 0, []byte(strings.ToLower(string(args[0])))
	for _, setting := range s.hub.Config().Cache.Settings() {
		if glob.Match(pattern, []byte(setting.Name)) {
			pairs, count = resp.AppendBulk(resp.AppendBulk(pairs, setting.Name), setting.Value), count+1
		}
	}
	return append(resp.AppendHeader(nil, resp.Map, count), pairs...)
}

func (s *Session) configSet(args [][]byte) []byte {
	name, value := strings.ToLower(string(args[0])), string(args[1])
	next := *s.hub.Config()
	if err := next.Cache.Set(name, value); err != nil {
		return resp.AppendError(nil, "ERR nearside: "+err.Error())
	}
	if next.Cache.FitMemory(next.MemoryLimit) {
		s.hub.env.Log.Warn("maxmemory was lowered to fit the container's memory limit", zap.Int64("maxmemory", next.Cache.MaxMemory))
	}
	s.hub.Configure(next)
	s.hub.env.Log.Info("a client changed a setting", zap.String("name", name), zap.String("to", value), zap.String("user", s.who.login.UserName()))
	return []byte(resp.OK)
}

func (s *Session) hotKeys(args [][]byte) []byte {
	count := 10
	if len(args) == 1 {
		var err error
		if count, err = strconv.Atoi(string(args[0])); err != nil || count < 1 {
			return resp.AppendError(nil, "ERR nearside: the count must be a whole number from 1 up")
		}
	}
	keys := s.hub.advisor.HotKeys(count)
	reply := resp.AppendHeader(nil, resp.Map, len(keys))
	for _, key := range keys {
		reply = resp.AppendInt(resp.AppendBulk(reply, key.Key), int64(key.Reads))
	}
	return reply
}

func (s *Session) advise([][]byte) []byte {
	return resp.VerbatimText([]byte(s.hub.advisor.ReportWith(s.hub.Status()).Text()))
}

func (s *Session) flushCache([][]byte) []byte {
	s.hub.clear(status.CauseCommand)
	return []byte(resp.OK)
}

func (s *Session) help([][]byte) []byte {
	lines := []string{"NEARSIDE <subcommand> [<arg> ...]. Subcommands are:"}
	for _, c := range subcommands() {
		lines = append(lines, strings.TrimSpace(c.name+" "+c.arguments), "    "+c.help)
	}
	reply := resp.AppendHeader(nil, resp.Array, len(lines))
	for _, line := range lines {
		reply = fmt.Appendf(reply, "+%s\r\n", line)
	}
	return reply
}
