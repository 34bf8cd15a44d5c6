package advice

// Report is the advice for recent traffic.
type Report struct {
	Enabled        bool
	Reads          uint64
	Sizes          []int64 // in bytes: 1/4, 1/2, 1, 2 and 4 times maxmemory
	Curves         []Curve
	Prefixes       []Prefix
	Verdict        Verdict
	Recommendation string
	YAML           string // settings to paste; empty when there is nothing to change
}

// Curve is one policy's expected hit ratio, from 0 to 1, at each of Report.Sizes.
type Curve struct {
	Policy    string
	HitRatios []float64
}

// Prefix estimates the traffic of the keys that begin alike. Hits is also the
// number of round trips saved.
type Prefix struct {
	Prefix                                 string
	Reads, Hits, Invalidations, BytesSaved uint64
}

// Verdict says what kind of recommendation a Report makes.
type Verdict string

// The verdicts.
const (
	VerdictOff         Verdict = "off"
	VerdictTooLittle   Verdict = "too-little-traffic"
	VerdictWillNotHelp Verdict = "will-not-help"
	VerdictKeep        Verdict = "keep"
	VerdictChange      Verdict = "change"
)

// Text renders the report for NEARSIDE ADVISE.
func (r Report) Text() string { return r.Recommendation }
