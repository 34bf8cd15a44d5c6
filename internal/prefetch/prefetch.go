//go:build amd64 || arm64

// Package prefetch gives Go the processor's hint that memory is about to be read.
package prefetch

import "unsafe"

// Line starts to load the processor's cache line that holds an address, and does not wait for it.
// It is only a hint, so an address that is not mapped does no harm.
//
//go:noescape
func Line(p unsafe.Pointer)
