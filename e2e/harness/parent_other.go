//go:build !linux

package harness

import "syscall"

// dieWithParent has no means outside Linux.
func dieWithParent(*syscall.SysProcAttr) {}
