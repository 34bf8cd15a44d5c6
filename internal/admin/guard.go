package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// contentPolicy lets the page load only its own files, keeps it out of frames,
// and makes the browser refuse any string assigned as HTML.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

// withBrowserPolicy tells a browser not to let other sites read, frame or store any response.
func withBrowserPolicy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// requireToken refuses a request that lacks the token, unless that is empty. A
// browser can send it as the password of Basic authentication.
func requireToken(token string, next http.Handler) http.Handler {
	if token == "" {
		return next
	}
	want := sha256.Sum256([]byte(token)) // so that the comparison hides its length too
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got := sha256.Sum256([]byte(tokenOf(r)))
		if subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			const how = "Send admin.token as a Bearer token, or log in with it as the password and any user name."
			w.Header().Set("WWW-Authenticate", `Basic realm="Nearside", charset="UTF-8"`)
			http.Error(w, how, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// tokenOf returns a request's Bearer token, or else its Basic password.
func tokenOf(r *http.Request) string {
	scheme, credentials, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(credentials)
	}
	_, password, _ := r.BasicAuth()
	return password
}

// refuseOtherSites refuses what another site may have made the operator's browser ask. A
// link to the page itself may come from anywhere.
func refuseOtherSites(listen string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site := r.Header.Get("Sec-Fetch-Site")
		fromOtherSite := site == "cross-site" || site == "same-site"
		switch {
		case !isOwnHost(r.Host, listen):
			const how = "Open this page by IP address, as localhost, or by the host name in admin.listen."
			http.Error(w, how, http.StatusForbidden)
		case fromOtherSite && r.URL.Path != "/":
			http.Error(w, "Another site may not ask for this.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost reports whether a Host header holds a name that no stranger's DNS
// answers for. A site that points its own name at this listener (DNS rebinding)
// is the same origin to the browser, and only that name gives it away. The port
// is ignored, since tunnels and containers change it.
func isOwnHost(header, listen string) bool {
	host := (&url.URL{Host: header}).Hostname()
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	configured, _, _ := net.SplitHostPort(listen)
	if configured != "" && strings.EqualFold(host, configured) {
		return true
	}
	return strings.EqualFold(host, "localhost")
}
