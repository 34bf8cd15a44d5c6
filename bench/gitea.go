//go:build linux

package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	giteaUser     = "alice"
	giteaPassword = "a password for nobody"
	giteaProject  = "/" + giteaUser + "/project"
)

// giteaVolatile matches what differs between two views of a directory.
var giteaVolatile = regexp.MustCompile(
	`<strong>\d+ms</strong>|csrfToken: '[^']*'|"x-csrf-token": "[^"]*"|name="_csrf" value="[^"]*"`)

// installGitea makes a forge on SQLite. A page is a directory of a private repository, with the last commit of
// each file, as its owner sees it. There is one session.
func installGitea(s *scope, redis string) installation {
	data := s.workdir()
	cookies, err := cookiejar.New(nil) // which ignores ports, so all hosts get the same
	s.check(err)
	configure := func(w *workdir, addr, redis string) string {
		_, port, err := net.SplitHostPort(addr)
		s.check(err)
		return w.configure("gitea.ini", map[string]string{
			"User":     w.user.Username,
			"Data":     data.path,
			"Host":     w.path,
			"Port":     port,
			"Redis":    redis,
			"Password": appPassword,
		})
	}
	serve := func(s *scope, redis string) *webServer {
		w := s.workdir()
		addr := freeAddr()
		server := w.serve(addr, "gitea", "--config", configure(w, addr, redis), "web")
		server.client.Jar = cookies
		return server
	}

	config := configure(data, freeAddr(), redis)
	data.run("", "gitea", "--config", config, "migrate")
	data.run("", "gitea", "--config", config, "admin", "user", "create", "--admin",
		"--username", giteaUser, "--password", giteaPassword, "--email", giteaUser+"@example.invalid")
	repository := filepath.Join(data.path, "repositories", giteaProject+".git")
	data.run("", "git", "init", "--bare", "--initial-branch=main", repository)
	data.run(giteaHistory(), "git", "-C", repository, "fast-import")
	s.within(func(s *scope) {
		server := serve(s, redis)
		giteaAdopt(server)
		giteaSignIn(server)
	})

	start := func(s *scope, redis string) host {
		server := serve(s, redis)
		return func(page int) (string, time.Duration) {
			req := server.request(http.MethodGet, fmt.Sprint(giteaProject, "/src/branch/main/part", page), "")
			html, took := server.fetch(req, marker(page), "Signed in as")
			return giteaVolatile.ReplaceAllString(html, ""), took
		}
	}
	return installation{pages: sitePages, start: start}
}

// giteaHistory returns a commit for each directory, as git fast-import takes them.
func giteaHistory() string {
	var history strings.Builder
	data := func(text string) { fmt.Fprintf(&history, "data %d\n%s\n", len(text), text) }
	for page := range sitePages {
		fmt.Fprintf(&history, "commit refs/heads/main\ncommitter Alice <%s@example.invalid> %d +0000\n",
			giteaUser, 1_600_000_000+page)
		data(marker(page))
		for file := range 3 + page%5 {
			fmt.Fprintf(&history, "M 644 inline part%d/file%d.txt\n", page, file)
			data(prose(10*page+file, 0, 50))
		}
	}
	return history.String()
}

// giteaAdopt has Gitea take up the repository that is on its disk.
func giteaAdopt(server *webServer) {
	req := server.request(http.MethodPost, "/api/v1/admin/unadopted"+giteaProject, "")
	req.SetBasicAuth(giteaUser, giteaPassword)
	server.fetch(req)
}

// giteaSignIn leaves a session in Redis, and its cookie in the client's jar.
func giteaSignIn(server *webServer) {
	form := url.Values{"user_name": {giteaUser}, "password": {giteaPassword}}
	req := server.request(http.MethodPost, "/user/login", form.Encode())
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	server.fetch(req, "Signed in as")
}
