//go:build !amd64 && !arm64

package prefetch

import "unsafe"

// Bytes does nothing on this processor.
func Bytes(unsafe.Pointer, int) {}
