package proxy

import (
	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/config"
)

func init() {
	bridge.PartsOf = func(s bridge.Server) bridge.Parts {
		srv := s.(*Server)
		return bridge.Parts{
			Driver: srv.driver, Frontend: srv.frontend, Serve: srv.serve, StopAccepting: srv.stopAccepting,
			FromFile: func() config.Cache { return srv.lastRead },
		}
	}
}
