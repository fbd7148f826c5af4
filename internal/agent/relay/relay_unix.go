//go:build unix

package relay

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// becomeSledctl replaces this process, so that a waiter gets its agent's signals and needs no second process.
func becomeSledctl(args []string) int {
	cmd := sledctl(args)
	if cmd.Err != nil {
		return cannotRun(cmd.Err)
	}
	return cannotRun(syscall.Exec(cmd.Path, cmd.Args, os.Environ()))
}

// awaitInput reports whether standard input can be read before a deadline.
func awaitInput(deadline time.Time) bool {
	for {
		wait := max(time.Until(deadline), 0)
		ready, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, int(wait.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
