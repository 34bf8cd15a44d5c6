package monitor_test

import (
	"testing"

	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/upstream/internal/scripted"
	"github.com/nearside/nearside/upstream/monitor"
)

// script is what the tests of all the monitors share. Each embeds it in a type that plays the monitor's server.
type script struct {
	t        *testing.T
	host     *scripted.Host
	settings *config.Config
	env      *monitor.Env
	log      scripted.Log
}

func newScript(t *testing.T) script {
	settings := config.Default()
	host := scripted.NewHost()
	env := &monitor.Env{Host: host, Config: func() *config.Config { return &settings }, Log: zap.NewNop()}
	return script{t: t, host: host, settings: &settings, env: env}
}

// expect checks what the monitor has asked of its server since the last check.
func (s *script) expect(want string) {
	s.t.Helper()
	s.host.Pass(0)
	if got := s.log.Take(); got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
}
