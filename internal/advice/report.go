package advice

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/nearside/nearside/policy"
)

// Report is the advice for recent traffic.
type Report struct {
	Enabled        bool
	Reads          uint64  // recent ones; older reads count for less
	Sizes          []int64 // in bytes: 1/4, 1/2, 1, 2 and 4 times maxmemory, or 256 MB if that is 0
	Curves         []Curve // one for each policy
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

func newReport(f *findings, prefixes []Prefix) Report {
	r := Report{Enabled: true, Reads: uint64(f.score.reads()), Sizes: slices.Clone(f.sizes[:]), Prefixes: prefixes}
	for _, name := range policy.Names() {
		ratios := f.hitRatios[modelNumber(name, 0):][:sizeCount]
		r.Curves = append(r.Curves, Curve{Policy: name.String(), HitRatios: slices.Clone(ratios)})
	}
	r.Verdict, r.Recommendation, r.YAML = f.judge()
	return r
}

// Text renders the report for NEARSIDE ADVISE. Prefixes are quoted unless they
// are plain ASCII, so a key cannot forge a line or steer a terminal.
func (r Report) Text() string {
	var text strings.Builder
	text.WriteString(r.Recommendation + "\n")
	if r.YAML != "" {
		text.WriteString("\n" + r.YAML)
	}
	if r.Reads == 0 {
		return text.String()
	}
	fmt.Fprintf(&text, "\nExpected hit ratio by maxmemory, from %d recent reads:\n", r.Reads)
	rows := []string{"policy"}
	for _, size := range r.Sizes {
		rows[0] += "\t" + formatSize(size)
	}
	for _, curve := range r.Curves {
		row := curve.Policy
		for _, ratio := range curve.HitRatios {
			row += fmt.Sprintf("\t%.1f%%", 100*ratio)
		}
		rows = append(rows, row)
	}
	rows = append(rows, "", "prefix\treads\thit ratio\tinvalidations\tround trips saved\tbytes saved")
	for _, p := range r.Prefixes {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%.1f%%\t%d\t%d\t%d", quoteIfOdd(p.Prefix),
			p.Reads, 100*share(float64(p.Hits), float64(p.Reads)), p.Invalidations, p.Hits, p.BytesSaved))
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, strings.Join(rows, "\n")) // a Builder never fails
	_ = table.Flush()
	return text.String()
}

func quoteIfOdd(s string) string {
	if quoted := strconv.QuoteToASCII(s); len(quoted) != len(s)+2 {
		return quoted
	}
	return s
}

// formatSize writes a size exactly, in the largest of Redis's units that can.
func formatSize(bytes int64) string {
	for _, unit := range []struct {
		name string
		size int64
	}{{"gb", 1 << 30}, {"mb", 1 << 20}, {"g", 1e9}, {"m", 1e6}, {"kb", 1 << 10}, {"k", 1e3}} {
		if bytes > 0 && bytes%unit.size == 0 {
			return strconv.FormatInt(bytes/unit.size, 10) + unit.name
		}
	}
	return strconv.FormatInt(bytes, 10)
}
