// Package sim is a deterministic simulator. It runs the proxy's real state machines, their clients and a model
// of Redis in one goroutine, on a virtual clock and network, and holds every reply to the promises of
// docs/consistency.md.
//
//	clients ──▶ proxies ──▶ Redis (package model)
//	   │                      │ every change
//	   │ requests, replies    ▼
//	   └──────────────────▶ checker (package check)
//
// Package world is the clock and the network under all of them, and a system (system.go) is one such set of
// machines. It can be driven in three ways:
//
//   - A [Scenario] is a random run, which its seed replays exactly. Its clients draw their requests from
//     templates (templates.go), while an injector causes faults (faults.go).
//   - A [Program] is a few fixed requests, which [Program.Explore] runs in every order of their events.
//   - A test forces one race step by step, through a fixture (fixture_test.go).
//
// The command in mutants shows that these can fail, by taking the proxy's safeguards out one at a time.
//
// What the proxy does from goroutines or through the operating system has a stand-in here: Sentinel
// (sentinels.go), the polls of a Cluster (clusterpoller.go) and upgrades (handover.go). README.md says
// how to run the simulator, and what it leaves out.
package sim
