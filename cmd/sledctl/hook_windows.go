package main

import "syscall"

// ownSession changes nothing: here a process outlives its parent anyway.
func ownSession() *syscall.SysProcAttr { return nil }
