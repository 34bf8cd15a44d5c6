package admin

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
)

const (
	loopbackPeer = "127.0.0.1:50000"
	otherPod     = "192.0.2.7:50000"
	noPermission = "-NOPERM no\r\n"
)

// requestFrom makes a request that is never sent. It takes headers as name, value.
func requestFrom(peer, path string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil)
	r.RemoteAddr = peer
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func serve(cfg config.Admin, source Source, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	routes(cfg, &statusPage{source: source}).ServeHTTP(w, r)
	return w
}

func TestOnlyAPeerOnLoopbackThatSpeaksForItselfSeesNames(t *testing.T) {
	for _, test := range []struct {
		peer    string
		headers []string
		want    access
	}{
		{loopbackPeer, nil, accessGranted},
		{"[::1]:1", nil, accessGranted},
		{"[::ffff:127.0.0.1]:1", nil, accessGranted},
		{otherPod, nil, accessRemote},
		{"", nil, accessRemote},
		{otherPod, []string{"X-Forwarded-For", "127.0.0.1"}, accessRemote},
		{loopbackPeer, []string{"X-Forwarded-For", "127.0.0.1"}, accessRemote},
		{loopbackPeer, []string{"X-Forwarded-For", ""}, accessRemote},
		{loopbackPeer, []string{"forwarded", "for=192.0.2.7"}, accessRemote},
		{loopbackPeer, []string{"X-Real-IP", "192.0.2.7"}, accessRemote},
	} {
		source := busySource()
		g := gate{source: source, now: time.Now}
		got := g.accessOf(requestFrom(test.peer, "/", test.headers...))
		if got != test.want {
			t.Errorf("%s with %q: access %d, want %d", test.peer, test.headers, got, test.want)
		}
		if got == accessRemote && source.dials > 0 {
			t.Errorf("%s with %q made the proxy ask", test.peer, test.headers)
		}
	}
}

func TestAnythingButAnAdminsReplyMeansPatterns(t *testing.T) {
	for name, change := range map[string]func(*fixedSource){
		"no permission":       func(f *fixedSource) { f.reply = noPermission },
		"a password":          func(f *fixedSource) { f.reply = "-NOAUTH Authentication required.\r\n" },
		"another error":       func(f *fixedSource) { f.reply = "-LOADING\r\n" },
		"no whole reply":      func(f *fixedSource) { f.reply = "*" },
		"no room":             func(f *fixedSource) { f.config.Limits.MaxClients = f.snapshot.Clients },
		"client certificates": func(f *fixedSource) { f.config.TLS.ClientAuth = tls.RequireAndVerifyClientCert },
	} {
		source := busySource()
		change(source)
		g := gate{source: source, now: time.Now}
		if g.accessOf(requestFrom(loopbackPeer, "/")) == accessGranted {
			t.Errorf("%s: names are shown", name)
		}
	}
}

func TestAYesLastsASecondAndANoAMinute(t *testing.T) {
	source := busySource()
	now := time.Now()
	g := gate{source: source, now: func() time.Time { return now }}
	for i, step := range []struct {
		later time.Duration
		reply string
		want  access
		dials int
	}{
		{0, "", accessGranted, 1},
		{999 * time.Millisecond, noPermission, accessGranted, 1},
		{time.Millisecond, noPermission, accessNotAdmin, 2},
		{59 * time.Second, "", accessNotAdmin, 2},
		{time.Second, "", accessGranted, 3},
	} {
		now = now.Add(step.later)
		source.reply = step.reply
		got := g.accessOf(requestFrom(loopbackPeer, "/"))
		if got != step.want || source.dials != step.dials {
			t.Fatalf("step %d: access %d after %d questions, want %+v", i, got, source.dials, step)
		}
	}
}

func TestAnotherHostGetsPatternsAndNoProfiles(t *testing.T) {
	source := busySource()
	source.config.Cache.Rules[0].Match = "user:42"
	cfg := config.Admin{Pprof: true}
	for _, route := range append([]string{"/debug/pprof/profile", "/debug/pprof/symbol", "/debug/pprof/trace", "/debug/pprof/cmdline"}, allRoutes...) {
		got := serve(cfg, source, requestFrom(otherPod, route))
		if strings.Contains(got.Body.String(), "user:42") {
			t.Errorf("%s names a key: %s", route, got.Body)
		}
		if strings.HasPrefix(route, "/debug/") != (got.Code == http.StatusForbidden) {
			t.Errorf("%s: status %d", route, got.Code)
		}
	}
	data := serve(cfg, source, requestFrom(otherPod, "/status.json")).Body.String()
	if !strings.Contains(data, "user:*") || !strings.Contains(data, "admin.token") {
		t.Errorf("the page's data has no pattern, or no way to get names: %s", data)
	}
}

func TestTheTokenGivesNamesToAnyHost(t *testing.T) {
	source := busySource()
	source.reply = noPermission
	got := serve(config.Admin{Token: password}, source, requestFrom(otherPod, "/status.json", "Authorization", "Bearer "+password))
	if !strings.Contains(got.Body.String(), "user:42") || source.dials > 0 {
		t.Errorf("after %d questions: %s", source.dials, got.Body)
	}
}

func TestRoutesWithoutNamesAskNothing(t *testing.T) {
	source := busySource()
	for _, route := range append([]string{"/", "/page.js"}, openRoutes...) {
		serve(config.Admin{}, source, requestFrom(loopbackPeer, route))
	}
	if source.dials > 0 {
		t.Errorf("%d questions", source.dials)
	}
}
