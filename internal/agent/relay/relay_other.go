//go:build !unix

package relay

// relay leaves every call to sledctl, because this system has no local socket.
func (r *Request) relay(CommandLine) int { return becomeSledctl(r.Args) }

// becomeSledctl starts a second process, because this system cannot replace one.
func becomeSledctl(args []string) int { return runSledctl(args, nil) }
