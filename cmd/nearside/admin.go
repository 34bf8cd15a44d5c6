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

// HotPatterns returns the n hottest key patterns.
func (s adminSource) HotPatterns(n int) []advice.HotKey { return s.advisor.HotPatterns(n) }

// AdviceInPatterns returns the advice, with key patterns in place of key names.
func (s adminSource) AdviceInPatterns() advice.Report { return s.advisor.ReportInPatterns(s.Status()) }
