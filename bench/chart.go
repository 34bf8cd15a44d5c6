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

// drawChart puts the panels in two columns, each to its own scale.
func drawChart(path string, panels []panel) error {
	const width, height, top, labels, longest = 380, 130, 44, 90, 220
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-size="15">CPU time per request, in microseconds (less is better). Nearside's GETs are hits.</text>
`, 2*width, top+(len(panels)+1)/2*height)
	for i, p := range panels {
		x, y, most := 10+i%2*width, top+i/2*height, 0.0
		for _, b := range p.bars {
			most = max(most, b.micros)
		}
		svg = fmt.Appendf(svg, "<text x=\"%d\" y=\"%d\" font-weight=\"bold\">%s</text>\n", x, y+12, p.title)
		colour := "#1f6feb"
		for j, b := range p.bars {
			row, length := y+22+24*j, int(longest*b.micros/most)
			svg = fmt.Appendf(svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="18" fill="%s"/><text x="%d" y="%[2]d">%.2[9]f</text>`+"\n",
				x, row+14, b.name, x+labels, row, length, colour, x+labels+length+6, b.micros)
			colour = "#afb8c1"
		}
	}
	return os.WriteFile(path, append(svg, "</svg>\n"...), 0o644)
}
