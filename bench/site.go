//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// sitePages is how many different pages, or messages, are generated for each application.
const sitePages = 96

// An installation is a whole application with its content, which any number of hosts can serve.
type installation struct {
	pages int

	// start starts a host that uses the Redis at an address. It ends with the scope.
	start func(s *scope, redis string) host

	// settling is how long the application distrusts what it has just put in an empty cache.
	settling time.Duration
}

// A host serves one request, and fails the benchmark if the page lacks its own content. It returns the page,
// without what differs between two correct answers, and how long the visitor waited for it.
type host func(page int) (content string, took time.Duration)

// A warmSite is an installation, with a snapshot of its Redis once every page is cached there.
type warmSite struct {
	installation
	snapshot string   // the directory of the RDB file
	want     []string // each page, as it is served with no proxy
}

// warm installs an application, and visits its pages directly.
func (s *scope) warm(install func(s *scope, redis string) installation) *warmSite {
	site := &warmSite{snapshot: s.TempDir()}
	backend := site.startRedis(s)
	defer backend.Kill()
	site.installation = install(s, backend.Addr)

	s.within(func(s *scope) {
		serve := site.start(s, backend.Addr)
		for page := range site.pages {
			serve(page)
		}
		time.Sleep(site.settling)
		for page := range site.pages {
			content, _ := serve(page)
			site.want = append(site.want, content)
		}
	})
	s.logIn(backend.Addr).Run("SAVE")
	return site
}

// startRedis starts a Redis from the snapshot, if there is one yet.
func (site *warmSite) startRedis(s *scope) *redistest.Server {
	return redistest.Start(s, "requirepass "+appPassword, fmt.Sprintf("dir %q", site.snapshot))
}

// verify fails the benchmark unless a page is what it was with no proxy.
func (site *warmSite) verify(s *scope, page int, got string) {
	want := site.want[page]
	if got == want {
		return
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	const context = 100 // bytes
	from := max(0, same-context)
	s.Fatalf("page %d is wrong from byte %d:\n got %.300q\nwant %.300q", page, same, got[from:], want[from:])
}

// logIn connects to the database that the applications use.
func (s *scope) logIn(addr string) *redistest.Conn {
	c := redistest.Dial(s, addr)
	c.Run("AUTH "+appPassword, "SELECT 1")
	return c
}

// absolute returns a path that still holds in an application's own working directory.
func (s *scope) absolute(elements ...string) string {
	path, err := filepath.Abs(filepath.Join(elements...))
	s.check(err)
	return path
}

// marker is a text that only one page has.
func marker(page int) string { return fmt.Sprintf("This is page %d of the benchmark.", page) }

// prose returns made-up words, the same for the same seed. They are skewed as a language's are.
// Texts on different topics have the same words, but other ones are common.
func prose(seed, topic, words int) string {
	const (
		vocabulary = 5000
		consonants = "bdfgklmnprtvz"
		vowels     = "aiou"
	)
	ranks := rand.NewZipf(rand.New(rand.NewPCG(uint64(seed), 0)), 1.1, 2, vocabulary)
	var text strings.Builder
	for range words {
		word := int(ranks.Uint64()) + 20*topic
		for range 3 {
			text.WriteByte(consonants[word%len(consonants)])
			word /= len(consonants)
			text.WriteByte(vowels[word%len(vowels)])
			word /= len(vowels)
		}
		text.WriteByte(' ')
	}
	return text.String()
}
