package redistest

import "syscall"

// dieWithParent covers a test binary that is killed before its clean-up.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
