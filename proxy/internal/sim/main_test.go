package sim

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/localcache"
)

func TestMain(m *testing.M) {
	localcache.FixHash(1) // or else eviction would differ between two runs of one seed
	os.Exit(m.Run())
}

// startRealProxy is the Start of every test that is about the proxy.
func startRealProxy(host wire.Host, cfg config.Config) Proxy {
	return newRealProxy(host, cfg, zap.New(panickingLog{zapcore.ErrorLevel}))
}

// panickingLog is a log that ends the run at an error, such as a panic which the proxy has caught.
type panickingLog struct{ zapcore.LevelEnabler }

func (l panickingLog) With([]zapcore.Field) zapcore.Core { return l }
func (l panickingLog) Sync() error                       { return nil }

func (l panickingLog) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !l.Enabled(e.Level) {
		return checked
	}
	return checked.AddCore(e, l)
}

func (l panickingLog) Write(e zapcore.Entry, fields []zapcore.Field) error {
	details := zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		f.AddTo(details)
	}
	panic(fmt.Sprint("the proxy logged: ", e.Message, " ", details.Fields))
}
