//go:build linux

package main

import (
	"fmt"
	"os"
)

type bar struct {
	name   string
	micros float64
}

// panel is one load. Its first bar is Nearside's.
type panel struct {
	title string
	bars  []bar
}

// The chart's measures, in pixels.
const (
	headingHeight = 44
	panelWidth    = 380
	panelHeight   = 130
	labelWidth    = 90
	longestBar    = 220
	barPitch      = 24 // from the top of one bar to that of the next
)

const chartHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-size="15">%s</text>
`

// drawChart puts the panels in two columns, each to its own scale.
func drawChart(path string, panels []panel) error {
	const heading = "CPU time per request, in microseconds (less is better). Nearside's GETs are hits."
	rows := (len(panels) + 1) / 2
	svg := fmt.Appendf(nil, chartHead, 2*panelWidth, headingHeight+rows*panelHeight, heading)
	for i, p := range panels {
		svg = p.appendSVG(svg, 10+i%2*panelWidth, headingHeight+i/2*panelHeight)
	}
	return os.WriteFile(path, append(svg, "</svg>\n"...), 0o644)
}

// appendSVG draws a panel with its top left corner at x and y.
func (p panel) appendSVG(svg []byte, x, y int) []byte {
	most := 0.0
	for _, b := range p.bars {
		most = max(most, b.micros)
	}
	svg = fmt.Appendf(svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x, y+12, p.title)
	for i, b := range p.bars {
		colour := "#afb8c1"
		if i == 0 {
			colour = "#1f6feb"
		}
		left := x + labelWidth
		top := y + 22 + barPitch*i
		length := int(longestBar * b.micros / most)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d">%s</text>`, x, top+14, b.name)
		svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="18" fill="%s"/>`, left, top, length, colour)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d">%.2f</text>`+"\n", left+length+6, top+14, b.micros)
	}
	return svg
}
