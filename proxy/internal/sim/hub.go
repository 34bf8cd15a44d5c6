package sim

import (
	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/session"
)

// hub is the real proxy.
type hub struct{ *session.Frontend }

func newHub(host wire.Host, cfg config.Config, log *zap.Logger) hub {
	h := session.NewFrontend(host, cfg, log)
	h.Router().OnCluster = func() (wake func()) { return followCluster(host, &cfg, h.Router().Learn) }
	return hub{h}
}

func (h hub) Follow(address string) { h.Router().Follow(address) }
func (h hub) Hits() int             { return int(h.Status().Hits) }
