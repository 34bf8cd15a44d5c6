//go:build amd64 || arm64

// Package prefetch gives Go the processor's hint that memory is about to be read.
package prefetch

import "unsafe"

// Line starts to load a cache line, and does not wait for it. No address faults.
//
//go:noescape
func Line(p unsafe.Pointer)
