//go:build linux

package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	wikiTemplates  = 8
	wikiCategories = 12

	// wikiHoldOff outlasts the 11 seconds for which MediaWiki ignores a cached value after a purge,
	// which is also what a missing check key counts as.
	wikiHoldOff = 12 * time.Second
)

// wikiVolatile matches what differs between two views of an article. The note of when the article
// entered the parser cache stays, so a view that missed that cache counts as wrong.
var wikiVolatile = regexp.MustCompile(`"wgRequestId":"\w+"|"wgBackendResponseTime":\d+`)

// installMediaWiki makes a wiki on SQLite. A page is an article, read by an anonymous visitor.
func installMediaWiki(s *scope, redis string) installation {
	code := s.absolute(*debian, "usr/share/mediawiki")
	data := s.workdir()
	configure := func(w *workdir, redis string) {
		settings := w.configure("mediawiki.php", map[string]string{
			"Data":     data.path,
			"Redis":    redis,
			"Password": appPassword,
		})
		w.env = append(w.env, "MW_CONFIG_FILE="+settings)
	}

	data.run("", "php", filepath.Join(code, "maintenance/install.php"),
		"--dbtype=sqlite", "--dbname=wiki", "--dbpath="+data.path, "--confpath="+data.path,
		"--server=http://localhost", "--pass=a password for nobody", "Benchmark", "Admin")
	configure(data, redis)
	data.run(wikiDump(), "php", filepath.Join(code, "maintenance/importDump.php"))
	data.run("", "php", filepath.Join(code, "maintenance/runJobs.php"))

	start := func(s *scope, redis string) host {
		w := s.workdir()
		configure(w, redis)
		addr := freeAddr()
		server := w.serve(addr, "php", "-d", "opcache.enable=1", "-q", "-S", addr, "-t", code)
		return func(page int) (string, time.Duration) {
			req := server.request(http.MethodGet, fmt.Sprint("/index.php?title=Article_", page), "")
			html, took := server.fetch(req, marker(page))
			return wikiVolatile.ReplaceAllString(html, ""), took
		}
	}
	return installation{pages: sitePages, start: start, settling: wikiHoldOff}
}

// wikiDump returns articles with templates, links and categories, in MediaWiki's export format.
func wikiDump() string {
	var dump strings.Builder
	add := func(title string, revisions ...string) {
		fmt.Fprintf(&dump, "<page><title>%s</title>", title)
		for day, text := range revisions {
			fmt.Fprintf(&dump, "<revision><timestamp>2020-01-%02dT00:00:00Z</timestamp>"+
				"<contributor><ip>127.0.0.1</ip></contributor><text>%s</text></revision>", day+1, text)
		}
		dump.WriteString("</page>\n")
	}

	dump.WriteString(`<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/" version="0.11">`)
	for i := range wikiTemplates {
		add(fmt.Sprint("Template:Box ", i), "'''{{{1}}}''' "+prose(i, 0, 20))
	}
	for page := range sitePages {
		text := fmt.Sprintf("{{Box %d|%s}}\n", page%wikiTemplates, marker(page))
		for section := range 3 {
			link := (7*page + section + 1) % sitePages
			text += fmt.Sprintf("== Part %d ==\n%s[[Article %d]]\n", section, prose(3*page+section, 0, 150), link)
		}
		text += fmt.Sprintf("[[Category:Topic %d]]", page%wikiCategories)

		// With one revision each, an article's id would be its revision's, and its keys too easy to foresee.
		add(fmt.Sprint("Article ", page), "A stub.", text)
	}
	dump.WriteString("</mediawiki>")
	return dump.String()
}
