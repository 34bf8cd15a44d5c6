//go:build !linux

package redistest

import "syscall"

// dieWithParent can do nothing here, since only Linux has the means.
func dieWithParent() *syscall.SysProcAttr { return nil }
