package proxy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/glob"
	"github.com/nearside/nearside/internal/hashslot"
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
	run func(s *session, args [][]byte) []byte
}

func subcommands() []subcommand {
	return []subcommand{
		{"INFO", "", "Show the proxy's counters.", 0, 0, false, (*session).info},
		{"CONFIG GET", "<pattern>", "Show the cache settings whose names match.", 1, 1, false, (*session).configGet},
		{"CONFIG SET", "<name> <value>", "Change a cache setting.", 2, 2, true, (*session).configSet},
		{"KEY", "<key>", "Show whether a key is cached, or why not.", 1, 1, true, (*session).describeKey},
		{"HOTKEYS", "[<count>]", "Show the keys that are read most.", 0, 1, true, (*session).hotKeys},
		{"ADVISE", "", "Recommend a policy and a size for the live traffic.", 0, 0, true, (*session).advise},
		{"FLUSH", "", "Empty the near-cache. Redis is not touched.", 0, 0, true, (*session).flushCache},
		{"HELP", "", "Print this help.", 0, 0, false, (*session).help},
	}
}

// administer answers a NEARSIDE command.
func (s *session) administer(args [][]byte) {
	if refusal := s.authenticated(); refusal != nil {
		s.answer(refusal)
		return
	}
	for _, c := range subcommands() {
		words := strings.Fields(c.name)
		if len(args) <= len(words) || !slices.EqualFunc(args[1:1+len(words)], words, is) {
			continue
		}
		switch rest, user := args[1+len(words):], s.login.UserName(); {
		case len(rest) < c.minArgs || len(rest) > c.maxArgs:
			s.answer(resp.AppendError(nil, "ERR nearside: usage: NEARSIDE "+strings.TrimSpace(c.name+" "+c.arguments)))
		case c.privileged && !slices.Contains(s.cfg.Admin.Users, user):
			s.answer(resp.AppendError(nil, fmt.Sprintf("NOPERM User %s may not run NEARSIDE %s: see admin.users", user, c.name)))
		default:
			s.answer(s.inProtocol(c.run(s, rest)))
		}
		return
	}
	s.answer(resp.AppendError(nil, "ERR nearside: unknown subcommand. Try NEARSIDE HELP."))
}

// authenticated returns the error for a client that Redis would not serve. While
// Redis is down, its last word counts.
func (s *session) authenticated() resp.Reply {
	attached := slices.ContainsFunc(s.lanes, func(l *lane) bool { return !l.line.Closed() })
	if !s.locked && (attached || (s.login.Auth && len(s.privates) > 0) || s.pass.Stands()) {
		return nil
	}
	t, err := s.currentTopology()
	if err == nil {
		node, login := t.Owner(hashslot.None), s.login
		pass := node.NewPass()
		if err = s.reach(node, func() error { return node.Verify(login) }); err == nil {
			s.pass = pass
			return nil
		}
	}
	switch {
	case upstream.Denied(err) && s.login.Auth:
		s.drop("Redis no longer accepts its credentials")
	case !upstream.Denied(err) && (s.login.Auth || !s.srv.guarded.Load()):
		return nil
	}
	return resp.AppendError(nil, "NOAUTH Authentication required.")
}

// fields is a reply of name:value lines, like INFO's.
type fields []byte

func (f *fields) text(name, value string) {
	*f = fmt.Appendf(*f, "%s:%s\r\n", name, strings.Join(strings.Fields(value), " "))
}

func addNumber[N int | int64 | uint64](f *fields, name string, n N) {
	*f = fmt.Appendf(*f, "%s:%d\r\n", name, n)
}

// verbatim is a string that redis-cli prints as it is.
func verbatim(text []byte) []byte {
	reply := resp.AppendBulk(nil, append([]byte("txt:"), text...))
	reply[0] = resp.Verbatim
	return reply
}

func (s *session) info([][]byte) []byte {
	st, cfg := s.srv.Status(), s.srv.config.Load().Cache
	var lines, privates, spares int
	for _, n := range st.Nodes {
		lines, privates, spares = lines+n.Lines, privates+n.Privates, spares+n.Spares
	}
	f := new(fields)
	f.text("mode", cfg.Mode.String())
	f.text("topology", st.Topology)
	f.text("degraded", st.Degraded)
	addNumber(f, "uptime_in_seconds", int64(st.Uptime.Seconds()))
	addNumber(f, "hits", st.Hits)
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
	addNumber(f, "upstream_lines", lines)
	addNumber(f, "upstream_privates", privates)
	addNumber(f, "upstream_spares", spares)
	for reason := range status.Reasons {
		addNumber(f, "uncached_"+reason.String(), st.Uncached[reason])
	}
	for cause := range status.Causes {
		addNumber(f, "flushes_"+cause.String(), st.Flushes[cause])
	}
	return verbatim(*f)
}

func (s *session) configGet(args [][]byte) []byte {
	var pairs []byte
	count, pattern := 0, []byte(strings.ToLower(string(args[0])))
	for _, setting := range s.srv.config.Load().Cache.Settings() {
		if glob.Match(pattern, []byte(setting.Name)) {
			pairs, count = resp.AppendBulk(resp.AppendBulk(pairs, setting.Name), setting.Value), count+1
		}
	}
	return append(resp.AppendHeader(nil, resp.Map, count), pairs...)
}

func (s *session) configSet(args [][]byte) []byte {
	name, value := strings.ToLower(string(args[0])), string(args[1])
	err := s.srv.change(func(next *config.Config) error {
		err := next.Cache.Set(name, value)
		if next.Cache.FitMemory(next.MemoryLimit) {
			s.srv.log.Warn("maxmemory was lowered to fit the container's memory limit", zap.Int64("maxmemory", next.Cache.MaxMemory))
		}
		return err
	})
	if err != nil {
		return errorReply(err)
	}
	s.useConfig()
	s.srv.log.Info("a client changed a setting", zap.String("name", name), zap.String("to", value), zap.String("user", s.login.UserName()))
	return []byte(resp.OK)
}

func (s *session) hotKeys(args [][]byte) []byte {
	count := 10
	if len(args) == 1 {
		var err error
		if count, err = strconv.Atoi(string(args[0])); err != nil || count < 1 {
			return resp.AppendError(nil, "ERR nearside: the count must be a whole number from 1 up")
		}
	}
	keys := s.srv.HotKeys(count)
	reply := resp.AppendHeader(nil, resp.Map, len(keys))
	for _, key := range keys {
		reply = resp.AppendInt(resp.AppendBulk(reply, key.Key), int64(key.Reads))
	}
	return reply
}

func (s *session) advise([][]byte) []byte { return verbatim([]byte(s.srv.Advice().Text())) }

func (s *session) flushCache([][]byte) []byte {
	s.srv.upstream.Clear(status.CauseCommand)
	return []byte(resp.OK)
}

func (s *session) help([][]byte) []byte {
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
