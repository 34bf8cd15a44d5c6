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
	localcache.FixHash(1)
	os.Exit(m.Run())
}

func startHub(host wire.Host, cfg config.Config) Proxy {
	return newHub(host, cfg, zap.New(alarm{zapcore.ErrorLevel}))
}

// alarm is a log that ends the run at an error, such as a panic which the proxy has caught.
type alarm struct{ zapcore.LevelEnabler }

func (a alarm) With([]zapcore.Field) zapcore.Core { return a }
func (a alarm) Sync() error                       { return nil }

func (a alarm) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !a.Enabled(e.Level) {
		return checked
	}
	return checked.AddCore(e, a)
}

func (a alarm) Write(e zapcore.Entry, fields []zapcore.Field) error {
	details := zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		f.AddTo(details)
	}
	panic(fmt.Sprint("the proxy logged: ", e.Message, " ", details.Fields))
}
