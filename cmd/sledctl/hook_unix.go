//go:build unix

package main

import "syscall"

// ownSession keeps a process from being ended with the process group of the hook that started it.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
