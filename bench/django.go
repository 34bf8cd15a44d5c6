//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"time"
)

// installDjango makes the blog in apps/blog, on SQLite. A page is a post, and each has a reader of its own,
// who is signed in. So a new page is a new session and a new user too.
func installDjango(s *scope, redis string) installation {
	data := s.workdir()
	env := func(redis string) []string {
		return []string{
			"PYTHONPATH=" + s.absolute(*appDir),
			"DJANGO_SETTINGS_MODULE=blog.settings",
			"BLOG_DATABASE=" + filepath.Join(data.path, "blog.db"),
			"BLOG_REDIS=redis://:" + appPassword + "@" + redis + "/1",
		}
	}
	data.env = append(data.env, env(redis)...)
	data.run("", "python", "-m", "django", "migrate", "--run-syncdb")
	data.run("", "python", "-m", "blog.fill", strconv.Itoa(sitePages))

	start := func(s *scope, redis string) host {
		addr := freeAddr()
		server := s.workdir(env(redis)...).serve(addr,
			"python", "-m", "django", "runserver", "--noreload", "--nothreading", "--skip-checks", addr)
		return func(page int) (string, time.Duration) {
			req := server.request(http.MethodGet, fmt.Sprintf("/posts/%d/", page+1), "")
			req.Header.Set("Cookie", "sessionid="+blogSession(page))
			return server.fetch(req, marker(page), fmt.Sprintf("Signed in as reader%d.", page))
		}
	}
	return installation{pages: sitePages, start: start}
}

// blogSession returns the id that blog/fill.py gives to the session of a page's reader.
func blogSession(page int) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strconv.Itoa(page))))
}
