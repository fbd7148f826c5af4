// Package relay is sledhook. It passes a hook call to the node over the local socket, and prints the answer.
// Whatever the node does not answer, it passes to "sledctl hook". Both run package hook.
//
// Starting is most of a hook's time, so this package must not import protobuf, gRPC, regexp or net.
//
// On the socket, sledhook sends one Request, and the node sends what to print. If that is not empty, sledhook
// says with an empty message that it has printed it, and exits. The node then marks the events as told.
// A failure in place of the answer means that sledctl must answer the call.
package relay

import (
	"fmt"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/version"
)

// Main runs sledhook with the process's standard streams, and returns its exit status.
func Main(args []string) int {
	if slices.Equal(args, []string{"--version"}) {
		fmt.Println("sledhook", version.String())
		return 0
	}
	request := Request{Args: args, Started: time.Now(), Process: ThisProcess()}
	line, err := Parse(args, request.Process)
	if err != nil {
		return becomeSledctl(args)
	}
	return request.relay(line)
}
