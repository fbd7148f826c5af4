//go:build unix

package relay

import (
	"bytes"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxInput is the largest input that a node is asked to hold. Only a tool's output makes a larger one.
const maxInput = 1 << 20

// relay has the node answer the call, or else sledctl, and returns the exit status.
func (r *Request) relay(line CommandLine) int {
	token, err := line.token()
	if err != nil {
		return becomeSledctl(r.Args)
	}
	// The node stops at five sixths of the limit. The last eighth is for sledctl, to say that the node is silent.
	node, err := dial(line.addr, r.Started.Add(line.Limit*7/8))
	if err != nil {
		return becomeSledctl(r.Args)
	}
	var whole bool
	r.Input, whole = readInput(r.Started.Add(line.Limit / 4))
	if whole && node.send([]byte(service+"\n"+token), r.Append(nil)) == nil {
		// While the node works, there is time to prepare for an agent that stops reading, or has closed its end.
		overdue := time.AfterFunc(line.Limit-time.Since(r.Started), func() { os.Exit(0) })
		signal.Ignore(syscall.SIGPIPE)
		if answer, err := node.receive(); err == nil {
			show(answer, node)
			return 0
		}
		overdue.Stop()
	}
	node.close()
	return runSledctl(r.Args, r.Input, spentVariable+"="+time.Since(r.Started).String())
}

// show prints the node's answer, and only then tells the node so.
func show(answer []byte, node conn) {
	if len(answer) == 0 {
		return
	}
	if _, err := os.Stdout.Write(answer); err == nil {
		_ = node.send(nil) // If the node has gone, the events come again.
	}
}

// readInput reads standard input until it ends, or pauses after what looks like the end of an object. An agent
// need not close it. If that was not the end, the node finds the object broken, and sledctl reads on.
func readInput(deadline time.Time) (input []byte, whole bool) {
	for len(input) <= maxInput && await(syscall.Stdin, unix.POLLIN, deadline) == nil {
		input = slices.Grow(input, 4<<10)
		room := input[len(input):cap(input)]
		n, err := os.Stdin.Read(room)
		input = input[:len(input)+n]
		if err != nil || n < len(room) && bytes.HasSuffix(bytes.TrimSpace(input), []byte("}")) {
			return input, true
		}
	}
	return input, false
}

// becomeSledctl replaces this process, so that a waiter gets its agent's signals and needs no second process.
func becomeSledctl(args []string) int {
	cmd := sledctl(args)
	if cmd.Err != nil {
		return cannotRun(cmd.Err)
	}
	return cannotRun(syscall.Exec(cmd.Path, cmd.Args, os.Environ()))
}
