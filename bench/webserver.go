//go:build linux

package main

import (
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// webServer is a running application, as its visitors reach it. Any failure ends the benchmark.
type webServer struct {
	scope   *scope
	url     string
	process *redistest.Process
	client  *http.Client
}

func newWebServer(s *scope, addr string, process *redistest.Process) *webServer {
	client := &http.Client{
		Timeout:   time.Minute,
		Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true},
	}
	return &webServer{scope: s, url: "http://" + addr, process: process, client: client}
}

// request returns a request that the caller can add headers to.
func (w *webServer) request(method, path, body string) *http.Request {
	req, err := http.NewRequest(method, w.url+path, strings.NewReader(body))
	w.scope.check(err)
	return req
}

// fetch returns the body of a successful response, which must have all the texts, and the time until its end.
func (w *webServer) fetch(req *http.Request, texts ...string) (page string, took time.Duration) {
	start := time.Now()
	response, err := w.client.Do(req)
	w.scope.check(err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	w.scope.check(err)
	took = time.Since(start)

	page = string(body)
	if response.StatusCode >= http.StatusMultipleChoices {
		w.scope.Fatalf("%s: %s: %.2000s\n%s", req.URL, response.Status, page, w.process.Output())
	}
	for _, text := range texts {
		if !strings.Contains(page, text) {
			w.scope.Fatalf("%s lacks %q: %.2000s\n%s", req.URL, text, page, w.process.Output())
		}
	}
	return page, took
}
