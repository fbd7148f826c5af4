// Package relay is sledhook. It passes a hook call to the node over the local socket, and prints the answer.
// Whatever the node does not answer, it passes to "sledctl hook". Both run package hook.
//
// Starting is most of a hook's time, so this package must not import protobuf, gRPC or regexp.
//
// On the socket, sledhook sends one Request, and the node sends what to print. If that is not empty, sledhook
// says with an empty message that it has printed it, and exits. The node then marks the events as told.
// A failure in place of the answer means that sledctl must answer the call.
package relay

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
)

const (
	// maxInput is the largest input that a node is asked to hold. Only a tool's output makes a larger one.
	maxInput = 1 << 20
	// maxAnswer has room for an answer that repeats the input, with every byte escaped.
	maxAnswer = 8 * maxInput
)

// Main runs sledhook with the process's standard streams, and returns its exit status.
func Main(args []string) int {
	if slices.Equal(args, []string{"--version"}) {
		fmt.Println("sledhook", version.String())
		return 0
	}
	request := Request{Args: args, Started: time.Now(), Process: ThisProcess()}
	conn, limit, err := request.open()
	if err != nil {
		return becomeSledctl(args)
	}
	overdue := time.AfterFunc(limit, func() { os.Exit(0) }) // A write to the agent can be stuck.
	// The node stops at five sixths of the limit. The last eighth is for sledctl, to say that the node is silent.
	_ = conn.SetDeadline(request.Started.Add(limit * 7 / 8))
	var whole bool
	request.Input, whole = readInput(request.Started.Add(limit / 4))
	if whole && request.relay(conn) {
		return 0
	}
	_ = conn.Close()
	overdue.Stop()
	return runSledctl(args, request.Input, spentVariable+"="+time.Since(request.Started).String())
}

// open connects to the node that the call is for, and returns the call's time limit.
func (r *Request) open() (_ *socket.Conn, limit time.Duration, err error) {
	line, err := Parse(r.Args, r.Process)
	if err != nil {
		return nil, 0, err
	}
	token, err := line.token()
	if err != nil {
		return nil, 0, err
	}
	conn, err := socket.Dial(line.addr)
	if err != nil {
		return nil, 0, err
	}
	if err := conn.Open(socket.Hook, token); err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	return conn, line.Limit, nil
}

// readInput reads standard input until it ends, or pauses after what looks like the end of an object. An agent
// need not close it. If that was not the end, the node finds the object broken, and sledctl reads on.
func readInput(deadline time.Time) (input []byte, whole bool) {
	for len(input) <= maxInput && awaitInput(deadline) {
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

// relay reports whether the node has answered the call.
func (r *Request) relay(conn *socket.Conn) (answered bool) {
	if conn.Send(r.Append(make([]byte, socket.HeaderSize))) != nil {
		return false
	}
	answer, failure, err := conn.Receive(maxAnswer)
	if failure || err != nil {
		return false
	}
	if len(answer) == 0 {
		return true
	}
	signal.Ignore(syscall.SIGPIPE) // An agent that has stopped listening must cause an error, not a death.
	if _, err := os.Stdout.Write(answer); err == nil {
		_ = conn.Send(make([]byte, socket.HeaderSize)) // If the node has gone, the events come again.
	}
	return true
}
