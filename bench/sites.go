//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
)

const (
	manyHosts = 4

	// seenPages has no factor in common with manyHosts, so in one round every host serves every page.
	seenPages  = 5
	seenRound  = seenPages * manyHosts // requests
	seenRounds = 3                     // that are measured, after one that is not
)

// A site is a whole application.
type site struct {
	title string

	// install creates its content, with the Redis at an address. It lasts as long as the scope.
	install func(s *scope, redis string) installation

	// isRecording is set for the one that needs -wordpress. It is also the one that sends PING and INFO.
	isRecording bool
}

var sites = []site{
	{title: "MediaWiki", install: installMediaWiki},
	{title: "Gitea", install: installGitea},
	{title: "rspamd", install: installRspamd},
	{title: "a Django blog", install: installDjango},
	{title: "WordPress, recorded", install: installWordPress, isRecording: true},
}

// siteRows are the rows of the two tables, which are printed when every site has been measured.
type siteRows struct{ seen, unseen []string }

// compareSites reports how long a page of each whole application waits, and what it costs Redis,
// with the proxy and without.
func compareSites(s *scope) {
	var rows siteRows
	for _, each := range sites {
		switch {
		case !isChosen(each.title):
		case each.isRecording && *recorded == "":
			fmt.Println("\nWordPress is left out, since no recording was named with -wordpress FILE.")
		default:
			fmt.Fprintf(os.Stderr, "Measuring %s.\n", each.title)
			s.within(func(s *scope) { rows.measure(s, each) })
		}
	}
	rows.print()
}

// measure adds a site's rows.
func (rows *siteRows) measure(s *scope, each site) {
	warm := s.warm(each.install)
	plain := s.startFleet(warm, 1, direct)
	var cached, withoutReadAhead []*fleet
	for _, hosts := range []int{1, manyHosts} {
		cached = append(cached, s.startFleet(warm, hosts, proxied))
		withoutReadAhead = append(withoutReadAhead, s.startFleet(warm, hosts, proxied, "read-ahead: false"))
	}

	unseen := visitNewPages(warm, slices.Concat([]*fleet{plain}, cached, withoutReadAhead))
	for i, f := range cached {
		row := siteRow(each.title, len(f.hosts), unseen[plain], unseen[f])
		off := unseen[withoutReadAhead[i]]
		row += fmt.Sprintf(" %.1f, %.1f, %.1f |", mean(off.trips), median(off.millis), mean(off.commands))
		rows.unseen = append(rows.unseen, row)
	}

	var allLocal []*fleet
	if each.isRecording {
		allLocal = append(allLocal, s.startFleet(warm, 1, proxied, "answer-locally: [handshakes, transactions, ping, info]"))
	}
	seen := visitSeenPages(warm, slices.Concat([]*fleet{plain}, cached, allLocal))
	for _, f := range cached {
		rows.seen = append(rows.seen, siteRow(each.title, len(f.hosts), seen[plain], seen[f]))
	}
	for _, f := range allLocal {
		const title = "the same, with `ping` and `info` in `answer-locally`"
		rows.seen = append(rows.seen, siteRow(title, len(f.hosts), seen[plain], seen[f]))
	}
}

// visitNewPages visits each page once, and measures the later half. The first half warms up the application,
// and leaves in each proxy what all pages share and what it can learn from them.
func visitNewPages(site *warmSite, fleets []*fleet) map[*fleet]*visits {
	pages := make([]int, site.pages)
	for i := range pages {
		pages[i] = i
	}
	half := len(pages) / 2
	visitInTurns(fleets, pages[:half])
	return visitInTurns(fleets, pages[half:])
}

// visitSeenPages visits the last few pages over and over, and measures once every host has served each.
func visitSeenPages(site *warmSite, fleets []*fleet) map[*fleet]*visits {
	round := make([]int, seenRound)
	for i := range round {
		round[i] = site.pages - 1 - i%seenPages
	}
	visitInTurns(fleets, round)
	return visitInTurns(fleets, slices.Repeat(round, seenRounds))
}

// visitInTurns has every fleet serve a page before any serves the next, since the machine's speed drifts.
func visitInTurns(fleets []*fleet, pages []int) map[*fleet]*visits {
	results := make(map[*fleet]*visits)
	for _, f := range fleets {
		results[f] = new(visits)
	}
	for _, page := range pages {
		for _, f := range fleets {
			f.visit(page, results[f])
		}
	}
	return results
}

func siteRow(title string, hosts int, without, with *visits) string {
	return fmt.Sprintf("| %s | %d | %.1f → %.1f | %.1f → %.1f | %.1f → %.1f | %.2f |", title, hosts,
		mean(without.trips), mean(with.trips),
		median(without.millis), median(with.millis),
		mean(without.commands), mean(with.commands),
		mean(with.cpu)/mean(without.cpu))
}

func (rows *siteRows) print() {
	if len(rows.seen) == 0 {
		return
	}
	columns := []string{
		"application", "hosts", "network trips", "latency (ms)", "commands that Redis runs",
		"Redis's CPU, proxied ÷ direct",
	}
	table("A page that the proxy has seen", columns...)
	for _, row := range rows.seen {
		fmt.Println(row)
	}
	table("Pages that are new to the proxy", append(columns, "`read-ahead: false`: trips, latency, commands")...)
	for _, row := range rows.unseen {
		fmt.Println(row)
	}
}
