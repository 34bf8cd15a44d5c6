//go:build amd64 || arm64

// Package prefetch gives Go the processor's hint that memory is about to be read.
package prefetch

import "unsafe"

// Bytes starts to load so many bytes into the processor's cache, and does not wait for them.
// It is only a hint, so an address that is not mapped does no harm.
//
//go:noescape
func Bytes(p unsafe.Pointer, size int)
