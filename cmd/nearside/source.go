package main

import (
	"github.com/nearside/nearside/internal/advice"
	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/proxy"
)

// adminSource is the proxy as the admin port sees it. It adds the reports in key
// patterns, which package proxy does not export.
type adminSource struct {
	*proxy.Server
	advisor *advice.Advisor
}

func newAdminSource(srv *proxy.Server) adminSource {
	return adminSource{Server: srv, advisor: bridge.PartsOf(srv).Frontend.Advisor()}
}

func (s adminSource) HotPatterns(n int) []advice.HotKey { return s.advisor.HotPatterns(n) }

func (s adminSource) AdviceInPatterns() advice.Report { return s.advisor.ReportInPatterns(s.Status()) }
