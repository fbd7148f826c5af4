package main

import "os"

var forwardedSignals = []os.Signal{os.Interrupt}

// terminalSent is true since a console interrupts every process attached to it.
func terminalSent(os.Signal) bool { return true }

// dieOfInterrupt does nothing: here an interrupt is an exit status like any other.
func dieOfInterrupt() {}
