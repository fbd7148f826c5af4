//go:build !unix

package relay

import "time"

// becomeSledctl starts a second process, because this system cannot replace one.
func becomeSledctl(args []string) int { return runSledctl(args, nil) }

// awaitInput is never reached, because this system has no local socket.
func awaitInput(time.Time) bool { return false }
