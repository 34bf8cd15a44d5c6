package admin

import (
	"cmp"
	"embed"
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/status"
)

const (
	hotKeysShown  = 10
	keyBytesShown = 200
)

//go:embed page
var assets embed.FS

func serveAsset(name, mediaType string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		content, _ := assets.ReadFile("page/" + name) // a test fetches each
		w.Header().Set("Content-Type", mediaType+"; charset=utf-8")
		_, _ = w.Write(content)
	}
}

// statusPage gathers what the page shows.
type statusPage struct {
	source  Source
	version string
	history history
}

// pageData is /status.json. It copies each field by name, so that nothing added
// to the configuration can reach a browser by accident.
type pageData struct {
	Version    string     `json:"version"`
	Seconds    float64    `json:"seconds"`
	Ready      bool       `json:"ready"`
	Mode       string     `json:"mode"`
	Policy     string     `json:"policy"`
	Topology   string     `json:"topology"`
	Degraded   string     `json:"degraded"`
	Trouble    string     `json:"trouble"`
	Mismatches uint64     `json:"mismatches"`
	CachedKeys int64      `json:"cachedKeys"`
	UsedMemory int64      `json:"usedMemory"`
	MaxMemory  int64      `json:"maxMemory"`
	Clients    int        `json:"clients"`
	Latency    float64    `json:"latencySeconds"` // the mean
	Gain       gainData   `json:"gain"`
	History    []sample   `json:"history"`
	Nodes      []nodeData `json:"nodes"`
	Counters   []count    `json:"counters"`
	Uncached   []count    `json:"uncached"`
	HotKeys    []count    `json:"hotKeys"`
	Settings   []setting  `json:"settings"`
	Rules      []setting  `json:"rules"`
	Advice     adviceData `json:"advice"`

	WhyPatterns string `json:"whyPatterns"` // empty if key names are shown
}

type count struct {
	Name  string `json:"name"`
	Count uint64 `json:"count"`
}

type setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type nodeData struct {
	Address  string  `json:"address"`
	State    string  `json:"state"`
	Error    string  `json:"error"`
	Lines    int     `json:"lines"`
	Privates int     `json:"privates"`
	Spares   int     `json:"spares"`
	LeaseAge float64 `json:"leaseAgeSeconds"`

	TrackingBytes  int64   `json:"trackingBytes"`
	TrackingBudget int64   `json:"trackingBudget"`
	TrackingShare  float64 `json:"trackingShare"`
}

// gainData comes from the same report as the advice, so the two always agree.
type gainData struct {
	Headline  string     `json:"headline"` // rounded as the advice rounds it, without a sign
	Loss      bool       `json:"loss"`
	Predicted bool       `json:"predicted"`
	Seconds   float64    `json:"seconds"`
	Trips     uint64     `json:"trips"`
	Saved     uint64     `json:"saved"`
	Shadow    uint64     `json:"shadow"`
	Added     uint64     `json:"added"`
	Costs     []count    `json:"costs"`
	Waits     []waitData `json:"waits"`
}

type waitData struct {
	Command string  `json:"command"`
	Prefix  string  `json:"prefix"`
	Share   float64 `json:"share"`
}

type adviceData struct {
	Enabled        bool         `json:"enabled"`
	Reads          uint64       `json:"reads"`
	Sizes          []int64      `json:"sizes"`
	Curves         []curveData  `json:"curves"`
	Prefixes       []prefixData `json:"prefixes"`
	Recommendation string       `json:"recommendation"`
	YAML           string       `json:"yaml"`
}

type curveData struct {
	Policy    string    `json:"policy"`
	HitRatios []float64 `json:"hitRatios"`
}

type prefixData struct {
	Prefix        string `json:"prefix"`
	Reads         uint64 `json:"reads"`
	Hits          uint64 `json:"hits"`
	ShadowHits    uint64 `json:"shadowHits"`
	Invalidations uint64 `json:"invalidations"`
	BytesSaved    uint64 `json:"bytesSaved"`
}

func (p *statusPage) serveData(w http.ResponseWriter, granted access) {
	body, err := json.Marshal(p.data(granted))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

// aboutKeys returns all that the proxy says of keys, as far as a caller may see it.
func (p *statusPage) aboutKeys(granted access) (advice.Report, []advice.HotKey) {
	if granted == names {
		return p.source.Advice(), p.source.HotKeys(hotKeysShown)
	}
	return p.source.AdviceInPatterns(), p.source.HotPatterns(hotKeysShown)
}

func (p *statusPage) data(granted access) pageData {
	s := p.source.Status()
	cfg := p.source.Config()
	report, hotKeys := p.aboutKeys(granted)
	d := pageData{
		Version: p.version, Seconds: s.Uptime.Seconds(), Ready: s.Ready, Topology: s.Topology, Degraded: s.Degraded, Trouble: s.Trouble,
		Mode: cfg.Cache.Mode.String(), Policy: cfg.Cache.Policy.Name.String(), Mismatches: s.Mismatches,
		CachedKeys: s.CachedKeys, UsedMemory: s.UsedMemory, MaxMemory: s.MaxMemory, Clients: s.Clients,
		History: p.history.all(), Counters: counters(s), Gain: describeGain(report, cfg.Cache.Mode), Advice: describeAdvice(report),
		WhyPatterns: granted.explanation(),
	}
	var timed uint64
	for _, n := range s.Latency.Counts {
		timed += n
	}
	d.Latency = s.Latency.Sum.Seconds() / float64(max(1, timed))
	for _, n := range s.Nodes {
		d.Nodes = append(d.Nodes, nodeData{
			Address: n.Address, State: stateOf(n).String(), Error: n.Error,
			Lines: n.Lines, Privates: n.Privates, Spares: n.Spares, LeaseAge: n.LeaseAge.Seconds(),
			TrackingBytes: n.Tracking.Bytes, TrackingBudget: n.Tracking.Budget, TrackingShare: n.Tracking.Share,
		})
	}
	for reason := range status.Reasons {
		d.Uncached = append(d.Uncached, count{reason.String(), s.Uncached[reason]})
	}
	for _, key := range hotKeys {
		d.HotKeys = append(d.HotKeys, count{printable(key.Key), key.Reads})
	}
	for _, s := range cfg.Cache.Settings() {
		if s.Name != "rules" { // they have a table of their own
			d.Settings = append(d.Settings, setting{s.Name, s.Value})
		}
	}
	for i, rule := range cfg.Cache.Rules {
		name := "rule " + strconv.Itoa(i+1) // its pattern may be a key's name
		if granted == names {
			name = printable(rule.Match)
		}
		d.Rules = append(d.Rules, setting{name, describeRule(rule)})
	}
	return d
}

func counters(s status.Snapshot) []count {
	var flushes uint64
	for _, n := range s.Flushes {
		flushes += n
	}
	return []count{
		{"round trips", s.RoundTrips}, {"round trips saved", s.SavedRoundTrips}, {"round trips added", s.AddedRoundTrips},
		{"hits", s.Hits}, {"stale hits", s.StaleHits}, {"predicted hits (shadow mode)", s.ShadowHits},
		{"misses", s.Misses}, {"refills", s.Refills}, {"writes", s.Writes},
		{"invalidations", s.Invalidations}, {"evicted keys", s.EvictedKeys}, {"expired keys", s.ExpiredKeys},
		{"refused keys", s.RefusedKeys}, {"flushes", flushes}, {"self-checks", s.SelfChecks}, {"mismatches", s.Mismatches},
		{"rejected clients", s.RejectedClients}, {"dropped clients", s.DroppedClients},
	}
}

func describeGain(r advice.Report, mode config.Mode) gainData {
	g := r.Gain
	share, predicted := g.Headline(mode)
	d := gainData{
		Headline: advice.Percent(math.Abs(share)), Loss: share < 0, Predicted: predicted,
		Seconds: g.Span.Seconds(), Trips: g.Trips, Saved: g.Saved, Shadow: g.Shadow, Added: g.Added,
	}
	for _, cost := range g.Costs() {
		d.Costs = append(d.Costs, count{cost.Words, g.Unsaved[cost.Need]})
	}
	for _, w := range r.Waits {
		wait := waitData{Command: printable(w.Command), Share: w.Share}
		if w.Prefix != "" {
			wait.Prefix = printable(w.Prefix)
		}
		d.Waits = append(d.Waits, wait)
	}
	return d
}

func describeAdvice(r advice.Report) adviceData {
	d := adviceData{Enabled: r.Enabled, Reads: r.Reads, Sizes: r.Sizes, Recommendation: r.Recommendation, YAML: r.YAML}
	for _, c := range r.Curves {
		d.Curves = append(d.Curves, curveData{c.Policy, c.HitRatios})
	}
	for _, p := range r.Prefixes {
		d.Prefixes = append(d.Prefixes, prefixData{printable(p.Prefix), p.Reads, p.Hits, p.ShadowHits, p.Invalidations, p.BytesSaved})
	}
	return d
}

func describeRule(r config.Rule) string {
	var overrides []string
	if r.Mode != config.ModeInherit {
		overrides = append(overrides, r.Mode.String())
	}
	if r.Consistency != config.ConsistencyInherit {
		overrides = append(overrides, r.Consistency.String())
	}
	if r.Order != config.OrderInherit {
		overrides = append(overrides, "order "+r.Order.String())
	}
	if r.MaxAge != 0 {
		overrides = append(overrides, "max-age "+r.MaxAge.String())
	}
	if r.StaleIfError != 0 {
		overrides = append(overrides, "stale-if-error "+max(r.StaleIfError, 0).String())
	}
	return cmp.Or(strings.Join(overrides, ", "), "no change")
}

// printable returns a key name of bounded length in which invalid UTF-8, control
// characters and direction marks are escaped, so that it reads as what it is.
func printable(key string) string {
	if key == "" {
		return `""`
	}
	end := 0
	for end < min(len(key), keyBytesShown) {
		_, size := utf8.DecodeRuneInString(key[end:])
		end += size
	}
	quoted := strconv.Quote(key[:end])
	text := strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
	if len(key) > end {
		text += "…"
	}
	return text
}
