package preflight

import "github.com/nearside/nearside/upstream/capability"

// checkModuleReads asks the server about each command in cache.module-reads, as a poll does.
func checkModuleReads(srv *server) {
	for _, name := range srv.config.Cache.ModuleReads {
		subject := "module read " + name
		reply, err := srv.askAnyUser("COMMAND", "INFO", name)
		if err != nil {
			srv.findings.add(Warn, subject, "not cached: "+err.Error(), "put credentials with +command under upstream")
			continue
		}
		if _, whyNot := capability.ModuleRead(reply.At(0)); whyNot != nil {
			srv.findings.add(Warn, subject, "not cached, since "+whyNot.Error(), "take it out of cache.module-reads")
			continue
		}
		srv.findings.ok(subject, "read-only, with one key")
	}
}
