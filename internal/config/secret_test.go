package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// parseBeside reads a config beside a file named secret.
func parseBeside(t *testing.T, dir, secret, text string) (Config, error) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, "secret"), []byte(secret), 0o600); err != nil {
		t.Fatal(err)
	}
	return Parse(filepath.Join(dir, "test.yaml"), []byte(text))
}

func TestSecretsComeFromFilesAndAReloadRenewsThePasswords(t *testing.T) {
	const text = "upstream: {password-file: secret, sentinel: {name: m, addresses: 'h:1', password-file: secret}}\nadmin: {token-file: secret}"
	dir := t.TempDir()
	check := func(c Config, err error, want string) {
		t.Helper()
		if u := c.Upstream; err != nil || u.Password != want || u.Sentinel.Password != want || u.PasswordFile != filepath.Join(dir, "secret") {
			t.Fatalf("it gives %+v, %v", c, err)
		}
	}
	first, err := parseBeside(t, dir, " old \r\n", text)
	check(first, err, " old ")
	next, err := parseBeside(t, dir, "new", text)
	merged, needRestart := first.Reloaded(next)
	check(merged, err, "new")
	if merged.Admin.Token != " old " || !slices.Equal(needRestart, []string{"admin.token"}) {
		t.Errorf("the token is %q, and %v need a restart", merged.Admin.Token, needRestart)
	}
}

func TestASecretFileMustBeTheOnlySourceAndHoldOne(t *testing.T) {
	for _, c := range []struct{ secret, text, want string }{
		{"hunter2", "upstream: {password-file: secret, password: hunter2}", "both given"},
		{"hunter2", "upstream: {password-file: secret, url: 'redis://:hunter2@h'}", "both given"},
		{"hunter2", "upstream: {sentinel: {name: m, addresses: 'h:1', password: hunter2, password-file: secret}}", "both given"},
		{"hunter2", "admin: {token: hunter2, token-file: secret}", "both given"},
		{"\n", "upstream: {password-file: secret}", "is empty"},
		{strings.Repeat("hunter2", 10000), "upstream: {password-file: secret}", "at most 64 KiB"},
	} {
		_, err := parseBeside(t, t.TempDir(), c.secret, c.text)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v, want %s", c.text, err, c.want)
		}
	}
}

func TestALoneWordBeforeTheAtIsAPasswordUnlessOneIsGivenElsewhere(t *testing.T) {
	for upstream, want := range map[string]string{
		"redis://word@h":    ":word",
		"redis://word:@h":   "word:",
		"redis://word:pw@h": "word:pw",

		"redis://word@h?password=pw":                     "word:pw",
		"redis://h?username=word":                        "word:",
		"{password: pw, url: 'redis://word@h'}":          "word:pw",
		"{url: 'redis://word@h', password-file: secret}": "word:pw",
		"{url: 'redis://word@h', username: name}":        "name:word",
	} {
		c, err := parseBeside(t, t.TempDir(), "pw", "upstream: "+upstream)
		if u := c.Upstream; err != nil || u.Username+":"+u.Password != want {
			t.Errorf("%s gives %+v, %v", upstream, u, err)
		}
	}
	for file, want := range map[string]string{"{password: pw}": "word:pw", "redis://old@h": ":word"} {
		c := parse(t, "upstream: "+file)
		err := c.SetUpstream("redis://word@h")
		if u := c.Upstream; err != nil || u.Username+":"+u.Password != want {
			t.Errorf("a flag's word beside %s gives %+v, %v", file, u, err)
		}
	}
}

func TestAnEmptyListOfAdminsIsNotTheDefault(t *testing.T) {
	if users := parse(t, "admin: {users: []}").Admin.Users; users == nil || len(users) > 0 {
		t.Errorf("an empty list gives %#v", users)
	}
	if users := parse(t, "admin: {pprof: true}").Admin.Users; users != nil {
		t.Errorf("no list gives %#v", users)
	}
}
