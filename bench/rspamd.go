//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"time"
)

const (
	rspamdLessons = 200 // messages that the classifier learns, of which half are spam
	mailWords     = 70  // which make about 300 tokens
)

// installRspamd trains a Bayes classifier. A page is a message to scan, and none of them was learnt.
func installRspamd(s *scope, redis string) installation {
	s.within(func(s *scope) {
		controller := serveRspamd(s, "controller", redis)
		for lesson := range rspamdLessons {
			number := sitePages + lesson
			path := "/learnham"
			if isSpam(number) {
				path = "/learnspam"
			}
			controller.fetch(controller.request(http.MethodPost, path, mail(number)), `"success":true`)
		}
	})

	start := func(s *scope, redis string) host {
		scanner := serveRspamd(s, "normal", redis)
		return func(page int) (string, time.Duration) {
			verdict := "BAYES_HAM"
			if isSpam(page) {
				verdict = "BAYES_SPAM"
			}
			reply, took := scanner.fetch(scanner.request(http.MethodPost, "/checkv2", mail(page)), verdict)

			// The verdict's options hold its probability.
			var result struct{ Symbols map[string]any }
			s.check(json.Unmarshal([]byte(reply), &result))
			return fmt.Sprint(result.Symbols), took
		}
	}
	return installation{pages: sitePages, start: start}
}

// serveRspamd starts rspamd with one worker of the given type.
func serveRspamd(s *scope, worker, redis string) *webServer {
	// rspamd must have a name server. It has no rule that asks one, and this one never answers.
	nameServer, err := net.ListenPacket("udp", "127.0.0.1:0")
	s.check(err)
	s.Cleanup(func() { _ = nameServer.Close() })

	usr := s.absolute(*debian, "usr")
	share := filepath.Join(usr, "share/rspamd")
	w := s.workdir(
		"LD_LIBRARY_PATH="+filepath.Join(usr, "lib/rspamd"),
		"SHAREDIR="+share,
		"LUALIBDIR="+filepath.Join(share, "lualib"),
		"RULESDIR="+filepath.Join(share, "rules"),
	)
	// The real list of top-level domains takes many seconds to compile, and no message has a link.
	domains := w.write("domains", "invalid\n")
	addr := freeAddr()
	config := w.configure("rspamd.conf", map[string]string{
		"Share":      share,
		"Domains":    domains,
		"Host":       w.path,
		"Worker":     worker,
		"Addr":       addr,
		"NameServer": nameServer.LocalAddr().String(),
		"Redis":      redis,
		"Password":   appPassword,
	})
	return w.serve(addr, filepath.Join(usr, "bin/rspamd"), "--no-fork", "--config", config,
		"--var", "DBDIR="+w.path, "--var", "RUNDIR="+w.path)
}

func isSpam(number int) bool { return number%2 == 1 }

// mail returns a message. Spam and ham are on different topics.
func mail(number int) string {
	topic := number % 2
	return fmt.Sprintf("From: sender@example.invalid\r\nTo: reader@example.invalid\r\n"+
		"Message-ID: <%d@example.invalid>\r\nSubject: %s\r\nContent-Type: text/plain\r\n\r\n%s\r\n",
		number, prose(-number-1, topic, 4), prose(number, topic, mailWords))
}
